/* Whole clips, and descriptions of what they would give. */
#include "client/lib/client.h"
#include "client/lib/request.h"

static bfly_status build_compute(const bfly_client *client, const bfly_request *request,
                                 size_t size, bfly_v1_Request *message, bfly_error *error)
{
    bfly_wire_request converted;
    BFLY_TRY(bfly_request_convert(request, &converted, error));
    *message = (bfly_v1_Request){
        .deadline_ms = converted.fields.deadline_ms,
        .which_body = bfly_v1_Request_compute_tag,
        .body.compute = {.has_features = true,
                         .features = converted.features,
                         .has_audio = true,
                         .audio = converted.audio,
                         .frame_length = converted.fields.frame_length,
                         .clip_count = converted.fields.clip_count},
    };
    return bfly_payload_check(size, client->server.max_payload, error);
}

bfly_status bfly_compute(bfly_client *client, const bfly_request *request, const void *samples,
                         size_t size, bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    bfly_v1_Request message;
    bfly_call *call = NULL;
    BFLY_TRY(build_compute(client, request, size, &message, error));
    BFLY_TRY(
        bfly_client_ask(client, &message, bfly_v1_Reply_result_tag, samples, size, &call, error));
    *reply = &call->reply;
    return BFLY_OK;
}

bfly_status bfly_submit(bfly_client *client, const bfly_request *request, const void *samples,
                        size_t size, uint64_t tag, bfly_error *error)
{
    bfly_v1_Request message;
    BFLY_TRY(build_compute(client, request, size, &message, error));
    bfly_call *call = bfly_call_create(BFLY_CALL_SUBMITTED, bfly_v1_Reply_result_tag, 0);
    if (call)
        call->reply.tag = tag;
    struct iovec part = {(void *)samples, size};
    return bfly_client_send(client, call, &message, &part, size > 0, error);
}

static bfly_status describe(bfly_client *client, const bfly_request *request, bool filters,
                            bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    bfly_wire_request converted;
    BFLY_TRY(bfly_request_convert(request, &converted, error));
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
