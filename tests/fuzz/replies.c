#include "tests/fuzz/replies.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include <pb_decode.h>
#include <pb_encode.h>

#include "core/base/formats.h"

static size_t encode(const pb_msgdesc_t *fields, const void *message, uint8_t *bytes)
{
    pb_ostream_t stream = pb_ostream_from_buffer(bytes, BFLY_MAX_HEADER);
    REQUIRE(pb_encode(&stream, fields, message));
    return stream.bytes_written;
}

static void compare(const pb_msgdesc_t *fields, fuzz_bytes header, bool accepted, const void *ours)
{
    static union {
        bfly_v1_Request request;
        bfly_v1_Reply reply;
    } theirs;
    static uint8_t expected[BFLY_MAX_HEADER], got[BFLY_MAX_HEADER];
    pb_istream_t stream = pb_istream_from_buffer(header.data, header.size);
    REQUIRE(pb_decode(&stream, fields, &theirs) == accepted);
    if (!accepted)
        return;
    size_t size = encode(fields, &theirs, expected);
    REQUIRE(encode(fields, ours, got) == size && memcmp(got, expected, size) == 0);
}

void check_codecs_agree(fuzz_bytes header)
{
    static bfly_v1_Request request;
    static bfly_v1_Reply reply;
    compare(bfly_v1_Request_fields, header,
            ACCEPTS(bfly_request_decode(header.data, header.size, &request, &fuzz_error)),
            &request);
    compare(bfly_v1_Reply_fields, header,
            ACCEPTS(bfly_reply_decode(header.data, header.size, &reply, &fuzz_error)), &reply);
}

static void require_finite(fuzz_bytes values)
{
    for (size_t offset = 0; offset < values.size; offset += sizeof(float)) {
        float value = 0;
        memcpy(&value, values.data + offset, sizeof value);
        REQUIRE(isfinite(value));
    }
}

static void check_result(const bfly_v1_Result *result, fuzz_bytes payload)
{
    uint64_t end = 0;
    for (const bfly_v1_Array *array = result->arrays; array < result->arrays + result->arrays_count;
         array++) {
        uint64_t size = bfly_format_size((bfly_format)array->format);
        for (pb_size_t axis = 0; axis < array->shape_count; axis++)
            size *= array->shape[axis];
        REQUIRE(array->offset == bfly_padded_size(end) && array->size == size);
        end = array->offset + size;
    }
    REQUIRE(result->arrays_count > 0 && payload.size == (result->shared ? 0 : end));
    if (!bfly_format_is_half((bfly_format)result->arrays[0].format))
        require_finite(payload);
}

static void check_pushed(const bfly_v1_Pushed *pushed, fuzz_bytes payload)
{
    for (pb_size_t i = 0; i < pushed->messages_count; i++)
        REQUIRE(pushed->messages[i][0] && fuzz_is_printable(pushed->messages[i]));
    for (pb_size_t i = 0; i < pushed->results_count; i++) {
        const bfly_v1_ChunkResult *chunk = &pushed->results[i];
        REQUIRE(chunk->message <= pushed->messages_count);
        REQUIRE(chunk->status == bfly_v1_STATUS_OK || (chunk->message && !chunk->frame_count));
        REQUIRE(!chunk->frame_count || chunk->origin < pushed->origins_count);
        REQUIRE(chunk->resume_sample <= chunk->next_sample || chunk->closed);
        uint64_t frames_size = chunk->shared ? 0 : bfly_padded_size(chunk->frames_size);
        REQUIRE(frames_size + chunk->closing_size <= payload.size);
        require_finite(fuzz_take(&payload, frames_size));
        fuzz_take(&payload, chunk->closing_size);
    }
    REQUIRE(payload.size == 0);
}

uint64_t check_reply(fuzz_bytes header, fuzz_bytes payload)
{
    static bfly_v1_Reply reply;
    REQUIRE(ACCEPTS(bfly_reply_decode(header.data, header.size, &reply, &fuzz_error)));
    bfly_text_copy(fuzz_error.message, sizeof fuzz_error.message, reply.message);
    bool refused = reply.status != bfly_v1_STATUS_OK;
    REQUIRE(refused == (reply.message[0] != '\0') && fuzz_is_printable(reply.message));
    REQUIRE(!refused || (!reply.which_body && !payload.size));
    REQUIRE(reply.status != bfly_v1_STATUS_SYSTEM || strstr(reply.message, strerror(ENOEXEC)));
    for (pb_size_t i = 0; i < reply.warnings_count; i++)
        REQUIRE(fuzz_is_printable(reply.warnings[i]));
    if (reply.which_body == bfly_v1_Reply_result_tag)
        check_result(&reply.body.result, payload);
    if (reply.which_body == bfly_v1_Reply_pushed_tag)
        check_pushed(&reply.body.pushed, payload);
    return reply.id;
}
