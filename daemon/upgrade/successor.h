/* The new daemon's side of an upgrade. These calls block, so they are for start-up. In a daemon
 * that no other has started, they do nothing. */
#ifndef BFLY_DAEMON_UPGRADE_SUCCESSOR_H
#define BFLY_DAEMON_UPGRADE_SUCCESSOR_H

#include "daemon/net/listener.h"
#include "daemon/service/monitor.h"
#include "daemon/upgrade/handover.h"

typedef struct successor {
    int channel; /* to the daemon that it replaces, until it has; otherwise -1 */
} successor;

/* Before any thread starts. It may return in another process. */
bfly_status successor_begin(successor *self, bfly_error *error);

/* Takes the sockets and the earlier daemons. */
bfly_status successor_inherit(successor *self, listener_set *listeners, monitor *watcher,
                              handover *earlier, bfly_error *error);

/* Returns once the old daemon has stopped its jobs and let go of the state directory. */
bfly_status successor_await_state(successor *self, bfly_error *error);

/* After this there is no way back: the old daemon has become one of the `earlier`. */
bfly_status successor_take_over(successor *self, handover *earlier, bfly_error *error);

/* Tells the old daemon why it must carry on. */
void successor_give_up(successor *self, const bfly_error *cause);

#endif
