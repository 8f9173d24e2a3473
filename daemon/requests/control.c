/* Requests about the session and the daemon themselves. */
#include "daemon/requests/request.h"
#include "daemon/service/reload.h"
#include "daemon/upgrade/handover.h"

enum {
    /* A request's reply and scratch are a few times its payload, and a session may hold half. */
    IN_FLIGHT_SHARE = 16,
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
    bfly_text_copy(welcome->tenant, sizeof welcome->tenant, self->session->tenant->name);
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

/* ---- Upgrade ---- */

typedef struct upgrade_state {
    upgrade_outcome outcome;
    request *request;
} upgrade_state;

static bfly_status admit_upgrade(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    if (self->service->is_private)
        return BFLY_FAIL(error, BFLY_CONFLICT, "a private daemon cannot be upgraded");
    return request_reserve(self, sizeof(upgrade_state), 0, false, error);
}

static void upgraded(upgrade_outcome *outcome)
{
    request *self = CONTAINER_OF(outcome, upgrade_state, outcome)->request;
    if (outcome->error.status != BFLY_OK) {
        request_fail(self, &outcome->error);
        return;
    }
    bfly_v1_Reply *reply = request_reply(self, bfly_v1_Reply_successor_tag);
    bfly_v1_Successor *described = &reply->body.successor;
    described->process_id = (uint32_t)outcome->process_id;
    bfly_text_copy(described->version, sizeof described->version, outcome->version);
    request_send(self, reply, NULL, 0);
}

static bfly_status start_upgrade(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    upgrade_state *state = self->state;
    *state = (upgrade_state){{.done = upgraded}, self};
    return self->service->handover->begin(self->service->handover, &state->outcome, error);
}

const request_kind upgrade_kind = {.name = "upgrade",
                                   .flags = REQUEST_ADMIN | REQUEST_ON_SERVICE,
                                   .admit = admit_upgrade,
                                   .start = start_upgrade};
