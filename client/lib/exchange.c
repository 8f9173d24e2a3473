/* Every wait here also reads, so a daemon that will not read until it has written cannot deadlock
 * with us. Any fault ends the connection, through bfly_client_break(). */
#include "client/lib/client.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "client/lib/wait.h"

bfly_status bfly_client_check(const bfly_client *client, bfly_error *error)
{
    if (error && client->failure.status != BFLY_OK)
        *error = client->failure;
    return client->failure.status;
}

bool bfly_has_room(const bfly_client *client, size_t size)
{
    bool bytes_fit = client->bytes_in_flight + size <= client->welcome.max_bytes_in_flight;
    return client->requests_in_flight == 0 ||
           (bytes_fit && client->requests_in_flight < client->welcome.max_requests_in_flight);
}

static void settle(bfly_client *client, bfly_call *call)
{
    TAILQ_REMOVE(&client->unanswered, call, link);
    client->requests_in_flight--;
    client->bytes_in_flight -= call->request_size;
    call->answered = true;
    if (call->mode == BFLY_CALL_SUBMITTED)
        TAILQ_INSERT_TAIL(&client->ready, call, link);
    else if (call->mode == BFLY_CALL_CONTROL)
        bfly_call_free(call);
}

void bfly_client_break(bfly_client *client, const bfly_error *cause)
{
    if (client->failure.status != BFLY_OK)
        return;
    client->failure = *cause;
    /* The descriptor stays open, as the caller's event loop may be watching it. */
    shutdown(client->transport.descriptor, SHUT_RDWR);
    if (client->watcher >= 0)
        epoll_ctl(client->watcher, EPOLL_CTL_DEL, client->transport.descriptor, NULL);
    for (bfly_call *call = TAILQ_FIRST(&client->unanswered), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        bfly_call_fail(call, cause);
        settle(client, call);
    }
}

static bfly_status take_notice(bfly_client *client, const bfly_v1_Reply *header, bfly_error *error)
{
    if (header->which_body == bfly_v1_Reply_going_away_tag) {
        client->server.going_away = true;
        client->server.drain_ms = header->body.going_away.drain_ms;
    } else if (header->status != bfly_v1_STATUS_OK) {
        return BFLY_FAIL(error, (bfly_status)header->status, "the daemon ended the connection: %s",
                         header->message);
    }
    return BFLY_OK;
}

static bfly_call *find_call(const bfly_client *client, uint64_t id)
{
    bfly_call *call = TAILQ_FIRST(&client->unanswered);
    while (call && call->id != id)
        call = TAILQ_NEXT(call, link);
    return call;
}

static bfly_status take_message(bfly_client *client, bfly_incoming *incoming, bfly_error *error)
{
    bfly_v1_Reply *header = malloc(sizeof *header);
    if (!header)
        return BFLY_FAIL_MEMORY(error);
    bfly_status status = bfly_reply_decode(incoming->head + BFLY_PREFIX_SIZE,
                                           incoming->prefix.header_size, header, error);
    bfly_call *call = status == BFLY_OK ? find_call(client, header->id) : NULL;
    if (call) {
        status =
            bfly_call_answer(call, header, incoming->payload, incoming->prefix.payload_size, error);
        if (status == BFLY_OK)
            settle(client, call);
    } else {
        if (status == BFLY_OK && header->id == 0)
            status = take_notice(client, header, error);
        else if (status == BFLY_OK)
            status = BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon answered a request never made");
        free(incoming->payload);
        free(header);
    }
    incoming->payload = NULL;
    return status;
}

static bfly_status take_prefix(const bfly_client *client, bfly_incoming *incoming,
                               bfly_error *error)
{
    BFLY_TRY(bfly_prefix_decode(incoming->head, &incoming->prefix, error));
    uint64_t size = incoming->prefix.payload_size;
    if (size > BFLY_MAX(client->welcome.max_payload, (uint64_t)BFLY_MAX_CHECKPOINT) ||
        size >= PTRDIFF_MAX)
        return BFLY_FAIL(error, BFLY_PROTOCOL,
                         "the daemon began a reply of %" PRIu64 " bytes, past its own limit", size);
    incoming->payload = malloc(size + 1);
    if (!incoming->payload)
        return BFLY_FAIL_MEMORY(error);
    incoming->payload[size] = 0;
    return BFLY_OK;
}

/* Reads towards `size` bytes at `target`, and tells whether they are all there. */
static bfly_status read_stage(bfly_client *client, uint8_t *target, size_t size, bool *whole,
                              bfly_error *error)
{
    size_t *held = &client->incoming.held;
    for (size_t count = 1; *held < size && count > 0; *held += count)
        BFLY_TRY(
            bfly_transport_read(&client->transport, target + *held, size - *held, &count, error));
    *whole = *held == size;
    if (*whole)
        *held = 0;
    return BFLY_OK;
}

