/* Every wait here also reads, so a daemon that will not read until it has written cannot deadlock
 * with us. Any fault ends the connection, through end(). */
#include "client/lib/connection.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sodium.h>

#include "client/lib/dial.h"
#include "client/lib/wait.h"

enum {
    /* A ping is due after one such part of the daemon's idle timeout, and the caller may take
     * another to let us send it. */
    KEEPALIVE_PARTS = 3,
};

bfly_status bfly_connection_check(const bfly_connection *connection, bfly_error *error)
{
    if (error && connection->failure.status != BFLY_OK)
        *error = connection->failure;
    return connection->failure.status;
}

bool bfly_connection_has_room(const bfly_connection *connection, size_t size)
{
    const bfly_v1_Welcome *limits = &connection->welcome;
    size_t count = connection->requests_in_flight, bytes = connection->bytes_in_flight + size;
    return count == 0 ||
           (bytes <= limits->max_bytes_in_flight && count < limits->max_requests_in_flight);
}

static void settle(bfly_connection *connection, bfly_call *call)
{
    TAILQ_REMOVE(&connection->unanswered, call, link);
    connection->requests_in_flight--;
    connection->bytes_in_flight -= call->request_size;
    call->answered = true;
    if (call->mode == BFLY_CALL_SUBMITTED)
        TAILQ_INSERT_TAIL(&connection->inbox->ready, call, link);
    else if (call->mode == BFLY_CALL_CONTROL)
        bfly_call_free(call);
}

/* Answers every unanswered call with `cause`. */
static void end(bfly_connection *connection, const bfly_error *cause)
{
    if (connection->failure.status != BFLY_OK)
        return;
    connection->failure = *cause;
    /* The descriptor stays open, as the caller's event loop may be watching it. */
    shutdown(connection->transport.descriptor, SHUT_RDWR);
    if (connection->watcher >= 0)
        epoll_ctl(connection->watcher, EPOLL_CTL_DEL, connection->transport.descriptor, NULL);
    for (bfly_call *call = TAILQ_FIRST(&connection->unanswered), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        bfly_call_fail(call, cause);
        settle(connection, call);
    }
}

static void take_going_away(bfly_connection *connection, const bfly_v1_GoingAway *notice)
{
    connection->handed_over |= notice->handed_over;
    connection->stopping |= !notice->handed_over;
    /* A handover asks nothing of the program, unless its client cannot reconnect. */
    if (notice->handed_over && connection->watcher >= 0)
        return;
    bfly_connection *each = connection;
    do {
        each->server.going_away = true;
        each->server.drain_ms = notice->drain_ms;
    } while ((each = each->next) != connection);
}

static bfly_status take_notice(bfly_connection *connection, const bfly_v1_Reply *header,
                               bfly_error *error)
{
    if (header->which_body == bfly_v1_Reply_going_away_tag) {
        take_going_away(connection, &header->body.going_away);
    } else if (header->status != bfly_v1_STATUS_OK) {
        return BFLY_FAIL(error, (bfly_status)header->status, "the daemon ended the connection: %s",
                         header->message);
    }
    return BFLY_OK;
}

static bfly_call *find_call(const bfly_connection *connection, uint64_t id)
{
    bfly_call *call = TAILQ_FIRST(&connection->unanswered);
    while (call && call->id != id)
        call = TAILQ_NEXT(call, link);
    return call;
}

static bfly_status take_message(bfly_connection *connection, bfly_incoming *incoming,
                                bfly_error *error)
{
    bfly_v1_Reply *header = malloc(sizeof *header);
    if (!header)
        return BFLY_FAIL_MEMORY(error);
    bfly_status status = bfly_reply_decode(incoming->head + BFLY_PREFIX_SIZE,
                                           incoming->prefix.header_size, header, error);
    bfly_call *call = status == BFLY_OK ? find_call(connection, header->id) : NULL;
    if (call) {
        status =
            bfly_call_answer(call, header, incoming->payload, incoming->prefix.payload_size, error);
        if (status == BFLY_OK)
            settle(connection, call);
    } else {
        if (status == BFLY_OK && header->id == 0)
            status = take_notice(connection, header, error);
        else if (status == BFLY_OK)
            status = BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon answered a request never made");
        free(incoming->payload);
        free(header);
    }
    incoming->payload = NULL;
    return status;
}

