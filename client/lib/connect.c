/* A client's beginning and end. */
#include <stdlib.h>
#include <unistd.h>

#include <sodium.h>

#include "client/lib/buffer.h"
#include "client/lib/client.h"
#include "client/lib/dial.h"
#include "client/lib/reconnect.h"
#include "client/lib/request.h"
#include "client/lib/retry.h"
#include "client/lib/stream.h"
#include "client/lib/uploads.h"
#include "client/lib/wait.h"

enum {
    DEFAULT_CONNECT_TIMEOUT_MS = 10000,
    DEFAULT_FIRST_PAUSE_MS = 50,
    DEFAULT_LONGEST_PAUSE_MS = 2000,
    /* A ping is due after one such part of the daemon's idle timeout, and the caller may take
     * another to let us send it. */
    KEEPALIVE_PARTS = 3,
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

static bfly_status dial(bfly_client *client, int64_t deadline, bfly_error *error)
{
    bfly_address_format(&client->route.address, client->address);
    return bfly_dial(&client->route.address, deadline, &client->transport.descriptor, error);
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

static bfly_status follow_route(bfly_client *client, bfly_error *error)
{
    int64_t deadline = bfly_now_ms() + client->route.timeout_ms;
    bfly_status status = dial(client, deadline, error);
    if (status == BFLY_NOT_FOUND)
        status = error->status = BFLY_UNAVAILABLE;
    if (status != BFLY_OK || !client->route.has_key)
        return status;
    status = bfly_transport_secure(&client->transport, &client->route.key, deadline, error);
    if (status != BFLY_OK)
        bfly_error_set(error, status, "%s: %s", client->address, error->message);
    return status;
}

/* BFLY_NOT_FOUND if nothing listens on either socket. */
static bfly_status discover(bfly_client *client, bfly_error *error)
{
    int64_t deadline = bfly_now_ms() + client->route.timeout_ms;
    bfly_status status = BFLY_NOT_FOUND;
    if (bfly_address_of_user(&client->route.address))
        status = dial(client, deadline, error);
    if (status != BFLY_NOT_FOUND)
        return status;
    client->route.address = (bfly_address){.path = BFLY_SYSTEM_SOCKET};
    return dial(client, deadline, error);
}

static bfly_status open_socket(bfly_client *client, const bfly_options *options, bfly_error *error)
{
    if (options->private_daemon != BFLY_PRIVATE_ALWAYS) {
        if (options->address) {
            BFLY_TRY(read_route(&client->route, options, error));
            return follow_route(client, error);
        }
        bfly_status status = discover(client, error);
        if (status != BFLY_NOT_FOUND)
            return status;
        if (options->private_daemon == BFLY_PRIVATE_NEVER)
            return BFLY_FAIL(error, BFLY_UNAVAILABLE,
                             "no daemon listens on the user's socket or on " BFLY_SYSTEM_SOCKET
                             "; start bflyd, or give its address");
    }
    client->server.is_private = true;
    bfly_text_copy(client->address, sizeof client->address, "private");
    return bfly_private_start(options->daemon_program, options->state_directory,
                              &client->transport.descriptor, &client->private_daemon, error);
}

void bfly_client_welcome(bfly_client *client, const bfly_v1_Welcome *welcome)
{
    client->welcome = *welcome;
    bfly_text_clean(client->welcome.version);
    bfly_text_clean(client->welcome.state_directory);
    client->server.address = client->address;
    client->server.version = client->welcome.version;
    client->server.state_directory = client->welcome.state_directory;
    client->server.max_payload = welcome->max_payload;
    client->server.admin = welcome->admin;
    client->server.keepalive_ms =
        welcome->idle_timeout_ms ? BFLY_MAX(1, welcome->idle_timeout_ms / KEEPALIVE_PARTS) : 0;
}

static bfly_status greet(bfly_client *client, uint32_t later_timeout_ms, bfly_error *error)
{
    bfly_v1_Request hello = {.which_body = bfly_v1_Request_hello_tag};
    bfly_call *call = NULL;
    client->timeout_ms = client->route.timeout_ms;
    bfly_status status =
        bfly_client_exchange(client, &hello, bfly_v1_Reply_welcome_tag, NULL, 0, &call, error);
    client->timeout_ms = later_timeout_ms;
    if (status != BFLY_OK)
        return BFLY_FAIL(error, status, "%s: %s",
                         client->server.is_private ? "the private daemon did not start"
                                                   : client->address,
                         error->message);
    bfly_client_welcome(client, &call->header->body.welcome);
    bfly_call_free(call);
    return BFLY_OK;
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
    client->retries = (bfly_retry_policy){
        .attempts = given_or(options.attempts, BFLY_DEFAULT_ATTEMPTS),
        .first_pause_ms = given_or(options.first_pause_ms, DEFAULT_FIRST_PAUSE_MS),
        .longest_pause_ms = given_or(options.longest_pause_ms, DEFAULT_LONGEST_PAUSE_MS),
    };

    BFLY_TRY(open_socket(client, &options, error));
    if (client->retries.attempts > 1 && !client->server.is_private)
        BFLY_TRY(bfly_reconnect_enable(client, error));
    /* Where nothing listens, that is said at once. But a daemon that was there, and is full or
     * has just stopped, is no reason to give up. */
    bfly_retry retry = bfly_retry_begin(client, 0);
    bfly_status status = greet(client, options.timeout_ms, error);
    while (client->watcher >= 0 && bfly_retry_again(&retry, status, error))
        status = bfly_reconnect(client, error);
    client->server.reconnections = 0;
    return status;
}

static bfly_status create(bfly_client **client, bfly_error *error)
{
    bfly_client *created = *client = calloc(1, sizeof *created);
    if (!created)
        return BFLY_FAIL_MEMORY(error);
    created->transport.descriptor = created->watcher = -1;
    TAILQ_INIT(&created->unanswered);
    TAILQ_INIT(&created->ready);
    LIST_INIT(&created->streams);
    LIST_INIT(&created->buffers);
    return BFLY_OK;
}

bfly_status bfly_client_duplicate(const bfly_client *client, bfly_client **fresh, bfly_error *error)
{
    BFLY_TRY(create(fresh, error));
    (*fresh)->route = client->route;
    BFLY_TRY(follow_route(*fresh, error));
    return greet(*fresh, client->timeout_ms, error);
}

bfly_status bfly_connect(const bfly_options *options, bfly_client **client, bfly_error *error)
{
    BFLY_TRY(create(client, error));
    bfly_error cause;
    bfly_status status = start(*client, options, &cause);
    if (status == BFLY_OK)
        return BFLY_OK;
    bfly_disconnect(*client);
    *client = NULL;
    return BFLY_FAIL(error, status, "%s", cause.message);
}

void bfly_disconnect(bfly_client *client)
{
    if (!client)
        return;
    bfly_client_break(client, &(bfly_error){BFLY_CANCELLED, "the client was disconnected"});
    for (bfly_call *call = TAILQ_FIRST(&client->ready), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        bfly_call_free(call);
    }
    bfly_streams_orphan(client);
    bfly_buffers_orphan(client);
    bfly_uploads_free(client);
    if (client->watcher >= 0)
        close(client->watcher);
    if (client->transport.descriptor >= 0)
        close(client->transport.descriptor);
    if (client->private_daemon > 0)
        bfly_private_reap(client->private_daemon);
    sodium_memzero(&client->transport.channel, sizeof client->transport.channel);
    sodium_memzero(&client->route.key, sizeof client->route.key);
    free(client->incoming.payload);
    free(client);
}

const bfly_server *bfly_server_of(const bfly_client *client)
{
    return &client->server;
}

int bfly_descriptor(const bfly_client *client)
{
    return client->watcher >= 0 ? client->watcher : client->transport.descriptor;
}
