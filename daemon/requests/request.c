#include "daemon/requests/request.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/net/access.h"
#include "daemon/requests/kinds.h"

enum {
    REQUEST_OVERHEAD = 2048, /* the request itself, and its reply's header */
    NS_PER_MS = 1000000,
};

static const request_kind unknown_kind = {.name = "unknown"};

static const request_kind *const kinds[METRICS_MAX_REQUEST_KINDS] = {
    [0] = &unknown_kind,
    [bfly_v1_Request_hello_tag] = &hello_kind,
    [bfly_v1_Request_ping_tag] = &ping_kind,
    [bfly_v1_Request_compute_tag] = &compute_kind,
    [bfly_v1_Request_open_stream_tag] = &open_stream_kind,
    [bfly_v1_Request_push_tag] = &push_kind,
    [bfly_v1_Request_cancel_tag] = &cancel_kind,
    [bfly_v1_Request_describe_tag] = &describe_kind,
    [bfly_v1_Request_status_tag] = &status_kind,
    [bfly_v1_Request_reload_tag] = &reload_kind,
    [bfly_v1_Request_share_tag] = &share_kind,
    [bfly_v1_Request_unshare_tag] = &unshare_kind,
    [bfly_v1_Request_upload_model_tag] = &upload_model_kind,
    [bfly_v1_Request_list_models_tag] = &list_models_kind,
    [bfly_v1_Request_show_model_tag] = &show_model_kind,
    [bfly_v1_Request_export_model_tag] = &export_model_kind,
    [bfly_v1_Request_import_model_tag] = &import_model_kind,
    [bfly_v1_Request_activate_model_tag] = &activate_model_kind,
    [bfly_v1_Request_rollback_model_tag] = &rollback_model_kind,
    [bfly_v1_Request_pin_model_tag] = &pin_model_kind,
    [bfly_v1_Request_unpin_model_tag] = &unpin_model_kind,
    [bfly_v1_Request_delete_model_tag] = &delete_model_kind,
    [bfly_v1_Request_draft_job_tag] = &draft_job_kind,
    [bfly_v1_Request_add_job_audio_tag] = &add_job_audio_kind,
    [bfly_v1_Request_submit_job_tag] = &submit_job_kind,
    [bfly_v1_Request_list_jobs_tag] = &list_jobs_kind,
    [bfly_v1_Request_show_job_tag] = &show_job_kind,
    [bfly_v1_Request_watch_job_tag] = &watch_job_kind,
    [bfly_v1_Request_cancel_job_tag] = &cancel_job_kind,
    [bfly_v1_Request_fetch_job_file_tag] = &fetch_job_file_kind,
};

static void wake(waiter *woken)
{
    request *self = CONTAINER_OF(woken, request, waiter);
    self->waiting = false;
    if (self->abandoned)
        request_free(self);
    else
        connection_wake(self->connection);
}

static void wake_for_memory(waiter *woken)
{
    connection_wake(CONTAINER_OF(woken, request, wanted.waiter)->connection);
}

waiter *request_wait(request *self)
{
    self->waiting = true;
    return &self->waiter;
}

/* A header that is malformed after its id fails only its own request. */
static bfly_status decode(request *self, const uint8_t *bytes, size_t size, bfly_error *error)
{
    bfly_status status = bfly_request_decode(bytes, size, self->header, error);
    self->id = self->header->id;
    if (status == BFLY_OK && self->id == 0)
        return BFLY_FAIL(error, BFLY_PROTOCOL, "a request needs an id other than 0");
    if (status == BFLY_OK) {
        self->tag = self->header->which_body;
        return BFLY_OK;
    }
    self->malformed = self->id ? malloc(sizeof *error) : NULL;
    if (!self->malformed)
        return status;
    *self->malformed = *error;
    return BFLY_OK;
}

bfly_status request_create(connection *from, const uint8_t *header, const bfly_prefix *prefix,
                           request **created, bfly_error *error)
{
    request *self = malloc(sizeof *self);
    if (!self)
        return BFLY_FAIL_MEMORY(error);
    *self = (request){
        .connection = from,
        .server = from->server,
        .kind = &unknown_kind,
        .header = malloc(sizeof *self->header),
        .payload_size = prefix->payload_size,
        .descriptor = -1,
        .arrival_ns = uv_hrtime(),
        .waiter.wake = wake,
    };
    list_append(&from->requests, &self->link);
    from->request_count++;
    self->server->metrics.requests_in_flight++;

    bfly_status status =
        self->header ? decode(self, header, prefix->header_size, error) : BFLY_FAIL_MEMORY(error);
    if (status != BFLY_OK) {
        request_free(self);
        return status;
    }
    self->kind = kinds[self->tag];
    if (self->kind->flags & REQUEST_DESCRIPTOR)
        self->descriptor = transport_take_descriptor(&from->transport);
    if (self->header->deadline_ms)
        self->deadline_ns = self->arrival_ns + (uint64_t)self->header->deadline_ms * NS_PER_MS;
    *created = self;
    return BFLY_OK;
}

