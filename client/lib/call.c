#include "client/lib/call.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/formats.h"

bfly_call *bfly_call_create(bfly_call_mode mode, pb_size_t expected, size_t chunk_count)
{
    bfly_call *call = calloc(1, sizeof *call + chunk_count * sizeof call->chunks[0]);
    if (call) {
        call->mode = mode;
        call->expected = expected;
        call->reply.chunk_count = chunk_count;
        call->reply.message = call->failure.message;
        call->reply.warnings = call->warnings;
        call->reply.valid_frames = call->reply.last_valid_frames = -1;
    }
    return call;
}

void bfly_call_free(bfly_call *call)
{
    for (bfly_call *next; call; call = next) {
        next = call->next_part;
        free(call->reply.payload);
        free(call->header);
        free(call->json);
        free(call);
    }
}

void bfly_call_give(bfly_call *call, bfly_reply **reply)
{
    if (reply)
        *reply = &call->reply;
    else
        bfly_call_free(call);
}

bfly_status bfly_reply_give_json(bfly_call *call, json_t *json, bfly_reply **reply,
                                 bfly_error *error)
{
    call->reply.json = call->json = json ? json_dumps(json, JSON_COMPACT) : NULL;
    json_decref(json);
    if (!call->json) {
        bfly_call_free(call);
        return BFLY_FAIL_MEMORY(error);
    }
    bfly_call_give(call, reply);
    return BFLY_OK;
}

void bfly_call_fail(bfly_call *call, const bfly_error *cause)
{
    call->failure = *cause;
    call->reply.status = cause->status;
    for (size_t i = 0; i < call->reply.chunk_count; i++) {
        bfly_frames *frames = &call->chunks[i].frames;
        *frames = (bfly_frames){.stream = frames->stream,
                                .context = frames->context,
                                .status = cause->status,
                                .message = call->failure.message};
    }
}

static const char *cleaned(char *text)
{
    bfly_text_clean(text);
    return text;
}

json_t *bfly_text_json(char *text)
{
    return json_string(cleaned(text));
}

static bfly_origin read_origin(bfly_v1_Origin *origin)
{
    return (bfly_origin){
        .settings_hash = cleaned(origin->settings_hash),
        .model_name = cleaned(origin->model_name),
        .model_hash = cleaned(origin->model_hash),
        .device = cleaned(origin->device),
        .kernel = cleaned(origin->kernel),
        .model_version = origin->model_version,
    };
}

void bfly_description_read(bfly_v1_Description *message, bfly_description *description,
                           bfly_origin *origin)
{
    *origin = read_origin(&message->origin);
    *description = (bfly_description){
        .origin = origin,
        .settings = cleaned(message->settings),
        .rate = message->rate,
        .n_fft = message->n_fft,
        .hop = message->hop,
        .width = message->width,
        .format = (bfly_format)message->format,
        .peak_count = message->peak_count,
        .segment_frames = message->segment_frames,
        .clip_wide = message->clip_wide,
        .segment_valid_frames = message->segment_valid_frames,
    };
}

static bfly_room payload_of(const bfly_call *call)
{
    return (bfly_room){call->reply.payload, call->reply.payload_size};
}

/* NULL unless the range is within the room, and aligned for floats. */
static float *floats_at(bfly_room room, uint64_t offset, uint64_t size)
{
    bool inside = room.bytes && offset <= room.size && size <= room.size - offset;
    if (!inside || offset % sizeof(float) != 0)
        return NULL;
    return (float *)room.bytes + offset / sizeof(float);
}

