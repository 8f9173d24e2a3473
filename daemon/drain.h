/* How the daemon stops. For the loop thread. */
#ifndef BFLY_DAEMON_DRAIN_H
#define BFLY_DAEMON_DRAIN_H

#include "daemon/server.h"

/* Takes no new work, tells clients and jobs, and calls drain_end() after drain_timeout. */
void drain_begin(server *self);

/* Closes the connections that are left. If they and the jobs are gone it stops the loop, and
 * otherwise it is to be called again when they are. It acts on the loop's next turn, so it is safe
 * inside any callback. */
void drain_end(server *self);

/* With no connection left, ends whatever else keeps the loop running. */
void drain_stop_loop(server *self);

#endif