static void close_descriptor(request *self)
{
    if (self->descriptor >= 0)
        close(self->descriptor);
    self->descriptor = -1;
}

void request_free(request *self)
{
    connection *from = self->connection;
    if (self->state && self->kind->release)
        self->kind->release(self);
    if (self->lookup)
        model_release(self->lookup->model);
    plan_release(self->plan);
    close_descriptor(self);
    list_remove(&self->wanted.waiter.link);
    list_remove(&self->link);
    from->request_count--;
    from->unreserved_replies -= self->unreserved;
    self->server->metrics.requests_in_flight--;

    free(self->state);
    free(self->lookup);
    free(self->payload);
    free(self->malformed);
    free(self->header);
    memory_release(&self->memory);
    free(self);
    connection_release(from);
}

void request_abandon(request *self)
{
    self->abandoned = true;
    if (!self->waiting)
        request_free(self);
}

/* ---- Admission ---- */

static bfly_status check_payload_size(const request *self, bfly_error *error)
{
    unsigned flags = self->kind->flags;
    if (!(flags & (REQUEST_AUDIO | REQUEST_CHECKPOINT)) && self->payload_size)
        return BFLY_FAIL(error, BFLY_INVALID, "a %s request takes no payload", self->kind->name);
    if (flags & REQUEST_CHECKPOINT && self->payload_size > BFLY_MAX_CHECKPOINT)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "a checkpoint of %" PRIu64 " bytes is over the limit of %" PRId64,
                         self->payload_size, BFLY_MAX_CHECKPOINT);
    if (flags & REQUEST_AUDIO && self->payload_size > self->server->config.max_payload)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "a payload of %" PRIu64 " bytes is over the max_payload of %" PRIu64
                         "; send long audio as a stream",
                         self->payload_size, self->server->config.max_payload);
    return BFLY_OK;
}

static bfly_status check(request *self, bfly_error *error)
{
    const request_kind *kind = self->kind;
    if (self->malformed) {
        *error = *self->malformed;
        return BFLY_PROTOCOL;
    }
    if (kind == &unknown_kind)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the request has no body that bflyd " BFLY_VERSION " knows");
    if (kind->flags & REQUEST_ADMIN && !access_is_admin(self->connection))
        return BFLY_FAIL(error, BFLY_DENIED,
                         "%s needs the admin role: an admin key, or on a Unix socket the daemon's "
                         "own user, root or its admin_group",
                         kind->name);
    if (kind->flags & REQUEST_NEW_WORK && self->server->draining)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the daemon is stopping; use another");
    BFLY_TRY(check_payload_size(self, error));
    return kind->admit ? kind->admit(self, self->header, error) : BFLY_OK;
}

admission request_admit(request *self)
{
    bfly_error error;
    bfly_status status = check(self, &error);
    if (status == ADMIT_LATER)
        return ADMISSION_WAITING;
    if (status == BFLY_OK)
        return ADMISSION_GRANTED;
    request_fail(self, &error);
    return ADMISSION_REFUSED;
}

/* Back-pressure first, and then a refusal. While a connection is being refused it does not wait
 * again, so that a cancel or a close behind many requests soon gets through. */
static bfly_status wait_for_memory(request *self, bfly_error *error)
{
    if (memory_is_blocked(&self->wanted))
        return BFLY_FAIL(
            error, BFLY_OVERLOADED,
            "this connection's streams, uploaded models and shared memory hold %" PRIu64
            " bytes, which leaves no room for %" PRIu64
            " more in its half of the memory_limit; release some, or use another",
            self->wanted.account->lasting, self->wanted.size);
    uint64_t now_ns = uv_hrtime();
    if (self->deadline_ns && now_ns >= self->deadline_ns)
        return BFLY_FAIL(error, BFLY_DEADLINE, "the deadline passed while waiting for memory");
    if (!self->patience_ns)
        self->patience_ns = now_ns + (uint64_t)BFLY_MEMORY_WAIT_MS * NS_PER_MS;
    if (now_ns < self->patience_ns && !self->connection->overloaded) {
        memory_wait(&self->wanted);
        return ADMIT_LATER;
    }
    self->connection->overloaded = true;
    return BFLY_FAIL(error, BFLY_OVERLOADED,
                     "the daemon has no memory for %" PRIu64
                     " more bytes now; read pending replies, and retry after a pause",
                     self->wanted.size);
}