static bfly_status read_messages(bfly_client *client, bfly_error *error)
{
    bfly_incoming *incoming = &client->incoming;
    client->transport.drained = false;
    for (bool whole = false;; incoming->stage = BFLY_READING_PREFIX) {
        if (incoming->stage == BFLY_READING_PREFIX) {
            BFLY_TRY(read_stage(client, incoming->head, BFLY_PREFIX_SIZE, &whole, error));
            if (!whole)
                return BFLY_OK;
            BFLY_TRY(take_prefix(client, incoming, error));
            incoming->stage = BFLY_READING_HEADER;
        }
        if (incoming->stage == BFLY_READING_HEADER) {
            BFLY_TRY(read_stage(client, incoming->head + BFLY_PREFIX_SIZE,
                                incoming->prefix.header_size, &whole, error));
            if (!whole)
                return BFLY_OK;
            incoming->stage = BFLY_READING_PAYLOAD;
        }
        BFLY_TRY(
            read_stage(client, incoming->payload, incoming->prefix.payload_size, &whole, error));
        if (!whole)
            return BFLY_OK;
        BFLY_TRY(take_message(client, incoming, error));
    }
}

static void read_or_break(bfly_client *client)
{
    bfly_error cause;
    if (read_messages(client, &cause) != BFLY_OK)
        bfly_client_break(client, &cause);
}

static void wait_and_read(bfly_client *client, int events, int64_t deadline)
{
    bool timed = client->timeout_ms && client->requests_in_flight > 0;
    int64_t patience = timed ? client->progress_at + client->timeout_ms : BFLY_NEVER;
    int occurred =
        bfly_wait_for(client->transport.descriptor, events, BFLY_MIN(deadline, patience));
    if (occurred) {
        client->progress_at = bfly_now_ms();
        if (occurred != POLLOUT)
            read_or_break(client);
    } else if (bfly_now_ms() >= patience) {
        bfly_error cause;
        bfly_error_set(&cause, BFLY_UNAVAILABLE, "the daemon has not answered for %" PRIu32 " ms",
                       client->timeout_ms);
        client->timed_out = true;
        bfly_client_break(client, &cause);
    }
}

void bfly_client_step(bfly_client *client, int64_t deadline)
{
    if (client->failure.status == BFLY_OK)
        wait_and_read(client, POLLIN, deadline);
}

static void write_message(bfly_client *client, bfly_parts parts)
{
    for (bool done = false; !done && client->failure.status == BFLY_OK;) {
        bfly_error cause;
        if (bfly_transport_write(&client->transport, &parts, &done, &cause) != BFLY_OK) {
            read_or_break(client); /* The daemon may have said why it left. */
            bfly_client_break(client, &cause);
        } else if (!done) {
            wait_and_read(client, POLLIN | POLLOUT, BFLY_NEVER);
        }
    }
}

static bfly_status wait_for_room(bfly_client *client, const bfly_call *call, bfly_error *error)
{
    while (call->mode != BFLY_CALL_CONTROL && !bfly_has_room(client, call->request_size))
        bfly_client_step(client, BFLY_NEVER);
    return bfly_client_check(client, error);
}

bfly_status bfly_client_send(bfly_client *client, bfly_call *call, bfly_v1_Request *request,
                             const struct iovec *payload, size_t part_count, bfly_error *error)
{
    if (!call)
        return BFLY_FAIL_MEMORY(error);
    struct iovec parts[1 + BFLY_MAX_CHUNKS];
    for (size_t i = 0; i < part_count; i++) {
        parts[1 + i] = payload[i];
        call->request_size += payload[i].iov_len;
    }
    bfly_status status = wait_for_room(client, call, error);
    if (status != BFLY_OK) {
        bfly_call_free(call);
        return status;
    }

    client->sent_at = bfly_now_ms();
    if (client->requests_in_flight++ == 0)
        client->progress_at = client->sent_at;
    client->bytes_in_flight += call->request_size;
    client->replies_owed += call->mode == BFLY_CALL_SUBMITTED;
    request->id = call->id = ++client->last_id;
    TAILQ_INSERT_TAIL(&client->unanswered, call, link);

    parts[0].iov_base = client->outgoing_head;
    parts[0].iov_len = bfly_request_encode(request, call->request_size, client->outgoing_head);
    write_message(client, (bfly_parts){parts, 1 + part_count});
    return BFLY_OK;
}

void bfly_client_await(bfly_client *client, const bfly_call *call)
{
    while (!call->answered)
        bfly_client_step(client, BFLY_NEVER);
}

bfly_status bfly_client_collect(bfly_client *client, bfly_call *call, bfly_error *error)
{
    bfly_client_await(client, call);
    bfly_status status = call->reply.status;
    if (status != BFLY_OK) {
        bfly_error_set(error, status, "%s", call->reply.message);
        bfly_call_free(call);
    }
    return status;
}

bfly_status bfly_client_exchange(bfly_client *client, bfly_v1_Request *request, pb_size_t expected,
                                 const void *payload, size_t size, bfly_call **call,
                                 bfly_error *error)
{
    struct iovec part = {(void *)payload, size};
    bfly_call *asked = bfly_call_create(BFLY_CALL_AWAITED, expected, 0);
    BFLY_TRY(bfly_client_send(client, asked, request, &part, size > 0, error));
    BFLY_TRY(bfly_client_collect(client, asked, error));
    *call = asked;
    return BFLY_OK;
}

bfly_status bfly_client_tell(bfly_client *client, bfly_v1_Request *request, bfly_error *error)
{
    bfly_call *call = bfly_call_create(BFLY_CALL_CONTROL, 0, 0);
    return bfly_client_send(client, call, request, NULL, 0, error);
}
