#include "client/lib/client.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "client/lib/wait.h"

/* Like the daemon, a client keeps the models that were named most recently. */
struct bfly_upload {
    char name[BFLY_UPLOAD_NAME_SIZE];
    size_t size;
    uint8_t checkpoint[];
};

static struct bfly_upload *take_out(bfly_client *client, size_t index)
{
    struct bfly_upload *taken = client->uploads[index];
    for (client->upload_count--; index < client->upload_count; index++)
        client->uploads[index] = client->uploads[index + 1];
    return taken;
}

/* A name may be the start of a hash. */
bool bfly_uploads_touch(bfly_client *client, const char *model)
{
    for (size_t i = 0; model[0] == '@' && i < client->upload_count; i++) {
        if (strncmp(client->uploads[i]->name, model, strlen(model)) == 0) {
            struct bfly_upload *named = take_out(client, i);
            client->uploads[client->upload_count++] = named;
            return true;
        }
    }
    return false;
}

bfly_status bfly_uploads_keep(bfly_client *client, const char *model, const void *checkpoint,
                              size_t size, bfly_error *error)
{
    if (!bfly_client_can_reconnect(client) || bfly_uploads_touch(client, model))
        return BFLY_OK;
    struct bfly_upload *copy = malloc(sizeof *copy + size);
    if (!copy)
        return BFLY_FAIL_MEMORY(error);
    bfly_text_copy(copy->name, sizeof copy->name, model);
    copy->size = size;
    memcpy(copy->checkpoint, checkpoint, size);
    if (client->upload_count == BFLY_COUNT(client->uploads))
        free(take_out(client, 0));
    client->uploads[client->upload_count++] = copy;
    return BFLY_OK;
}

/* One that the daemon refuses for good is left out, so that only the requests that name it fail. */
static bfly_status lend_uploads(const bfly_client *client, bfly_connection *connection,
                                bfly_error *error)
{
    for (size_t i = 0; i < client->upload_count; i++) {
        const struct bfly_upload *upload = client->uploads[i];
        bfly_v1_Request request = {.which_body = bfly_v1_Request_upload_model_tag};
        bfly_status status =
            bfly_connection_exchange(connection, &request, bfly_v1_Reply_model_tag,
                                     upload->checkpoint, upload->size, NULL, error);
        if (status == BFLY_OVERLOADED || status == BFLY_UNAVAILABLE)
            return status;
    }
    return BFLY_OK;
}

void bfly_uploads_free(bfly_client *client)
{
    while (client->upload_count > 0)
        free(client->uploads[--client->upload_count]);
}

bool bfly_reconnect_is_due(const bfly_client *client)
{
    const bfly_connection *connection = &client->connection;
    return bfly_client_can_reconnect(client) &&
           (connection->failure.status != BFLY_OK ||
            (connection->server.going_away && client->open_streams == 0));
}

bfly_status bfly_reconnect_if_due(bfly_client *client, bfly_error *error)
{
    /* A connection may have ended while it was idle, and nothing should be sent into that. */
    if (bfly_client_can_reconnect(client) && client->connection.requests_in_flight == 0)
        bfly_connection_step(&client->connection, 0);
    return bfly_reconnect_is_due(client) ? bfly_reconnect(client, error) : BFLY_OK;
}

static bfly_status prepare(bfly_client *client, bfly_connection *fresh, bfly_error *error)
{
    bfly_connection_init(fresh, &client->inbox);
    fresh->timeout_ms = client->connection.timeout_ms;
    fresh->server.reconnections = client->connection.server.reconnections + 1;
    BFLY_TRY(bfly_connection_open(fresh, &client->route, error));
    BFLY_TRY(bfly_connection_greet(fresh, client->route.timeout_ms, error));
    BFLY_TRY(lend_uploads(client, fresh, error));
    BFLY_TRY(bfly_connection_check(fresh, error));
    return bfly_connection_watch(fresh, client->watcher, error);
}

bfly_status bfly_reconnect(bfly_client *client, bfly_error *error)
{
    bfly_connection *connection = &client->connection;
    while (connection->requests_in_flight > 0)
        bfly_connection_step(connection, BFLY_NEVER);
    connection->timed_out = false; /* That forbids repeating only the call that it ended. */

    bfly_connection *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return BFLY_FAIL_MEMORY(error);
    bfly_error cause;
    bfly_status status = prepare(client, fresh, &cause);
    if (status == BFLY_OK) {
        bfly_connection_close(connection);
        bfly_connection_move(connection, fresh);
        client->open_streams = 0;
        bfly_buffers_share(&client->buffers);
    } else {
        bfly_connection_close(fresh);
    }
    free(fresh);

    /* A daemon refuses a key by hanging up, and so does a proxy that has no daemon to offer. This
     * key has worked, so that too is worth another attempt. */
    if (status == BFLY_DENIED && client->route.has_key)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE,
                         "%s ended the handshake: no daemon is there, or it now refuses the key",
                         connection->address);
    return status == BFLY_OK ? BFLY_OK : BFLY_FAIL(error, status, "%s", cause.message);
}

