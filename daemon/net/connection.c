#include "daemon/net/connection.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/jobs/draft.h"
#include "daemon/requests/regions.h"
#include "daemon/requests/stream.h"
#include "daemon/requests/uploads.h"

enum {
    /* Each way. Copying or encrypting this much takes about as long as a worker's batch. */
    PLAIN_TURN_BYTES = 512 * 1024,
    SECURE_TURN_BYTES = BFLY_MAX_RECORD_TEXT,
    HURRIED_TURN_BYTES = 32 * 1024,  /* while calls are live, at some cost to bulk transfers */
    CALLING_TURN_BYTES = 128 * 1024, /* for the calls: a full push of 20 ms chunks */
    WIDE_SOCKET_BYTES = 1024 * 1024,
    MAX_WIDE = 32,
    LINGER_MS = 1000,
};

static uint64_t now_ms(const connection *self)
{
    return uv_now(&self->server->loop);
}

static bool has_unsent(const connection *self)
{
    return !outbox_is_empty(&self->outbox) || transport_has_unsent(&self->transport);
}

void connection_wake(connection *self)
{
    if (self->stage != CONNECTION_CLOSED && !list_is_linked(&self->awake_link))
        server_schedule(self->server, &self->awake_link);
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    connection *self = poll->data;
    /* A peer that has gone is usually found by reading, after what it sent before. */
    if (status < 0 || (events & UV_DISCONNECT && !(self->polled_events & UV_READABLE))) {
        connection_close(self);
        return;
    }
    self->transport.readable |= (events & (UV_READABLE | UV_DISCONNECT)) != 0;
    self->transport.writable |= (events & UV_WRITABLE) != 0;
    connection_wake(self);
    server_count_event(self->server);
}

static void update_poll(connection *self)
{
    int events = UV_DISCONNECT;
    if (self->stage != CONNECTION_OPEN || !reader_is_paused(self))
        events |= UV_READABLE;
    if (self->stage == CONNECTION_FAILING)
        events = 0;
    if (has_unsent(self) && !self->transport.writable)
        events |= UV_WRITABLE;
    if (events != self->polled_events)
        uv_poll_start(&self->poll, events, on_poll);
    self->polled_events = events;
}

static void release_request(void *owner)
{
    request_free(owner);
}

bfly_status connection_open(server *owner, int descriptor, connection_kind kind, bfly_error *error)
{
    connection *self = calloc(1, sizeof *self);
    int failure = self ? uv_poll_init(&owner->loop, &self->poll, descriptor) : UV_ENOMEM;
    if (failure) {
        free(self);
        close(descriptor);
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot serve a connection: %s", uv_strerror(failure));
    }
    self->server = owner;
    self->number = ++owner->metrics.connections_accepted;
    self->kind = kind;
    self->poll.data = self;
    self->staged_ms = self->heard_ms = self->sending_ms = now_ms(self);
    self->account.budget = &owner->memory;
    bool needs_key = kind == CONNECTION_TCP && owner->config.keys.count > 0;
    transport_open(&self->transport, descriptor, needs_key ? &owner->config.keys : NULL);
    outbox_init(&self->outbox, release_request);
    list_init(&self->requests);
    list_init(&self->streams);
    list_init(&self->uploads);
    list_init(&self->regions);
    for (size_t i = 0; i < MAX_DEVICES; i++)
        flow_init(&self->flows[i]);

    server_add_connection(owner, &self->link);
    connection_wake(self);
    return BFLY_OK;
}

void connection_release(connection *self)
{
    if (self->poll_closed && self->request_count == 0) {
        server *owner = self->server;
        free(self);
        server_forget_connection(owner);
    }
}

static void on_poll_closed(uv_handle_t *poll)
{
    connection *self = poll->data;
    self->poll_closed = true;
    connection_release(self);
}

static void drop_work(connection *self)
{
    reader_abandon(&self->reader);
    LIST_EACH (link, &self->requests)
        request_abort(CONTAINER_OF(link, request, link), BFLY_CANCELLED, true);
    streams_close_all(self);
}

