/* How other threads reach a loop: they post waiters, which are woken there, in order. */
#ifndef BFLY_DAEMON_BASE_MAILBOX_H
#define BFLY_DAEMON_BASE_MAILBOX_H

#include <pthread.h>
#include <uv.h>

#include "daemon/base/list.h"

typedef struct mailbox {
    uv_async_t bell;
    pthread_mutex_t lock;
    list posted;
} mailbox;

/* `on_ring` is to call mailbox_deliver(). Close `bell` once no thread can post. Returns libuv's
 * error, or 0. */
int mailbox_init(mailbox *box, uv_loop_t *loop, uv_async_cb on_ring);

void mailbox_deliver(mailbox *box);

/* ---- For any thread. What has been posted is the loop's at once. ---- */

void mailbox_post(mailbox *box, waiter *mail);
void mailbox_post_all(mailbox *box, list *waiters);

/* Has `on_ring` called, with nothing posted. */
void mailbox_ring(mailbox *box);

#endif
