#include "daemon/drain.h"

#include <inttypes.h>

#include "daemon/net/connection.h"
#include "daemon/ops/service.h"

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void drain_stop_loop(server *self)
{
    listeners_close(&self->listeners);
    monitor_stop(&self->monitor);
    devices_stop(&self->devices);
    uv_walk(&self->loop, close_handle, NULL);
}

static void close_connections(server *self)
{
    if (self->metrics.connections)
        log_warning("closing %" PRIu64 " connections with %" PRIu64 " streams still open",
                    self->metrics.connections, self->metrics.streams);
    LIST_EACH (link, &self->connections)
        connection_close(CONTAINER_OF(link, connection, link));
}

static void end_drain(uv_timer_t *timer)
{
    server *self = timer->loop->data;
    close_connections(self);
    jobs_stop(&self->jobs);
    if (self->unfreed_connections == 0 && jobs_count(&self->jobs, JOB_RUNNING) == 0)
        drain_stop_loop(self);
}

void drain_end(server *self)
{
    uv_timer_start(&self->drain_timer, end_drain, 0, 0);
}

void drain_begin(server *self)
{
    uint64_t drain_ms = self->config.drain_timeout_ms;
    self->draining = true;
    service_stopping(drain_ms);
    log_info("stopping: draining %" PRIu64 " connections for up to %" PRIu64 " ms",
             self->metrics.connections, drain_ms);
    listeners_close(&self->listeners);
    jobs_stop(&self->jobs);

    bfly_v1_Reply *notice = server_reply(self, 0);
    notice->which_body = bfly_v1_Reply_going_away_tag;
    notice->body.going_away.drain_ms = (uint32_t)BFLY_MIN(drain_ms, UINT32_MAX);
    LIST_EACH (link, &self->connections) {
        connection *each = CONTAINER_OF(link, connection, link);
        connection_send(each, notice, NULL, 0, NULL);
        connection_wake(each);
    }
    uv_timer_start(&self->drain_timer, end_drain, self->unfreed_connections ? drain_ms : 0, 0);
}