static bfly_status take_prefix(const bfly_connection *connection, bfly_incoming *incoming,
                               bfly_error *error)
{
    BFLY_TRY(bfly_prefix_decode(incoming->head, &incoming->prefix, error));
    uint64_t size = incoming->prefix.payload_size;
    if (size > BFLY_MAX(connection->welcome.max_payload, (uint64_t)BFLY_MAX_CHECKPOINT) ||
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
static bfly_status read_stage(bfly_connection *connection, uint8_t *target, size_t size,
                              bool *whole, bfly_error *error)
{
    size_t *held = &connection->incoming.held;
    for (size_t count = 1; *held < size && count > 0; *held += count)
        BFLY_TRY(bfly_transport_read(&connection->transport, target + *held, size - *held, &count,
                                     error));
    *whole = *held == size;
    if (*whole)
        *held = 0;
    return BFLY_OK;
}

static bfly_status read_messages(bfly_connection *connection, bfly_error *error)
{
    bfly_incoming *incoming = &connection->incoming;
    connection->transport.drained = false;
    for (bool whole = false;; incoming->stage = BFLY_READING_PREFIX) {
        if (incoming->stage == BFLY_READING_PREFIX) {
            BFLY_TRY(read_stage(connection, incoming->head, BFLY_PREFIX_SIZE, &whole, error));
            if (!whole)
                return BFLY_OK;
            BFLY_TRY(take_prefix(connection, incoming, error));
            incoming->stage = BFLY_READING_HEADER;
        }
        if (incoming->stage == BFLY_READING_HEADER) {
            BFLY_TRY(read_stage(connection, incoming->head + BFLY_PREFIX_SIZE,
                                incoming->prefix.header_size, &whole, error));
            if (!whole)
                return BFLY_OK;
            incoming->stage = BFLY_READING_PAYLOAD;
        }
        BFLY_TRY(read_stage(connection, incoming->payload, incoming->prefix.payload_size, &whole,
                            error));
        if (!whole)
            return BFLY_OK;
        BFLY_TRY(take_message(connection, incoming, error));
    }
}

static void read_or_end(bfly_connection *connection)
{
    bfly_error cause;
    if (read_messages(connection, &cause) != BFLY_OK)
        end(connection, &cause);
}

/* When a daemon that owes a reply will have been silent for too long. */
static int64_t end_of_patience(const bfly_connection *connection)
{
    bool timed = connection->timeout_ms && connection->requests_in_flight > 0;
    return timed ? connection->progress_at + connection->timeout_ms : BFLY_NEVER;
}

static void wait_on_one(bfly_connection *connection, int events, int64_t deadline)
{
    if (connection->failure.status != BFLY_OK)
        return;
    int64_t patience = end_of_patience(connection);
    int occurred =
        bfly_wait_for(connection->transport.descriptor, events, BFLY_MIN(deadline, patience));
    if (occurred) {
        connection->progress_at = bfly_now_ms();
        if (occurred != POLLOUT)
            read_or_end(connection);
    } else if (bfly_now_ms() >= patience) {
        bfly_error cause;
        bfly_error_set(&cause, BFLY_UNAVAILABLE, "the daemon has not answered for %" PRIu32 " ms",
                       connection->timeout_ms);
        connection->timed_out = true;
        end(connection, &cause);
    }
}

static void wait_and_read(bfly_connection *connection, int events, int64_t deadline)
{
    if (connection->next != connection) {
        deadline = BFLY_MIN(deadline, end_of_patience(connection));
        for (bfly_connection *each = connection->next; each != connection; each = each->next)
            deadline = BFLY_MIN(deadline, end_of_patience(each));
        int descriptor =
            connection->failure.status == BFLY_OK ? connection->transport.descriptor : -1;
        bfly_wait_for_either(descriptor, events, connection->watcher, deadline);
        deadline = 0;
        for (bfly_connection *each = connection->next; each != connection; each = each->next)
            wait_on_one(each, POLLIN, deadline);
    }
    wait_on_one(connection, events, deadline);
}

int64_t bfly_connection_keep_alive(bfly_connection *connection)
{
    if (connection->server.keepalive_ms == 0 || connection->failure.status != BFLY_OK)
        return BFLY_NEVER;
    int64_t now = bfly_now_ms();
    if (now < connection->sent_at + connection->server.keepalive_ms)
        return connection->sent_at + connection->server.keepalive_ms;
    /* A ping that cannot be sent is left for the next time. */
    bfly_connection_tell(connection, &(bfly_v1_Request){.which_body = bfly_v1_Request_ping_tag},
                         NULL);
    return now + connection->server.keepalive_ms;
}

void bfly_connection_step(bfly_connection *connection, int64_t deadline)
{
    for (bfly_connection *each = connection->next; each != connection; each = each->next) {
        int64_t sent_at = each->sent_at, next_ping = bfly_connection_keep_alive(each);
        /* Sending a ping may have read what the caller waits for. */
        deadline = each->sent_at == sent_at ? BFLY_MIN(deadline, next_ping) : 0;
    }
    wait_and_read(connection, POLLIN, deadline);
}

static void write_message(bfly_connection *connection, bfly_parts parts)
{
    for (bool done = false; !done && connection->failure.status == BFLY_OK;) {
        bfly_error cause;
        if (bfly_transport_write(&connection->transport, &parts, &done, &cause) != BFLY_OK) {
            read_or_end(connection); /* The daemon may have said why it left. */
            end(connection, &cause);
        } else if (!done) {
            wait_and_read(connection, POLLIN | POLLOUT, BFLY_NEVER);
        }
    }
}

static bfly_status wait_for_room(bfly_connection *connection, const bfly_call *call,
                                 bfly_error *error)
{
    while (call->mode != BFLY_CALL_CONTROL &&
           !bfly_connection_has_room(connection, call->request_size))
        bfly_connection_step(connection, BFLY_NEVER);
    return bfly_connection_check(connection, error);
}

bfly_status bfly_connection_send(bfly_connection *connection, bfly_call *call,
                                 bfly_v1_Request *request, const struct iovec *payload,
                                 size_t part_count, bfly_error *error)
{
    if (!call)
        return BFLY_FAIL_MEMORY(error);
    struct iovec parts[1 + BFLY_MAX_CHUNKS];
    for (size_t i = 0; i < part_count; i++) {
        parts[1 + i] = payload[i];
        call->request_size += payload[i].iov_len;
    }
    bfly_status status = wait_for_room(connection, call, error);
    if (status != BFLY_OK && call->mode == BFLY_CALL_PART) {
        bfly_call_fail(call, &connection->failure);
        call->answered = true;
        return BFLY_OK;
    }
    if (status != BFLY_OK) {
        bfly_call_free(call);
        return status;
    }

    connection->sent_at = bfly_now_ms();
    if (connection->requests_in_flight++ == 0)
        connection->progress_at = connection->sent_at;
    connection->bytes_in_flight += call->request_size;
    connection->inbox->owed += call->mode == BFLY_CALL_SUBMITTED;
    request->id = call->id = ++connection->last_id;
    TAILQ_INSERT_TAIL(&connection->unanswered, call, link);

    parts[0].iov_base = connection->outgoing_head;
    parts[0].iov_len = bfly_request_encode(request, call->request_size, connection->outgoing_head);
    write_message(connection, (bfly_parts){parts, 1 + part_count});
    return BFLY_OK;
}

void bfly_connection_await(bfly_connection *connection, const bfly_call *call)
{
    while (!call->answered)
        bfly_connection_step(connection, BFLY_NEVER);
}

bfly_status bfly_connection_collect(bfly_connection *connection, bfly_call *call, bfly_error *error)
{
    bfly_connection_await(connection, call);
    bfly_status status = call->reply.status;
    connection->refused = call->header && call->header->status != bfly_v1_STATUS_OK;
    if (status != BFLY_OK) {
        bfly_error_set(error, status, "%s", call->reply.message);
        bfly_call_free(call);
    }
    return status;
}

/* For a request that may take longer than `timeout_ms`: pongs show that the daemon is alive. */
static void await_with_pings(bfly_connection *connection, const bfly_call *call)
{
    while (!call->answered) {
        bfly_connection_step(connection, bfly_now_ms() + connection->timeout_ms / 2 + 1);
        bool silent = bfly_now_ms() - connection->progress_at >= connection->timeout_ms / 2;
        if (!call->answered && silent)
            bfly_connection_tell(connection,
                                 &(bfly_v1_Request){.which_body = bfly_v1_Request_ping_tag}, NULL);
    }
}

bfly_status bfly_connection_exchange(bfly_connection *connection, bfly_v1_Request *request,
                                     pb_size_t expected, const void *payload, size_t size,
                                     bfly_call **call, bfly_error *error)
{
    struct iovec part = {(void *)payload, size};
    bfly_call *asked = bfly_call_create(BFLY_CALL_AWAITED, expected, 0);
    BFLY_TRY(bfly_connection_send(connection, asked, request, &part, size > 0, error));
    if (request->which_body == bfly_v1_Request_upgrade_tag && connection->timeout_ms)
        await_with_pings(connection, asked);
    BFLY_TRY(bfly_connection_collect(connection, asked, error));
    if (call)
        *call = asked;
    else
        bfly_call_free(asked);
    return BFLY_OK;
}

bfly_status bfly_connection_tell(bfly_connection *connection, bfly_v1_Request *request,
                                 bfly_error *error)
{
    bfly_call *call = bfly_call_create(BFLY_CALL_CONTROL, 0, 0);
    return bfly_connection_send(connection, call, request, NULL, 0, error);
}

void bfly_connection_init(bfly_connection *connection, bfly_inbox *inbox)
{
    connection->transport.descriptor = connection->watcher = -1;
    connection->inbox = inbox;
    connection->next = connection;
    connection->number = 1;
    TAILQ_INIT(&connection->unanswered);
}

bfly_status bfly_connection_dial(bfly_connection *connection, const bfly_address *address,
                                 int64_t deadline, bfly_error *error)
{
    bfly_address_format(address, connection->address);
    return bfly_dial(address, deadline, &connection->transport.descriptor, error);
}

bfly_status bfly_connection_open(bfly_connection *connection, const bfly_route *route,
                                 bfly_error *error)
{
    int64_t deadline = bfly_now_ms() + route->timeout_ms;
    bfly_status status = bfly_connection_dial(connection, &route->address, deadline, error);
    if (status == BFLY_NOT_FOUND)
        status = error->status = BFLY_UNAVAILABLE;
    if (status != BFLY_OK || !route->has_key)
        return status;
    status = bfly_transport_secure(&connection->transport, &route->key, deadline, error);
    if (status != BFLY_OK)
        bfly_error_set(error, status, "%s: %s", connection->address, error->message);
    return status;
}

static void describe_server(bfly_connection *connection)
{
    bfly_v1_Welcome *welcome = &connection->welcome;
    bfly_server *server = &connection->server;
    bfly_text_clean(welcome->version);
    bfly_text_clean(welcome->state_directory);
    bfly_text_clean(welcome->tenant);
    server->tenant = welcome->tenant;
    server->address = connection->address;
    server->version = welcome->version;
    server->state_directory = welcome->state_directory;
    server->max_payload = welcome->max_payload;
    server->admin = welcome->admin;
    server->keepalive_ms =
        welcome->idle_timeout_ms ? BFLY_MAX(1, welcome->idle_timeout_ms / KEEPALIVE_PARTS) : 0;
}

bfly_status bfly_connection_greet(bfly_connection *connection, uint32_t timeout_ms,
                                  bfly_error *error)
{
    bfly_v1_Request hello = {.which_body = bfly_v1_Request_hello_tag};
    bfly_call *call = NULL;
    uint32_t later_timeout_ms = connection->timeout_ms;
    connection->timeout_ms = timeout_ms;
    bfly_status status = bfly_connection_exchange(connection, &hello, bfly_v1_Reply_welcome_tag,
                                                  NULL, 0, &call, error);
    connection->timeout_ms = later_timeout_ms;
    if (status != BFLY_OK)
        return BFLY_FAIL(error, status, "%s: %s",
                         connection->server.is_private ? "the private daemon did not start"
                                                       : connection->address,
                         error->message);
    connection->welcome = call->header->body.welcome;
    describe_server(connection);
    bfly_call_free(call);
    return BFLY_OK;
}

bfly_status bfly_connection_watch(bfly_connection *connection, int watcher, bfly_error *error)
{
    struct epoll_event event = {.events = EPOLLIN};
    if (watcher < 0 ||
        epoll_ctl(watcher, EPOLL_CTL_ADD, connection->transport.descriptor, &event) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot watch the connection");
    connection->watcher = watcher;
    return BFLY_OK;
}

void bfly_connection_move(bfly_connection *to, bfly_connection *from)
{
    *to = *from;
    TAILQ_INIT(&to->unanswered);
    TAILQ_CONCAT(&to->unanswered, &from->unanswered, link);
    describe_server(to);
    sodium_memzero(&from->transport.channel, sizeof from->transport.channel);
}

void bfly_connection_close(bfly_connection *connection)
{
    end(connection, &(bfly_error){BFLY_CANCELLED, "the client was disconnected"});
    if (connection->transport.descriptor >= 0)
        close(connection->transport.descriptor);
    sodium_memzero(&connection->transport.channel, sizeof connection->transport.channel);
    free(connection->incoming.payload);
}
