/* How the daemon stops. For whoever has the service's lock. */
#ifndef BFLY_DAEMON_DRAIN_H
#define BFLY_DAEMON_DRAIN_H

#include "daemon/net/listener.h"

typedef struct drain {
    service *service;
    listener_set *listeners;
    uv_timer_t timer;
} drain;

void drain_init(drain *self, service *owner, listener_set *listeners);

/* Takes no new work, tells clients and jobs, and calls drain_end() after drain_timeout. */
void drain_begin(drain *self);

/* Closes the sessions that are left. If they and the jobs are gone the service stops, and otherwise
 * it is to be called again when they are. It acts on the loop's next turn, so it is safe inside any
 * callback. */
void drain_end(drain *self);

/* With no session left, stops the service's loop and the shards'. */
void drain_stop(drain *self);

#endif
