/* Whole clips, and descriptions of what they would give. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/client.h"
#include "client/lib/request.h"
#include "core/base/formats.h"

/* One attempt. A submitted call is done with once it has been sent. */
static bfly_status attempt(const bfly_retry *retry, const bfly_wire_request *converted,
                           const void *samples, size_t size, bfly_call_mode mode, bfly_call **sent,
                           bfly_error *error)
{
    bfly_client *client = retry->client;
    BFLY_TRY(bfly_reconnect_if_due(client, error));
    BFLY_TRY(bfly_payload_check(size, client->connection.server.max_payload, error));
    const bfly_request *fields = &converted->fields;
    bfly_v1_Request message = {
        .deadline_ms = bfly_retry_deadline_ms(retry),
        .which_body = bfly_v1_Request_compute_tag,
        .body.compute = {.has_features = true,
                         .features = converted->features,
                         .has_audio = true,
                         .audio = converted->audio,
                         .frame_length = fields->frame_length,
                         .clip_count = fields->clip_count,
                         .length = fields->length},
    };
    bfly_v1_Compute *body = &message.body.compute;
    size_t alignment = fields->format == BFLY_S16 ? sizeof(int16_t) : sizeof(float);
    body->has_input = bfly_buffers_locate(&client->buffers, samples, size, alignment, &body->input);
    body->has_output = bfly_buffers_locate(&client->buffers, fields->result, fields->result_size,
                                           sizeof(float), &body->output);

    bfly_call *call = bfly_call_create(mode, bfly_v1_Reply_result_tag, 0);
    if (!call)
        return BFLY_FAIL_MEMORY(error);
    call->result = (bfly_room){fields->result, fields->result_size};
    call->float16 = converted->features.float16;
    struct iovec part = {(void *)samples, size};
    BFLY_TRY(bfly_connection_send(&client->connection, call, &message, &part,
                                  size > 0 && !body->has_input, error));
    if (mode == BFLY_CALL_AWAITED)
        BFLY_TRY(bfly_connection_collect(&client->connection, call, error));
    *sent = call;
    return BFLY_OK;
}

/* Inlined with a constant `size`, so that each copy is one move. */
static inline void gather_channel(const char *from, size_t stride, size_t count, size_t size,
                                  char *to)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride, size);
}

/* Makes a clip of each channel, which any daemon takes. The caller frees `*clips`. */
static bfly_status split_channels(bfly_wire_request *converted, const char *samples, size_t size,
                                  char **clips, bfly_error *error)
{
    bfly_request *fields = &converted->fields;
    if (fields->channel || fields->clip_count)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a result for each channel goes with neither channel nor clip_count");
    size_t channels = BFLY_MAX(fields->channels, 1);
    size_t value_size = bfly_format_size(fields->format);
    size_t stride = channels * value_size;
    /* The daemon refuses these, in the usual words. */
    if (channels > BFLY_MAX_CHANNELS || (channels > 1 && fields->format > BFLY_ALAW) ||
        stride == 0 || size % stride)
        return BFLY_OK;
    fields->clip_count = (uint32_t)channels;
    converted->audio.channels = 1;
    if (channels == 1)
        return BFLY_OK;
    if (!(*clips = malloc(size + 1)))
        return BFLY_FAIL_MEMORY(error);
    for (size_t i = 0; i < channels && size > 0; i++) {
        const char *from = samples + i * value_size;
        char *to = *clips + i * (size / channels);
        if (value_size == 1)
            gather_channel(from, stride, size / stride, 1, to);
        else if (value_size == 2)
            gather_channel(from, stride, size / stride, 2, to);
        else
            gather_channel(from, stride, size / stride, 4, to);
    }
    return BFLY_OK;
}

static bfly_status compute(bfly_client *client, const bfly_request *request, const void *samples,
                           size_t size, bfly_call_mode mode, bfly_call **call, bfly_error *error)
{
    bfly_wire_request converted;
    BFLY_TRY(bfly_request_convert(request, &converted, error));
    char *split = NULL;
    if (converted.fields.flags & BFLY_REQUEST_EACH_CHANNEL) {
        BFLY_TRY(bfly_payload_check(size, client->connection.server.max_payload, error));
        BFLY_TRY(split_channels(&converted, samples, size, &split, error));
    }
    bfly_uploads_touch(client, converted.features.model);
    bfly_retry retry = bfly_retry_begin(client, converted.fields.deadline_ms);
    bfly_status status = BFLY_OK;
    do
        status = attempt(&retry, &converted, split ? split : samples, size, mode, call, error);
    while (bfly_retry_again(&retry, status, error));
    free(split);
    return status;
}

bfly_status bfly_compute(bfly_client *client, const bfly_request *request, const void *samples,
                         size_t size, bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    bfly_call *call = NULL;
    BFLY_TRY(compute(client, request, samples, size, BFLY_CALL_AWAITED, &call, error));
    *reply = &call->reply;
    return BFLY_OK;
}

bfly_status bfly_submit(bfly_client *client, const bfly_request *request, const void *samples,
                        size_t size, uint64_t tag, bfly_error *error)
{
    bfly_call *call = NULL;
    BFLY_TRY(compute(client, request, samples, size, BFLY_CALL_SUBMITTED, &call, error));
    call->reply.tag = tag;
    return BFLY_OK;
}

static bfly_status describe(bfly_client *client, const bfly_request *request, bool filters,
                            bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    bfly_wire_request converted;
    BFLY_TRY(bfly_request_convert(request, &converted, error));
    bfly_uploads_touch(client, converted.features.model);
    bfly_v1_Request message = {
        .which_body = bfly_v1_Request_describe_tag,
        .body.describe = {.has_features = true,
                          .features = converted.features,
                          .rate = converted.audio.rate,
                          .filters = filters},
    };
    bfly_call *call = NULL;
    BFLY_TRY(
        bfly_client_ask(client, &message, bfly_v1_Reply_description_tag, NULL, 0, &call, error));
    uint64_t weights = (uint64_t)call->description.width * (call->description.n_fft / 2 + 1);
    if (filters && call->reply.payload_size / sizeof(float) != weights) {
        bfly_call_free(call);
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's mel matrix has the wrong size");
    }
    *reply = &call->reply;
    return BFLY_OK;
}

bfly_status bfly_describe(bfly_client *client, const bfly_request *request, bfly_reply **reply,
                          bfly_error *error)
{
    return describe(client, request, false, reply, error);
}

bfly_status bfly_filters(bfly_client *client, const bfly_request *request, bfly_reply **reply,
                         bfly_error *error)
{
    return describe(client, request, true, reply, error);
}
