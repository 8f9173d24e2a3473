#include "client/lib/retry.h"

#include <inttypes.h>
#include <sys/random.h>

#include "client/lib/reconnect.h"
#include "client/lib/wait.h"

int bfly_retry_pause_ms(const bfly_client *client, uint32_t failures)
{
    const bfly_retry_policy *policy = &client->retries;
    if (failures >= policy->attempts)
        return -1;
    uint64_t pause = (uint64_t)policy->first_pause_ms << BFLY_MIN(BFLY_MAX(failures, 1) - 1, 31);
    pause = BFLY_MIN(pause, BFLY_MIN(policy->longest_pause_ms, (uint64_t)INT32_MAX));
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
    while (client->failure.status == BFLY_OK && bfly_now_ms() < until)
        bfly_client_step(client, until);
    bfly_wait_for(-1, 0, until);
    return true;
}

bool bfly_retry_again(bfly_retry *retry, bfly_status status, bfly_error *error)
{
    const bfly_client *client = retry->client;
    /* A daemon that ends a connection for being idle or slow says BFLY_DEADLINE. */
    bool connection_failed = status == BFLY_UNAVAILABLE ||
                             (status == BFLY_DEADLINE && client->failure.status == BFLY_DEADLINE);
    bool may_help = status == BFLY_OVERLOADED ||
                    (connection_failed && !client->timed_out && bfly_reconnect_is_due(client));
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
    case bfly_v1_Request_upload_model_tag:
    case bfly_v1_Request_list_models_tag:
    case bfly_v1_Request_show_model_tag:
    case bfly_v1_Request_export_model_tag:
    case bfly_v1_Request_list_jobs_tag:
    case bfly_v1_Request_show_job_tag:
    case bfly_v1_Request_watch_job_tag:
    case bfly_v1_Request_fetch_job_file_tag:
        return REPEATED;
    case bfly_v1_Request_share_tag:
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
        sent = status == BFLY_OK && client->failure.status == BFLY_OK;
        if (status == BFLY_OK)
            status = bfly_client_exchange(client, request, expected, payload, size, call, error);
    } while (kind != BOUND && (kind == REPEATED || !sent) &&
             bfly_retry_again(&retry, status, error));

    bool changes = kind == ONCE || request->which_body == bfly_v1_Request_submit_job_tag;
    if (error && changes && sent && status != BFLY_OK && status == client->failure.status)
        bfly_error_set(error, status, "%s; the change may or may not have been made",
                       error->message);
    return status;
}
