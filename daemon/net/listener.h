/* The sockets that clients connect to, and the way of each connection to a shard. For whoever has
 * the service's lock. */
#ifndef BFLY_DAEMON_NET_LISTENER_H
#define BFLY_DAEMON_NET_LISTENER_H

#include <sys/types.h>

#include "daemon/service/service.h"

typedef struct listener {
    struct listener_set *set;
    uv_poll_t poll;
    int descriptor;
    bfly_address address;
    ino_t inode; /* of the socket file, if it was made here */
} listener;

typedef struct listener_set {
    service *service;
    listener items[2 * BFLY_MAX_LISTENERS]; /* activated and configured */
    size_t count;
    size_t next_shard;
    size_t placeless_count; /* connections past the limit that are going round the shards */
    uv_timer_t rest;        /* while there are no descriptors */
} listener_set;

/* Of a zeroed set. It raises the limit on open files. */
void listeners_init(listener_set *set, service *owner);

/* Takes the activated sockets and binds the configured ones; with neither, the user's socket.
 * The set is to be closed after a failure too. */
bfly_status listeners_open(listener_set *set, bfly_error *error);
void listeners_close(listener_set *set);

/* Serves the one connection of a private daemon, and takes over its descriptor. */
bfly_status listeners_adopt(listener_set *set, int descriptor, bfly_error *error);

#endif
