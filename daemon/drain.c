#include "daemon/drain.h"

#include <inttypes.h>

#include "daemon/ops/systemd.h"

void drain_init(drain *self, service *owner, listener_set *listeners)
{
    *self = (drain){.service = owner, .listeners = listeners};
    uv_timer_init(&owner->loop, &self->timer);
}

static void enter(service *owner, service_stage stage)
{
    owner->stage = stage;
    service_broadcast(owner, NULL);
    service_wake(owner);
}

void drain_stop(drain *self)
{
    listeners_close(self->listeners);
    enter(self->service, SERVICE_STOPPED);
}

static void end_drain(uv_timer_t *timer)
{
    drain *self = CONTAINER_OF(timer, drain, timer);
    service *owner = self->service;
    if (owner->stage < SERVICE_CLOSING) {
        if (owner->metrics.connections)
            log_warning("closing %" PRIu64 " connections with %" PRIu64 " streams still open",
                        owner->metrics.connections, owner->stream_count);
        enter(owner, SERVICE_CLOSING);
    }
    jobs_stop(&owner->jobs);
    if (owner->session_count == 0 && jobs_count(&owner->jobs, JOB_RUNNING) == 0)
        drain_stop(self);
}

void drain_end(drain *self)
{
    uv_timer_start(&self->timer, end_drain, 0, 0);
    service_wake(self->service);
}

void drain_begin(drain *self)
{
    service *owner = self->service;
    uint64_t drain_ms = owner->config.drain_timeout_ms;
    listeners_close(self->listeners);
    enter(owner, SERVICE_DRAINING);
    systemd_stopping(drain_ms);
    log_info("stopping: draining %" PRIu64 " connections for up to %" PRIu64 " ms",
             owner->metrics.connections, drain_ms);
    jobs_stop(&owner->jobs);
    uv_timer_start(&self->timer, end_drain, owner->session_count ? drain_ms : 0, 0);
}