/* The read functions return false if the reply is at odds with itself or with its request. */
static bool read_array(bfly_room room, const bfly_v1_Array *message, bfly_array *array)
{
    *array = (bfly_array){
        .values = floats_at(room, message->offset, message->size),
        .size = message->size,
        .format = (bfly_format)message->format,
        .rank = message->shape_count,
    };
    uint64_t size = bfly_format_size(array->format);
    for (uint32_t axis = 0; axis < array->rank; axis++) {
        array->shape[axis] = message->shape[axis];
        if (__builtin_mul_overflow(size, array->shape[axis], &size))
            return false;
    }
    bool is_result = array->format == BFLY_F32 || array->format >= BFLY_C64;
    return is_result && array->values && array->rank > 0 && size == array->size;
}

bfly_status bfly_refuse_float32(bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                     "this daemon is too old to give float16; upgrade it, or use float32");
}

static bool read_result(bfly_call *call, bfly_v1_Result *result)
{
    call->origins[0] = read_origin(&result->origin);
    call->reply.origin = &call->origins[0];
    call->reply.queue_us = result->queue_us;
    call->reply.compute_us = result->compute_us;
    call->reply.rate = result->rate;
    call->reply.n_fft = result->n_fft;
    call->reply.bytes_read_back = result->bytes_read_back;
    if (result->has_valid_frames) {
        call->reply.valid_frames = (int64_t)result->valid_frames.each;
        call->reply.last_valid_frames = (int64_t)result->valid_frames.last;
    }
    if (result->has_gains) {
        if (!read_array(payload_of(call), &result->gains, &call->gains) ||
            call->gains.format != BFLY_F32)
            return false;
        call->reply.gains = &call->gains;
    }
    bfly_room room = result->shared ? call->result : payload_of(call);
    for (size_t i = 0; i < result->arrays_count; i++) {
        if (!read_array(room, &result->arrays[i], &call->arrays[i]))
            return false;
        if (bfly_format_is_half(call->arrays[i].format) == call->float16)
            continue;
        if (!call->float16)
            return false;
        call->reply.status = bfly_refuse_float32(&call->failure);
    }
    return true;
}

static bool read_pushed(bfly_call *call, bfly_v1_Pushed *pushed)
{
    if (pushed->results_count != call->reply.chunk_count)
        return false;
    call->reply.queue_us = pushed->queue_us;
    call->reply.compute_us = pushed->compute_us;
    call->reply.bytes_read_back = pushed->bytes_read_back;
    for (size_t i = 0; i < pushed->origins_count; i++)
        call->origins[i] = read_origin(&pushed->origins[i]);

    uint64_t offset = 0;
    for (size_t i = 0; i < pushed->results_count; i++) {
        const bfly_v1_ChunkResult *result = &pushed->results[i];
        bfly_call_chunk *chunk = &call->chunks[i];
        bfly_frames *frames = &chunk->frames;
        frames->size = result->frames_size;
        frames->values = result->shared ? floats_at(chunk->result, 0, frames->size)
                                        : floats_at(payload_of(call), offset, frames->size);
        offset += result->shared ? 0 : bfly_padded_size(frames->size);
        chunk->closing = floats_at(payload_of(call), offset, result->closing_size);
        chunk->closing_size = result->closing_size;
        offset += chunk->closing_size;
        const float *gains = floats_at(payload_of(call), offset, result->gains_size);
        frames->gain_count = result->gains_size / sizeof(float);
        frames->gains = frames->gain_count ? gains : NULL;
        offset += result->gains_size;
        if (!frames->values || !chunk->closing || !gains ||
            result->message > pushed->messages_count)
            return false;

        frames->status = (bfly_status)result->status;
        frames->message = result->message ? cleaned(pushed->messages[result->message - 1]) : "";
        if (frames->status == BFLY_OK && result->origin < pushed->origins_count)
            frames->origin = &call->origins[result->origin];
        frames->first = result->first_frame;
        frames->count = result->frame_count;
        frames->resume_sample = result->resume_sample;
        frames->closed = result->closed;
        frames->valid_frames = result->has_valid_frames ? (int64_t)result->valid_frames : -1;
    }
    return true;
}