bfly_status request_reserve(request *self, size_t state_size, uint64_t extra, bool lasting,
                            bfly_error *error)
{
    memory_account *account = &self->connection->account;
    self->wanted = (memory_claim){
        .waiter.wake = wake_for_memory,
        .account = account,
        .size = REQUEST_OVERHEAD + self->payload_size + state_size + extra,
        .lasting = lasting,
    };
    if (self->wanted.size > memory_account_limit(account))
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "the request needs %" PRIu64 " bytes of memory, and a connection may hold "
                         "%" PRIu64 ", half the memory_limit; send less at a time",
                         self->wanted.size, memory_account_limit(account));
    if (self->ends_streams && account->used == account->lasting)
        memory_force(&self->wanted);
    else if (!memory_reserve(&self->wanted))
        return wait_for_memory(self, error);
    self->memory = self->wanted;
    self->connection->overloaded = false;

    self->state = calloc(1, state_size + 1);
    self->payload = malloc(self->payload_size + 1);
    return self->state && self->payload ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

void request_reserve_payload(request *self, struct iovec *payload, bfly_error *error)
{
    memory_claim more = {.account = self->memory.account, .size = payload->iov_len};
    if (error->status == BFLY_OK && memory_reserve(&more)) {
        self->memory.size += more.size;
        return;
    }
    free(payload->iov_base);
    *payload = (struct iovec){0};
    if (error->status == BFLY_OK)
        bfly_error_set(error, BFLY_OVERLOADED, "there is no memory for the reply now");
}

/* ---- Running ---- */

void request_start(request *self)
{
    /* An answer may free the request, so the header is taken out of it first. */
    bfly_v1_Request *header = self->header;
    self->header = NULL;
    self->started = true;
    bfly_error error;
    if (self->kind->start(self, header, &error) != BFLY_OK)
        request_fail(self, &error);
    free(header);
}

void request_abort(request *self, bfly_status why, bool force)
{
    if (self->started && !self->answered && self->kind->abort)
        self->kind->abort(self, why, force);
}

void request_check_time(request *self, uint64_t now_ns)
{
    bool late = self->deadline_ns && now_ns >= self->deadline_ns;
    if (late)
        request_abort(self, BFLY_DEADLINE, false);
    if (list_is_linked(&self->wanted.waiter.link) && (late || now_ns >= self->patience_ns)) {
        list_remove(&self->wanted.waiter.link);
        connection_wake(self->connection);
    }
}

/* ---- Answering ---- */

bfly_v1_Reply *request_reply(request *self, pb_size_t body_tag)
{
    bfly_v1_Reply *reply = server_reply(self->server, self->id);
    reply->which_body = body_tag;
    return reply;
}

void reply_warn(bfly_v1_Reply *reply, const char *format, ...)
{
    if (reply->warnings_count == BFLY_COUNT(reply->warnings))
        return;
    char *text = reply->warnings[reply->warnings_count++];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof reply->warnings[0], format, arguments);
    va_end(arguments);
    bfly_text_clean(text);
}

void request_send(request *self, const bfly_v1_Reply *reply, const struct iovec *payload,
                  size_t part_count)
{
    request_metrics *counts = &self->server->metrics.requests[self->tag];
    counts->kind = self->kind->name;
    counts->answered[reply->status]++;
    close_descriptor(self);
    self->answered = true;
    self->unreserved = self->memory.size == 0;
    self->connection->unreserved_replies += self->unreserved;
    connection_send(self->connection, reply, payload, part_count, self);
}

void request_fail(request *self, const bfly_error *error)
{
    server *owner = self->server;
    bool ours = error->status == BFLY_SYSTEM;
    if (ours)
        log_limited(&owner->peer_log, uv_now(&owner->loop), LOG_LEVEL_ERROR, "%s failed: %s",
                    self->kind->name, error->message);
    else
        log_debug("%s on connection %" PRIu64 " failed: %s", self->kind->name,
                  self->connection->number, error->message);
    free(self->header);
    self->header = NULL;
    request_send(self, server_error_reply(owner, self->id, error), NULL, 0);
}