void connection_close(connection *self)
{
    if (self->stage == CONNECTION_CLOSED)
        return;
    self->stage = CONNECTION_CLOSED;
    list_remove(&self->awake_link);
    server_remove_connection(self->server, &self->link);
    uv_close((uv_handle_t *)&self->poll, on_poll_closed);
    transport_close(&self->transport);
    self->server->wide_connections -= self->is_wide;
    outbox_drop(&self->outbox);
    drop_work(self);
    uploads_drop_all(self);
    regions_drop_all(self);
    draft_discard(self->draft);
}

/* A long reply crosses a Unix socket in fewer turns if the socket holds all of it. That memory is
 * the kernel's, and outside memory_limit, so only a few connections get it. TCP tunes its own. */
static void widen_for(connection *self, const struct iovec *payload, size_t part_count)
{
    if (self->is_wide || self->kind == CONNECTION_TCP || part_count == 0 ||
        payload[0].iov_len < PLAIN_TURN_BYTES || self->server->wide_connections == MAX_WIDE)
        return;
    int size = WIDE_SOCKET_BYTES;
    setsockopt(self->transport.descriptor, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    self->is_wide = true;
    self->server->wide_connections++;
}

void connection_send(connection *self, const bfly_v1_Reply *reply, const struct iovec *payload,
                     size_t part_count, request *owner)
{
    if (!has_unsent(self))
        self->sending_ms = now_ms(self);
    bool open = self->stage == CONNECTION_OPEN && transport_is_established(&self->transport);
    if (open && outbox_add(&self->outbox, reply, payload, part_count, owner)) {
        widen_for(self, payload, part_count);
        connection_wake(self);
        return;
    }
    if (open) {
        /* A reply has been lost, and only the end of the connection can tell the client so. */
        self->stage = CONNECTION_FAILING;
        self->staged_ms = now_ms(self);
        connection_wake(self);
    }
    if (owner)
        request_free(owner);
}

/* Ends the connection, telling the peer why if it can be told. */
static void fail(connection *self, const bfly_error *error)
{
    server *owner = self->server;
    if (error->status != BFLY_UNAVAILABLE)
        log_limited(&owner->peer_log, now_ms(self), LOG_LEVEL_WARNING,
                    "connection %" PRIu64 " ended: %s", self->number, error->message);
    if (error->status == BFLY_DENIED && self->transport.stage != TRANSPORT_SECURE)
        owner->metrics.handshake_failures++;
    if (error->status == BFLY_UNAVAILABLE || !transport_is_established(&self->transport)) {
        connection_close(self);
        return;
    }
    connection_send(self, server_error_reply(owner, 0, error), NULL, 0, NULL);
    self->stage = CONNECTION_FAILING;
    self->staged_ms = now_ms(self);
    drop_work(self);
}

static size_t turn_bytes(const connection *self)
{
    size_t most = self->transport.stage == TRANSPORT_PLAIN ? PLAIN_TURN_BYTES : SECURE_TURN_BYTES;
    if (!pool_has_live_calls(self->server->devices.pools[DEVICE_CPU]))
        return most;
    return BFLY_MIN(most, self->is_calling ? CALLING_TURN_BYTES : HURRIED_TURN_BYTES);
}

static void take_reading_turn(connection *self)
{
    bool unfinished = false;
    bfly_error error;
    if (self->stage == CONNECTION_OPEN &&
        reader_run(self, turn_bytes(self), &unfinished, &error) != BFLY_OK)
        fail(self, &error);
    size_t count = 0;
    if (self->stage == CONNECTION_LINGERING &&
        transport_read(&self->transport, NULL, SIZE_MAX, &count, NULL) != BFLY_OK)
        connection_close(self);
    list_remove(&self->awake_link); /* the replies that woke it are written next */
    if (unfinished)
        connection_wake(self);
    devices_wake(&self->server->devices);
}

static void take_writing_turn(connection *self)
{
    uint64_t sent = self->transport.sent;
    bool was_paused = reader_is_paused(self);
    if (outbox_flush(&self->outbox, &self->transport, turn_bytes(self), NULL) != BFLY_OK) {
        connection_close(self);
        return;
    }
    if (self->transport.sent != sent) {
        self->sending_ms = now_ms(self);
        if (reader_is_between_messages(&self->reader))
            self->heard_ms = now_ms(self);
    }
    if ((has_unsent(self) && self->transport.writable) || (was_paused && !reader_is_paused(self)))
        connection_wake(self);
}

static bool is_idle(const connection *self)
{
    return self->request_count == 0 && !has_unsent(self) &&
           reader_is_between_messages(&self->reader);
}

void connection_take_turn(connection *self)
{
    server *owner = self->server;
    uint64_t received = self->transport.received;
    uint64_t sent = self->transport.sent;
    take_reading_turn(self);
    if (self->stage != CONNECTION_CLOSED)
        take_writing_turn(self);
    owner->metrics.bytes_received += self->transport.received - received;
    owner->metrics.bytes_sent += self->transport.sent - sent;

    bool drained = owner->draining && self->stage == CONNECTION_OPEN && is_idle(self) &&
                   list_is_empty(&self->streams) && !list_is_linked(&self->awake_link);
    if (drained && (self->kind != CONNECTION_TCP || !transport_is_established(&self->transport))) {
        connection_close(self);
    } else if (drained || (self->stage == CONNECTION_FAILING && !has_unsent(self))) {
        transport_shut_down(&self->transport);
        self->stage = CONNECTION_LINGERING;
        self->staged_ms = now_ms(self);
    }
    if (self->stage != CONNECTION_CLOSED)
        update_poll(self);
}

/* What the peer has been too slow at; NULL if nothing. */
static const char *overdue(const connection *self)
{
    const daemon_config *config = &self->server->config;
    const reader *reading = &self->reader;
    uint64_t now = now_ms(self);
    if (!transport_is_established(&self->transport))
        return now - self->staged_ms > config->handshake_timeout_ms
                   ? "the handshake took longer than handshake_timeout"
                   : NULL;
    if (has_unsent(self) && now - self->sending_ms > config->write_timeout_ms)
        return "replies went unread for longer than write_timeout";
    if (is_idle(self) && config->idle_timeout_ms && now - self->heard_ms > config->idle_timeout_ms)
        return "nothing came for longer than idle_timeout; send a ping to keep a connection";
    if (reader_is_between_messages(reading) || reading->stage == READ_ADMISSION)
        return NULL;

    if (now - self->heard_ms > config->request_timeout_ms)
        return "a message stalled for longer than request_timeout";
    uint64_t allowed_ms =
        config->min_upload_rate ? reading->timed_bytes * 1000 / config->min_upload_rate : now;
    return now - reading->timed_from_ms > config->request_timeout_ms + allowed_ms
               ? "a message came more slowly than min_upload_rate"
               : NULL;
}

void connection_check_time(connection *self)
{
    if (self->stage != CONNECTION_OPEN) {
        bool delivering = self->stage == CONNECTION_LINGERING && self->server->draining &&
                          transport_is_delivering(&self->transport);
        if (!delivering && now_ms(self) - self->staged_ms > LINGER_MS)
            connection_close(self);
        return;
    }
    uint64_t now_ns = uv_hrtime();
    LIST_EACH (link, &self->requests)
        request_check_time(CONTAINER_OF(link, request, link), now_ns);

    /* A private daemon has only this client, which may well be stopped or waiting for its user. */
    const char *reason = self->kind == CONNECTION_PRIVATE ? NULL : overdue(self);
    if (reason) {
        bfly_error error;
        bfly_error_set(&error, BFLY_DEADLINE, "%s", reason);
        self->server->metrics.connections_timed_out++;
        fail(self, &error);
    }
}