static bool read_body(bfly_call *call, bfly_v1_Reply *header)
{
    if (call->expected && header->which_body != call->expected)
        return false;
    if (call->expected == bfly_v1_Reply_result_tag)
        return read_result(call, &header->body.result);
    if (call->expected == bfly_v1_Reply_pushed_tag)
        return read_pushed(call, &header->body.pushed);
    if (call->expected == bfly_v1_Reply_description_tag) {
        bfly_description_read(&header->body.description, &call->description, &call->origins[0]);
        call->reply.description = &call->description;
        call->reply.origin = &call->origins[0];
    }
    return true;
}

bfly_status bfly_call_answer(bfly_call *call, bfly_v1_Reply *header, void *payload, size_t size,
                             bfly_error *error)
{
    call->header = header;
    call->reply.payload = payload;
    call->reply.payload_size = size;
    call->reply.warning_count = header->warnings_count;
    for (size_t i = 0; i < header->warnings_count; i++)
        call->warnings[i] = cleaned(header->warnings[i]);

    if (header->status != bfly_v1_STATUS_OK) {
        bfly_error cause;
        bfly_error_set(&cause, (bfly_status)header->status, "%s", header->message);
        bfly_call_fail(call, &cause);
    } else if (!read_body(call, header)) {
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's reply does not fit its request");
    }
    return BFLY_OK;
}

bool bfly_call_add_warnings(bfly_call *call, const bfly_reply *from)
{
    for (size_t i = 0; i < from->warning_count; i++) {
        size_t place = 0;
        while (place < call->reply.warning_count &&
               strcmp(call->warnings[place], from->warnings[i]) != 0)
            place++;
        if (place == BFLY_COUNT(call->warnings))
            return false;
        if (place < call->reply.warning_count)
            continue;
        char *text = call->header->warnings[place];
        bfly_text_copy(text, sizeof call->header->warnings[place], from->warnings[i]);
        call->warnings[call->reply.warning_count++] = text;
    }
    return true;
}

bool bfly_call_join_parts(bfly_call *whole)
{
    for (const bfly_call *part = whole->next_part; part; part = part->next_part)
        if (!part->answered)
            return false;
    bfly_reply *reply = &whole->reply;
    for (const bfly_call *part = whole->next_part; part; part = part->next_part) {
        /* A push that fails has taken no chunk, so this one fails only if every part did. */
        if (part == whole->next_part || part->reply.status == BFLY_OK) {
            whole->failure = part->failure;
            reply->status = part->reply.status;
        }
        reply->queue_us = BFLY_MAX(reply->queue_us, part->reply.queue_us);
        reply->compute_us = BFLY_MAX(reply->compute_us, part->reply.compute_us);
        reply->bytes_read_back += part->reply.bytes_read_back;
        bfly_call_add_warnings(whole, &part->reply);
        for (size_t i = 0; i < part->reply.chunk_count; i++) {
            bfly_call_chunk *chunk = &whole->chunks[part->chunks[i].place];
            bfly_stream *stream = chunk->frames.stream; /* NULL if it has been freed or moved */
            *chunk = part->chunks[i];
            chunk->frames.stream = stream;
        }
    }
    return true;
}

const bfly_array *bfly_reply_array(const bfly_reply *reply, bfly_output output)
{
    const bfly_call *call = (const bfly_call *)reply;
    if (reply->status != BFLY_OK || call->expected != bfly_v1_Reply_result_tag)
        return NULL;
    const bfly_v1_Result *result = &call->header->body.result;
    for (size_t i = 0; i < result->arrays_count; i++)
        if ((bfly_output)result->arrays[i].output == output)
            return &call->arrays[i];
    return NULL;
}

const bfly_frames *bfly_reply_frames(const bfly_reply *reply, size_t index)
{
    return index < reply->chunk_count ? &((const bfly_call *)reply)->chunks[index].frames : NULL;
}

void bfly_reply_free(bfly_reply *reply)
{
    bfly_call_free((bfly_call *)reply);
}
