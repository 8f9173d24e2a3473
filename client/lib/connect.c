/* A client's beginning and end. */
#include <stdlib.h>
#include <unistd.h>

#include <sodium.h>

#include "client/lib/buffer.h"
#include "client/lib/client.h"
#include "client/lib/dial.h"
#include "client/lib/request.h"
#include "client/lib/stream.h"
#include "client/lib/wait.h"

enum {
    DEFAULT_CONNECT_TIMEOUT_MS = 10000,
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

static bfly_status dial(bfly_client *client, const bfly_address *address, int64_t deadline,
                        bfly_error *error)
{
    bfly_address_format(address, client->address);
    return bfly_dial(address, deadline, &client->transport.descriptor, error);
}

static bfly_status open_address(bfly_client *client, const bfly_options *options, int64_t deadline,
                                bfly_error *error)
{
    bfly_address address;
    BFLY_TRY(bfly_address_parse(options->address, &address, error));
    bfly_key keys[BFLY_MAX_KEYS];
    size_t key_count = 0;
    bfly_status status = BFLY_OK;
    if (address.is_tcp && options->key_file)
        status = bfly_keys_read(options->key_file, keys, BFLY_COUNT(keys), &key_count, error);
    if (status == BFLY_OK) {
        status = dial(client, &address, deadline, error);
        if (status == BFLY_NOT_FOUND)
            status = error->status = BFLY_UNAVAILABLE;
    }
    if (status == BFLY_OK && key_count > 0) {
        status = bfly_transport_secure(&client->transport, &keys[0], deadline, error);
        if (status != BFLY_OK)
            bfly_error_set(error, status, "%s: %s", client->address, error->message);
    }
    sodium_memzero(keys, sizeof keys);
    return status;
}

/* BFLY_NOT_FOUND if nothing listens on either socket. */
static bfly_status discover(bfly_client *client, int64_t deadline, bfly_error *error)
{
    bfly_address address;
    bfly_status status = BFLY_NOT_FOUND;
    if (bfly_address_of_user(&address))
        status = dial(client, &address, deadline, error);
    if (status == BFLY_NOT_FOUND)
        status = dial(client, &(bfly_address){.path = BFLY_SYSTEM_SOCKET}, deadline, error);
    return status;
}

static bfly_status open_socket(bfly_client *client, const bfly_options *options, bfly_error *error)
{
    int64_t deadline = bfly_now_ms() + options->connect_timeout_ms;
    if (options->private_daemon != BFLY_PRIVATE_ALWAYS) {
        if (options->address)
            return open_address(client, options, deadline, error);
        bfly_status status = discover(client, deadline, error);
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

static bfly_status greet(bfly_client *client, bfly_error *error)
{
    bfly_v1_Request hello = {.which_body = bfly_v1_Request_hello_tag};
    bfly_call *call = NULL;
    bfly_status status =
        bfly_client_ask(client, &hello, bfly_v1_Reply_welcome_tag, NULL, 0, &call, error);
    if (status != BFLY_OK)
        return BFLY_FAIL(error, status, "%s: %s",
                         client->server.is_private ? "the private daemon did not start"
                                                   : client->address,
                         error->message);
    bfly_v1_Welcome *welcome = &client->welcome;
    *welcome = call->header->body.welcome;
    bfly_call_free(call);

    bfly_text_clean(welcome->version);
    bfly_text_clean(welcome->state_directory);
    client->server.address = client->address;
    client->server.version = welcome->version;
    client->server.state_directory = welcome->state_directory;
    client->server.max_payload = welcome->max_payload;
    client->server.admin = welcome->admin;
    if (welcome->idle_timeout_ms)
        client->server.keepalive_ms = BFLY_MAX(1, welcome->idle_timeout_ms / KEEPALIVE_PARTS);
    return BFLY_OK;
}

static bfly_status start(bfly_client *client, const bfly_options *given, bfly_error *error)
{
    bfly_options options = {0};
    if (given)
        BFLY_TRY(bfly_sized_copy(&options, sizeof options, given, error));
    options.address = given_or_from(options.address, "BFLY_CONNECT");
    options.key_file = given_or_from(options.key_file, "BFLY_KEY");
    options.daemon_program = given_or_from(options.daemon_program, "BFLYD");
    if (options.connect_timeout_ms == 0)
        options.connect_timeout_ms = DEFAULT_CONNECT_TIMEOUT_MS;

    BFLY_TRY(open_socket(client, &options, error));
    client->timeout_ms = options.connect_timeout_ms;
    BFLY_TRY(greet(client, error));
    client->timeout_ms = options.timeout_ms;
    return BFLY_OK;
}

bfly_status bfly_connect(const bfly_options *options, bfly_client **client, bfly_error *error)
{
    *client = NULL;
    bfly_client *created = calloc(1, sizeof *created);
    if (!created)
        return BFLY_FAIL_MEMORY(error);
    created->transport.descriptor = -1;
    TAILQ_INIT(&created->unanswered);
    TAILQ_INIT(&created->ready);
    LIST_INIT(&created->streams);
    LIST_INIT(&created->buffers);

    bfly_error cause;
    bfly_status status = start(created, options, &cause);
    if (status != BFLY_OK) {
        bfly_disconnect(created);
        return BFLY_FAIL(error, status, "%s", cause.message);
    }
    *client = created;
    return BFLY_OK;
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
    if (client->transport.descriptor >= 0)
        close(client->transport.descriptor);
    if (client->private_daemon > 0)
        bfly_private_reap(client->private_daemon);
    sodium_memzero(&client->transport.channel, sizeof client->transport.channel);
    free(client->incoming.payload);
    free(client);
}

const bfly_server *bfly_server_of(const bfly_client *client)
{
    return &client->server;
}

int bfly_descriptor(const bfly_client *client)
{
    return client->transport.descriptor;
}
