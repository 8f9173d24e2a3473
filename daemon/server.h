/* The daemon as a whole: what it owns, and how it starts and stops. For the loop thread. */
#ifndef BFLY_DAEMON_SERVER_H
#define BFLY_DAEMON_SERVER_H

#include <uv.h>

#include "core/engine/request.h"
#include "daemon/jobs/queue.h"
#include "daemon/models/registry.h"
#include "daemon/monitor.h"
#include "daemon/net/listener.h"
#include "daemon/ops/config.h"
#include "proto/wire.h"

enum {
    RECENT_STREAMS = 8192
};

typedef struct server {
    uv_loop_t loop;
    const command_line *command_line;
    daemon_config config;
    daemon_metrics metrics;
    log_limiter peer_log; /* for every line that a peer can cause */

    memory_budget memory;
    device_set devices;
    bfly_resolution_cache resolutions;
    plan_cache plans;
    registry registry;
    job_queue jobs;
    errand_queue reloads;
    errand_queue uploads; /* one at a time, since parsing a header takes many times its size */
    listener_set listeners;
    monitor monitor;

    list connections;           /* oldest first */
    size_t unfreed_connections; /* those, and closed ones whose requests are still ending */
    size_t wide_connections;
    size_t descriptor_limit;
    list awake; /* connections that are due a turn */
    /* Open streams, by a hash. Searching a connection's tree misses the cache at every level. */
    struct stream *recent_streams[RECENT_STREAMS];
    size_t polled_count; /* sockets' events since the last turns */
    uv_check_t turns;
    uv_idle_t hurry; /* keeps the loop from sleeping while some are */
    uv_timer_t clock;
    uint64_t trimmed_ms; /* when the heap last gave back its free pages */

    uv_signal_t signals[3];
    uv_timer_t drain_timer;
    bool draining;
    bool lost_gpu; /* and is draining for that reason */

    bfly_v1_Reply reply; /* scratch, for the one reply that is being put together */
} server;

/* Serves until it is told to stop, or until a private daemon's client has gone. */
bfly_status server_run(const command_line *line, const daemon_config *config, bfly_error *error);

static inline bool server_is_private(const server *self)
{
    return self->command_line->private_fd >= 0;
}

/* Puts into effect the options that a reload can change. */
void server_apply_config(server *self);

size_t server_connection_limit(const server *self);

/* The scratch reply, with no body. It is valid until the next call of either. */
bfly_v1_Reply *server_reply(server *self, uint64_t id);
bfly_v1_Reply *server_error_reply(server *self, uint64_t id, const bfly_error *error);

/* ---- For connections, which are known here by their links ---- */

void server_add_connection(server *self, list *link);
void server_remove_connection(server *self, list *link);
void server_forget_connection(server *self);
void server_schedule(server *self, list *awake_link);

/* Ends the handling of a socket's event. Any connection may get its turn within this call. */
void server_count_event(server *self);

/* Starts the clock that checks timeouts. It stops by itself when there is nothing to check. */
void server_keep_time(server *self);

#endif
