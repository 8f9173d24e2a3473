#include "daemon/requests/request.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/requests/kinds.h"

static void wake(waiter *woken)
{
    request *self = CONTAINER_OF(woken, request, waiter);
    self->waiting = false;
    if (self->abandoned)
        request_free(self);
    else
        connection_wake(self->connection);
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
    self->kind = request_kinds[self->tag];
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
    /* A plan's list can be left, but a model's lookup and a region's pinning run their course. */
    self->abandoned = self->waiting && !list_is_linked(&self->waiter.link);
    if (self->abandoned)
        return;
    list_remove(&self->waiter.link);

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
    if (late && self->waiting && !self->expired) {
        self->expired = true;
        connection_wake(self->connection);
    }
    if (list_is_linked(&self->wanted.waiter.link) && (late || now_ns >= self->patience_ns)) {
        list_remove(&self->wanted.waiter.link);
        connection_wake(self->connection);
    }
    if (late) /* last, since an answer may free the request */
        request_abort(self, BFLY_DEADLINE, false);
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
