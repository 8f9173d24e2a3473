/* A client's beginning and end, and the calls that only reach for one of its parts. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <sodium.h>

#include "client/lib/client.h"
#include "client/lib/dial.h"
#include "client/lib/request.h"
#include "client/lib/stream.h"
#include "client/lib/wait.h"

enum {
    DEFAULT_CONNECT_TIMEOUT_MS = 10000,
    DEFAULT_FIRST_PAUSE_MS = 50,
    DEFAULT_LONGEST_PAUSE_MS = 2000,
};

const char *bfly_version(void)
{
    return BFLY_VERSION;
}

/* NULL if neither gives a text. */
static const char *given_or_from(const char *given, const char *variable)
{
    const char *text = given ? given : secure_getenv(variable);
    return text && *text ? text : NULL;
}

static bfly_status read_route(bfly_route *route, const bfly_options *options, bfly_error *error)
{
    BFLY_TRY(bfly_address_parse(options->address, &route->address, error));
    if (!route->address.is_tcp || !options->key_file)
        return BFLY_OK;
    bfly_key keys[BFLY_MAX_KEYS] = {0};
    size_t count = 0;
    bfly_status status = bfly_keys_read(options->key_file, keys, BFLY_COUNT(keys), &count, error);
    route->key = keys[0];
    route->has_key = count > 0;
    sodium_memzero(keys, sizeof keys);
    return status;
}

/* BFLY_NOT_FOUND if nothing listens on either socket. */
static bfly_status discover(bfly_client *client, bfly_error *error)
{
    int64_t deadline = bfly_now_ms() + client->route.timeout_ms;
    bfly_status status = BFLY_NOT_FOUND;
    if (bfly_address_of_user(&client->route.address))
        status = bfly_connection_dial(&client->connection, &client->route.address, deadline, error);
    if (status != BFLY_NOT_FOUND)
        return status;
    client->route.address = (bfly_address){.path = BFLY_SYSTEM_SOCKET};
    return bfly_connection_dial(&client->connection, &client->route.address, deadline, error);
}

static bfly_status open_socket(bfly_client *client, const bfly_options *options, bfly_error *error)
{
    bfly_connection *connection = &client->connection;
    if (options->private_daemon != BFLY_PRIVATE_ALWAYS) {
        if (options->address) {
            BFLY_TRY(read_route(&client->route, options, error));
            return bfly_connection_open(connection, &client->route, error);
        }
        bfly_status status = discover(client, error);
        if (status != BFLY_NOT_FOUND)
            return status;
        if (options->private_daemon == BFLY_PRIVATE_NEVER)
            return BFLY_FAIL(error, BFLY_UNAVAILABLE,
                             "no daemon listens on the user's socket or on " BFLY_SYSTEM_SOCKET
                             "; start bflyd, or give its address");
    }
    connection->server.is_private = true;
    bfly_text_copy(connection->address, sizeof connection->address, "private");
    return bfly_private_start(options->daemon_program, options->state_directory,
                              &connection->transport.descriptor, &client->private_daemon, error);
}

static uint32_t given_or(uint32_t given, uint32_t otherwise)
{
    return given ? given : otherwise;
}

static bfly_status start(bfly_client *client, const bfly_options *given, bfly_error *error)
{
    bfly_options options = {0};
    if (given)
        BFLY_TRY(BFLY_SIZED_COPY(&options, given, state_directory, error));
    options.address = given_or_from(options.address, "BFLY_CONNECT");
    options.key_file = given_or_from(options.key_file, "BFLY_KEY");
    options.daemon_program = given_or_from(options.daemon_program, "BFLYD");
    client->route.timeout_ms = given_or(options.connect_timeout_ms, DEFAULT_CONNECT_TIMEOUT_MS);
    client->connection.timeout_ms = options.timeout_ms;
    client->attempts = given_or(options.attempts, BFLY_DEFAULT_ATTEMPTS);
    client->first_pause_ms = given_or(options.first_pause_ms, DEFAULT_FIRST_PAUSE_MS);
    client->longest_pause_ms = given_or(options.longest_pause_ms, DEFAULT_LONGEST_PAUSE_MS);

    BFLY_TRY(open_socket(client, &options, error));
    if (client->attempts > 1 && !client->connection.server.is_private) {
        client->watcher = epoll_create1(EPOLL_CLOEXEC);
        BFLY_TRY(bfly_connection_watch(&client->connection, client->watcher, error));
    }
    /* Where nothing listens, that is said at once. But a daemon that was there, and is full or
     * has just stopped, is no reason to give up. */
    bfly_retry retry = bfly_retry_begin(client, 0);
    bfly_status status =
        bfly_connection_greet(&client->connection, client->route.timeout_ms, error);
    while (bfly_client_can_reconnect(client) && bfly_retry_again(&retry, status, error))
        status = bfly_reconnect(client, NULL, NULL, error);
    client->connection.server.reconnections = 0;
    return status;
}

bfly_status bfly_connect(const bfly_options *options, bfly_client **client, bfly_error *error)
{
    bfly_client *created = *client = calloc(1, sizeof *created);
    if (!created)
        return BFLY_FAIL_MEMORY(error);
    created->watcher = -1;
    TAILQ_INIT(&created->inbox.ready);
    TAILQ_INIT(&created->inbox.in_parts);
    LIST_INIT(&created->streams);
    LIST_INIT(&created->buffers.list);
    created->buffers.connection = &created->connection;
    bfly_connection_init(&created->connection, &created->inbox);

    bfly_error cause;
    bfly_status status = start(created, options, &cause);
    if (status == BFLY_OK)
        return BFLY_OK;
    bfly_disconnect(created);
    *client = NULL;
    return BFLY_FAIL(error, status, "%s", cause.message);
}

void bfly_disconnect(bfly_client *client)
{
    if (!client)
        return;
    bfly_client_close_former(client, true);
    bfly_connection_close(&client->connection);
    TAILQ_CONCAT(&client->inbox.ready, &client->inbox.in_parts, link);
    for (bfly_call *call = TAILQ_FIRST(&client->inbox.ready), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        bfly_call_free(call);
    }
    bfly_streams_orphan(client);
    bfly_buffers_orphan(&client->buffers);
    bfly_uploads_free(client);
    if (client->watcher >= 0)
        close(client->watcher);
    if (client->private_daemon > 0)
        bfly_private_reap(client->private_daemon);
    sodium_memzero(&client->route.key, sizeof client->route.key);
    free(client);
}

const bfly_server *bfly_server_of(const bfly_client *client)
{
    return &client->connection.server;
}

int bfly_descriptor(const bfly_client *client)
{
    return client->watcher >= 0 ? client->watcher : client->connection.transport.descriptor;
}

bool bfly_has_room(const bfly_client *client, size_t size)
{
    const bfly_connection *each = &client->connection;
    while (bfly_connection_has_room(each, size))
        if ((each = each->next) == &client->connection)
            return true;
    return false;
}

bfly_status bfly_buffer_create(bfly_client *client, size_t size, bfly_buffer **buffer,
                               bfly_error *error)
{
    /* A predecessor closes an idle connection, and the buffer would then be ordinary memory. */
    bfly_connection *present = &client->connection;
    bfly_connection_step(present, 0);
    if (present->handed_over && present->open_streams == 0)
        bfly_reconnect_if_due(client, NULL);
    return bfly_buffers_add(&client->buffers, size, buffer, error);
}