int bfly_retry_pause_ms(const bfly_client *client, uint32_t failures)
{
    if (failures >= client->attempts)
        return -1;
    uint64_t pause = (uint64_t)client->first_pause_ms << BFLY_MIN(BFLY_MAX(failures, 1) - 1, 31);
    pause = BFLY_MIN(pause, BFLY_MIN(client->longest_pause_ms, (uint64_t)INT32_MAX));
    /* Clients that lost one daemon together must not all come back together. */
    uint32_t noise = 0;
    if (getrandom(&noise, sizeof noise, GRND_NONBLOCK) < 0)
        noise = (uint32_t)bfly_now_ms();
    return (int)(pause - noise % (pause / 2 + 1));
}

bfly_retry bfly_retry_begin(bfly_client *client, uint32_t deadline_ms)
{
    return (bfly_retry){client, 0, deadline_ms ? bfly_now_ms() + deadline_ms : BFLY_NEVER};
}

uint32_t bfly_retry_deadline_ms(const bfly_retry *retry)
{
    if (retry->deadline == BFLY_NEVER)
        return 0;
    int64_t left = retry->deadline - bfly_now_ms();
    return (uint32_t)BFLY_MAX(1, left);
}

bool bfly_retry_pause(bfly_retry *retry, bfly_error *error)
{
    bfly_client *client = retry->client;
    int pause = bfly_retry_pause_ms(client, ++retry->failures);
    int64_t until = bfly_now_ms() + pause;
    if (pause < 0 || until >= retry->deadline) {
        if (error && retry->failures > 1)
            bfly_error_set(error, error->status, "%s (after %" PRIu32 " attempts)", error->message,
                           retry->failures);
        return false;
    }
    while (client->connection.failure.status == BFLY_OK && bfly_now_ms() < until)
        bfly_connection_step(&client->connection, until);
    bfly_wait_for(-1, 0, until);
    return true;
}

bool bfly_retry_again(bfly_retry *retry, bfly_status status, bfly_error *error)
{
    const bfly_client *client = retry->client;
    /* A daemon that ends a connection for being idle or slow says BFLY_DEADLINE. */
    bool connection_failed =
        status == BFLY_UNAVAILABLE ||
        (status == BFLY_DEADLINE && client->connection.failure.status == BFLY_DEADLINE);
    bool may_help =
        status == BFLY_OVERLOADED ||
        (connection_failed && !client->connection.timed_out && bfly_reconnect_is_due(client));
    return may_help && bfly_retry_pause(retry, error);
}

typedef enum repetition {
    ONCE,     /* It changes something. It may be the first on a new connection. */
    REPEATED, /* Doing it twice does no harm. */
    BOUND,    /* It means something only on the present connection. */
} repetition;

static repetition repetition_of(const bfly_v1_Request *request)
{
    switch (request->which_body) {
    case bfly_v1_Request_ping_tag:
    case bfly_v1_Request_open_stream_tag:
    case bfly_v1_Request_describe_tag:
    case bfly_v1_Request_status_tag:
    case bfly_v1_Request_catalog_tag:
    case bfly_v1_Request_list_clients_tag:
    case bfly_v1_Request_upload_model_tag:
    case bfly_v1_Request_list_models_tag:
    case bfly_v1_Request_show_model_tag:
    case bfly_v1_Request_export_model_tag:
    case bfly_v1_Request_list_jobs_tag:
    case bfly_v1_Request_show_job_tag:
    case bfly_v1_Request_watch_job_tag:
    case bfly_v1_Request_fetch_job_file_tag:
        return REPEATED;
    case bfly_v1_Request_add_job_audio_tag:
    case bfly_v1_Request_submit_job_tag:
        return BOUND;
    default:
        return ONCE;
    }
}

bfly_status bfly_client_ask(bfly_client *client, bfly_v1_Request *request, pb_size_t expected,
                            const void *payload, size_t size, bfly_call **call, bfly_error *error)
{
    repetition kind = repetition_of(request);
    bfly_retry retry = bfly_retry_begin(client, 0);
    bfly_status status = BFLY_OK;
    bool sent = false;
    do {
        status = kind == BOUND ? BFLY_OK : bfly_reconnect_if_due(client, error);
        sent = status == BFLY_OK && client->connection.failure.status == BFLY_OK;
        if (status == BFLY_OK)
            status = bfly_connection_exchange(&client->connection, request, expected, payload, size,
                                              call, error);
    } while (kind != BOUND && (kind == REPEATED || !sent) &&
             bfly_retry_again(&retry, status, error));

    bool changes = kind == ONCE || request->which_body == bfly_v1_Request_submit_job_tag;
    if (error && changes && sent && status != BFLY_OK &&
        status == client->connection.failure.status)
        bfly_error_set(error, status, "%s; the change may or may not have been made",
                       error->message);
    return status;
}
