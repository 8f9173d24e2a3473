/* How the daemon ends: after a stop, or once it has handed over. For whoever has the service's
 * lock. What follows from a call here happens on the loop's next turn, so each is safe inside any
 * callback. */
#ifndef BFLY_DAEMON_DRAIN_H
#define BFLY_DAEMON_DRAIN_H

#include "daemon/net/listener.h"

typedef struct drain {
    service *service;
    listener_set *listeners;
    uv_timer_t timer;
    bool is_stopping;

    /* On uv_now()'s clock */
    uint64_t deadline_ms; /* for sessions to be closed */
    uint64_t retired_ms;  /* when it stopped accepting */
} drain;

void drain_init(drain *self, service *owner, listener_set *listeners);

/* Tells clients, jobs and predecessors, and gives them drain_timeout. */
void drain_begin(drain *self);

/* With a successor in place: serves the sessions that it has, for as long as they need. */
void drain_retire(drain *self);

/* Closes the sessions that are left, and stops once they and the jobs are gone. */
void drain_end(drain *self);

/* Something that it may be waiting for has ended. */
void drain_check(drain *self);

/* With no session left, stops the service's loop and the shards'. */
void drain_stop(drain *self);

#endif
