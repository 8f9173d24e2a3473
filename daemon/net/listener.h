/* The sockets that clients connect to. For the loop thread. */
#ifndef BFLY_DAEMON_NET_LISTENER_H
#define BFLY_DAEMON_NET_LISTENER_H

#include <sys/types.h>
#include <uv.h>

#include "daemon/ops/config.h"

struct server;

typedef struct listener {
    struct server *server;
    uv_poll_t poll;
    int descriptor;
    bool resting;   /* out of descriptors, until listeners_resume() */
    bool is_public; /* TCP, and not on a loopback address */
    bfly_address address;
    ino_t inode; /* of the socket file, if it was made here */
} listener;

/* Starts zeroed. */
typedef struct listener_set {
    listener items[2 * BFLY_MAX_LISTENERS]; /* activated and configured */
    size_t count;
} listener_set;

/* Takes the activated sockets and binds the configured ones; with neither, the user's socket.
 * The set is to be closed after a failure too. */
bfly_status listeners_open(listener_set *set, struct server *owner, bfly_error *error);
void listeners_close(listener_set *set);

/* Refuses a configuration without keys if some listener can be reached from another machine. */
bfly_status listeners_check_keys(const listener_set *set, const daemon_config *config,
                                 bfly_error *error);

void listeners_resume(listener_set *set);

#endif
