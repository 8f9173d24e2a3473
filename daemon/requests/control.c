/* Requests about the session and the daemon themselves. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "daemon/requests/request.h"
#include "daemon/service/monitor.h"
#include "daemon/service/reload.h"

enum {
    /* A request's reply and scratch are a few times its payload, and a session may hold half. */
    IN_FLIGHT_SHARE = 16,
    STATUS_BYTES = 32 * 1024,
};

static bfly_status start_hello(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    (void)error;
    const daemon_config *config = &self->shard->config;
    bfly_v1_Reply *reply = request_reply(self, bfly_v1_Reply_welcome_tag);
    bfly_v1_Welcome *welcome = &reply->body.welcome;
    *welcome = (bfly_v1_Welcome){
        .version = BFLY_VERSION,
        .max_payload = config->max_payload,
        .max_bytes_in_flight = config->memory_limit / IN_FLIGHT_SHARE,
        .max_requests_in_flight = BFLY_MAX_REQUESTS_IN_FLIGHT,
        .admin = self->session->protocol->is_admin(self->session),
    };
    if (!self->service->is_private)
        welcome->idle_timeout_ms = (uint32_t)BFLY_MIN(config->idle_timeout_ms, UINT32_MAX);
    if (welcome->admin) {
        bfly_text_copy(welcome->state_directory, sizeof welcome->state_directory,
                       config->state_dir);
        bfly_text_clean(welcome->state_directory);
    }
    request_send(self, reply, NULL, 0);
    return BFLY_OK;
}

const request_kind hello_kind = {.name = "hello", .start = start_hello};

static bfly_status start_ping(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    (void)error;
    request_send(self, request_reply(self, 0), NULL, 0);
    return BFLY_OK;
}

const request_kind ping_kind = {.name = "ping", .start = start_ping};

static bfly_status start_cancel(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    LIST_EACH (link, &self->session->requests) {
        request *each = CONTAINER_OF(link, request, link);
        if (each->id == header->body.cancel.target_id)
            request_abort(each, BFLY_CANCELLED, false);
    }
    return start_ping(self, header, error);
}

const request_kind cancel_kind = {.name = "cancel", .start = start_cancel};

/* ---- Status. Its state is the text of the metrics. ---- */

static bfly_status admit_status(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    return request_reserve(self, sizeof(char *), STATUS_BYTES, false, error);
}

static void fill_report(const daemon_metrics *metrics, bfly_v1_Report *report)
{
    *report = (bfly_v1_Report){
        .version = BFLY_VERSION,
        .process_id = (uint32_t)getpid(),
        .uptime_s = (uint64_t)BFLY_MAX(time(NULL) - (time_t)metrics->start_time, 0),
        .ready = metrics->ready,
        .connections = (uint32_t)metrics->connections,
        .streams = (uint32_t)metrics->streams,
        .requests_in_flight = (uint32_t)metrics->requests_in_flight,
        .plans = (uint32_t)metrics->plans,
        .jobs_queued = (uint32_t)metrics->jobs_queued,
        .jobs_running = (uint32_t)metrics->jobs_running,
        .memory_used = metrics->memory_used,
        .memory_peak = metrics->memory_peak,
        .memory_limit = metrics->memory_limit,
        .requests_count = BFLY_STATUS_COUNT,
        .devices_count = (pb_size_t)metrics->device_count,
    };
    for (size_t kind = 0; kind < METRICS_MAX_REQUEST_KINDS; kind++)
        for (size_t status = 0; status < BFLY_STATUS_COUNT; status++)
            report->requests[status] += metrics->requests[kind].answered[status];

    for (size_t i = 0; i < metrics->device_count; i++) {
        const device_metrics *device = &metrics->devices[i];
        bfly_v1_DeviceReport *row = &report->devices[i];
        bfly_text_copy(row->name, sizeof row->name, device->name);
        bfly_text_copy(row->detail, sizeof row->detail, device->detail);
        row->workers = (uint32_t)device->workers;
        row->healthy = device->healthy;
        row->frames = device->frames;
        row->batches = device->batches;
        row->shared_batches = device->shared_batches;
        row->bytes_read_back = device->read_back_bytes;
    }
}

static bfly_status start_status(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    char **text = self->state;
    size_t size = 0;
    daemon_metrics metrics;
    monitor_gather(self->service, &metrics);
    BFLY_TRY(metrics_render(&metrics, text, &size, error));
    bfly_v1_Reply *reply = request_reply(self, bfly_v1_Reply_report_tag);
    fill_report(&metrics, &reply->body.report);
    request_send(self, reply, &(struct iovec){*text, size}, 1);
    return BFLY_OK;
}

static void release_status(request *self)
{
    free(*(char **)self->state);
}

const request_kind status_kind = {.name = "status",
                                  .flags = REQUEST_ON_SERVICE,
                                  .admit = admit_status,
                                  .start = start_status,
                                  .release = release_status};

/* ---- Reload ---- */

typedef struct reload_state {
    reload job;
    request *request;
} reload_state;

static bfly_status admit_reload(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    return request_reserve(self, sizeof(reload_state), 0, false, error);
}

static void reloaded(reload *job)
{
    request *self = CONTAINER_OF(job, reload_state, job)->request;
    if (job->error.status != BFLY_OK) {
        request_fail(self, &job->error);
        return;
    }
    bfly_v1_Reply *reply = request_reply(self, 0);
    if (job->needs_restart[0])
        reply_warn(reply, "changes to these take a restart: %s", job->needs_restart);
    request_send(self, reply, NULL, 0);
}

static bfly_status start_reload(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    (void)error;
    reload_state *state = self->state;
    state->request = self;
    state->job.done = reloaded;
    reload_submit(self->service, &state->job);
    return BFLY_OK;
}

const request_kind reload_kind = {.name = "reload",
                                  .flags = REQUEST_ADMIN | REQUEST_ON_SERVICE,
                                  .admit = admit_reload,
                                  .start = start_reload};
