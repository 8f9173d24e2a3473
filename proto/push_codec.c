#include "proto/push_codec.h"

#include <assert.h>
#include <string.h>

#include <pb_decode.h>
#include <pb_encode.h>

#include "core/base/limits.h"
#include "core/base/status.h"

static_assert(bfly_v1_Push_size == 13696 && bfly_v1_Pushed_size == 20935,
              "a field that is added to these messages must be written here too");

enum {
    LONGEST_LENGTH = 3, /* bytes in the varint of any size that a header can have */
};

/* ---- Writing ---- */

static uint8_t *put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static uint8_t *put_key(uint8_t *out, uint32_t tag, pb_wire_type_t type)
{
    return put_varint(out, tag << 3 | type);
}

/* Zero is every field's default, and takes no bytes. */
static uint8_t *put_number(uint8_t *out, uint32_t tag, uint64_t value)
{
    return value ? put_varint(put_key(out, tag, PB_WT_VARINT), value) : out;
}

static uint8_t *put_message(uint8_t *out, uint32_t tag, const pb_msgdesc_t *fields,
                            const void *message)
{
    out = put_key(out, tag, PB_WT_STRING);
    pb_ostream_t stream = pb_ostream_from_buffer(out, BFLY_MAX_HEADER);
    pb_encode_submessage(&stream, fields, message);
    return out + stream.bytes_written;
}

/* A field's content is written from here on, before its length is known. */
static uint8_t *open_field(uint8_t *out, uint32_t tag)
{
    return put_key(out, tag, PB_WT_STRING) + LONGEST_LENGTH;
}

static uint8_t *close_field(uint8_t *content, const uint8_t *end)
{
    size_t size = (size_t)(end - content);
    return (uint8_t *)memmove(put_varint(content - LONGEST_LENGTH, size), content, size) + size;
}

static uint8_t *put_chunk(uint8_t *out, const bfly_v1_Chunk *chunk)
{
    uint8_t *content = out = open_field(out, bfly_v1_Push_chunks_tag);
    out = put_number(out, bfly_v1_Chunk_stream_tag, chunk->stream);
    out = put_number(out, bfly_v1_Chunk_size_tag, chunk->size);
    out = put_number(out, bfly_v1_Chunk_gap_tag, chunk->gap);
    out = put_number(out, bfly_v1_Chunk_reset_tag, chunk->reset);
    out = put_number(out, bfly_v1_Chunk_close_tag, chunk->close);
    out = put_number(out, bfly_v1_Chunk_abort_tag, chunk->abort);
    if (chunk->has_first_sample)
        out = put_varint(put_key(out, bfly_v1_Chunk_first_sample_tag, PB_WT_VARINT),
                         chunk->first_sample);
    if (chunk->has_input)
        out = put_message(out, bfly_v1_Chunk_input_tag, bfly_v1_Span_fields, &chunk->input);
    if (chunk->has_output)
        out = put_message(out, bfly_v1_Chunk_output_tag, bfly_v1_Span_fields, &chunk->output);
    return close_field(content, out);
}

uint8_t *bfly_push_write(const bfly_v1_Request *request, uint8_t *out)
{
    const bfly_v1_Push *push = &request->body.push;
    out = put_number(out, bfly_v1_Request_id_tag, request->id);
    out = put_number(out, bfly_v1_Request_deadline_ms_tag, request->deadline_ms);
    uint8_t *content = out = open_field(out, bfly_v1_Request_push_tag);
    for (pb_size_t i = 0; i < push->chunks_count; i++)
        out = put_chunk(out, &push->chunks[i]);
    return close_field(content, out);
}

static uint8_t *put_result(uint8_t *out, const bfly_v1_ChunkResult *result)
{
    uint8_t *content = out = open_field(out, bfly_v1_Pushed_results_tag);
    out = put_number(out, bfly_v1_ChunkResult_stream_tag, result->stream);
    out = put_number(out, bfly_v1_ChunkResult_status_tag, result->status);
    out = put_number(out, bfly_v1_ChunkResult_message_tag, result->message);
    out = put_number(out, bfly_v1_ChunkResult_origin_tag, result->origin);
    out = put_number(out, bfly_v1_ChunkResult_first_frame_tag, result->first_frame);
    out = put_number(out, bfly_v1_ChunkResult_frame_count_tag, result->frame_count);
    out = put_number(out, bfly_v1_ChunkResult_frames_size_tag, result->frames_size);
    out = put_number(out, bfly_v1_ChunkResult_closing_size_tag, result->closing_size);
    out = put_number(out, bfly_v1_ChunkResult_next_sample_tag, result->next_sample);
    out = put_number(out, bfly_v1_ChunkResult_resume_sample_tag, result->resume_sample);
    out = put_number(out, bfly_v1_ChunkResult_closed_tag, result->closed);
    out = put_number(out, bfly_v1_ChunkResult_shared_tag, result->shared);
    if (result->has_valid_frames)
        out = put_varint(put_key(out, bfly_v1_ChunkResult_valid_frames_tag, PB_WT_VARINT),
                         result->valid_frames);
    out = put_number(out, bfly_v1_ChunkResult_gains_size_tag, result->gains_size);
    return close_field(content, out);
}

uint8_t *bfly_pushed_write(const bfly_v1_Reply *reply, uint8_t *out)
{
    const bfly_v1_Pushed *pushed = &reply->body.pushed;
    out = put_number(out, bfly_v1_Reply_id_tag, reply->id);
    uint8_t *content = out = open_field(out, bfly_v1_Reply_pushed_tag);
    for (pb_size_t i = 0; i < pushed->results_count; i++)
        out = put_result(out, &pushed->results[i]);
    for (pb_size_t i = 0; i < pushed->messages_count; i++) {
        size_t length = strlen(pushed->messages[i]);
        out = put_varint(put_key(out, bfly_v1_Pushed_messages_tag, PB_WT_STRING), length);
        out = mempcpy(out, pushed->messages[i], length);
    }
    for (pb_size_t i = 0; i < pushed->origins_count; i++)
        out = put_message(out, bfly_v1_Pushed_origins_tag, bfly_v1_Origin_fields,
                          &pushed->origins[i]);
    out = put_number(out, bfly_v1_Pushed_queue_us_tag, pushed->queue_us);
    out = put_number(out, bfly_v1_Pushed_compute_us_tag, pushed->compute_us);
    out = put_number(out, bfly_v1_Pushed_bytes_read_back_tag, pushed->bytes_read_back);
    return close_field(content, out);
}

/* ---- Reading. Whatever is not plainly one of the chunks' numbers goes to nanopb. ---- */

typedef struct cursor {
    const uint8_t *at, *end;
} cursor;

typedef struct field {
    uint64_t tag;
    bool is_number;
    uint64_t number;
    cursor content; /* if it is not a number */
} field;

/* False, with nothing changed, if it leaves the field to nanopb. It may set `*fault`. */
typedef bool field_reader(const field *read, void *message, const char **fault);

/* Of up to 63 bits. */
static bool get_varint(cursor *from, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 63 && from->at < from->end; shift += 7) {
        uint8_t byte = *from->at++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool get_field(cursor *from, field *read)
{
    uint64_t key = 0;
    if (!get_varint(from, &key) || !get_varint(from, &read->number))
        return false;
    read->tag = key >> 3;
    read->is_number = (key & 7) == PB_WT_VARINT;
    if (read->is_number)
        return true;
    if ((key & 7) != PB_WT_STRING || read->number > (uint64_t)(from->end - from->at))
        return false;
    read->content = (cursor){from->at, from->at + read->number};
    from->at = read->content.end;
    return true;
}

static const char *merge(cursor from, const pb_msgdesc_t *fields, void *message, unsigned flags)
{
    pb_istream_t stream = pb_istream_from_buffer(from.at, (size_t)(from.end - from.at));
    return pb_decode_ex(&stream, fields, message, flags) ? NULL : PB_GET_ERROR(&stream);
}

static const char *read_fields(cursor from, const pb_msgdesc_t *fields, void *message,
                               field_reader *reader)
{
    const char *fault = NULL;
    while (from.at < from.end && !fault) {
        const uint8_t *start = from.at;
        field read;
        if (!get_field(&from, &read))
            return merge((cursor){start, from.end}, fields, message, PB_DECODE_NOINIT);
        if (!reader(&read, message, &fault))
            fault = merge((cursor){start, from.at}, fields, message, PB_DECODE_NOINIT);
    }
    return fault;
}

static bool take_64(const field *read, uint32_t tag, uint64_t *target)
{
    bool fits = read->tag == tag && read->is_number;
    if (fits)
        *target = read->number;
    return fits;
}

static bool take_32(const field *read, uint32_t tag, uint32_t *target)
{
    bool fits = read->tag == tag && read->is_number && read->number <= UINT32_MAX;
    if (fits)
        *target = (uint32_t)read->number;
    return fits;
}

static bool read_chunk(const field *read, void *message, const char **fault)
{
    (void)fault;
    bfly_v1_Chunk *chunk = message;
    if (take_64(read, bfly_v1_Chunk_first_sample_tag, &chunk->first_sample))
        return chunk->has_first_sample = true;
    return take_32(read, bfly_v1_Chunk_stream_tag, &chunk->stream) ||
           take_64(read, bfly_v1_Chunk_size_tag, &chunk->size);
}

static bool read_result(const field *read, void *message, const char **fault)
{
    (void)fault;
    bfly_v1_ChunkResult *result = message;
    return take_32(read, bfly_v1_ChunkResult_stream_tag, &result->stream) ||
           take_32(read, bfly_v1_ChunkResult_origin_tag, &result->origin) ||
           take_64(read, bfly_v1_ChunkResult_first_frame_tag, &result->first_frame) ||
           take_32(read, bfly_v1_ChunkResult_frame_count_tag, &result->frame_count) ||
           take_64(read, bfly_v1_ChunkResult_frames_size_tag, &result->frames_size) ||
           take_64(read, bfly_v1_ChunkResult_next_sample_tag, &result->next_sample) ||
           take_64(read, bfly_v1_ChunkResult_resume_sample_tag, &result->resume_sample);
}

static bool is_message(const field *read, uint32_t tag)
{
    return read->tag == tag && !read->is_number;
}

static bool read_push(const field *read, void *message, const char **fault)
{
    bfly_v1_Push *push = message;
    if (!is_message(read, bfly_v1_Push_chunks_tag) ||
        push->chunks_count == BFLY_COUNT(push->chunks))
        return false;
    bfly_v1_Chunk *chunk = &push->chunks[push->chunks_count++];
    *chunk = (bfly_v1_Chunk){0};
    *fault = read_fields(read->content, bfly_v1_Chunk_fields, chunk, read_chunk);
    return true;
}

static bool read_pushed(const field *read, void *message, const char **fault)
{
    bfly_v1_Pushed *pushed = message;
    if (!is_message(read, bfly_v1_Pushed_results_tag) ||
        pushed->results_count == BFLY_COUNT(pushed->results))
        return false;
    bfly_v1_ChunkResult *result = &pushed->results[pushed->results_count++];
    *result = (bfly_v1_ChunkResult){0};
    *fault = read_fields(read->content, bfly_v1_ChunkResult_fields, result, read_result);
    return true;
}

/* Decoding nothing gives every field its default. */
static void clear(const pb_msgdesc_t *fields, void *message)
{
    static const uint8_t nothing[1];
    merge((cursor){nothing, nothing}, fields, message, 0);
}

static bool read_request(const field *read, void *message, const char **fault)
{
    bfly_v1_Request *request = message;
    if (!is_message(read, bfly_v1_Request_push_tag) || request->which_body)
        return take_64(read, bfly_v1_Request_id_tag, &request->id);
    request->which_body = bfly_v1_Request_push_tag;
    clear(bfly_v1_Push_fields, &request->body.push);
    *fault = read_fields(read->content, bfly_v1_Push_fields, &request->body.push, read_push);
    return true;
}

static bool read_reply(const field *read, void *message, const char **fault)
{
    bfly_v1_Reply *reply = message;
    if (!is_message(read, bfly_v1_Reply_pushed_tag) || reply->which_body)
        return take_64(read, bfly_v1_Reply_id_tag, &reply->id);
    reply->which_body = bfly_v1_Reply_pushed_tag;
    clear(bfly_v1_Pushed_fields, &reply->body.pushed);
    *fault = read_fields(read->content, bfly_v1_Pushed_fields, &reply->body.pushed, read_pushed);
    return true;
}

const char *bfly_request_read(const uint8_t *bytes, size_t size, bfly_v1_Request *request)
{
    clear(bfly_v1_Request_fields, request);
    return read_fields((cursor){bytes, bytes + size}, bfly_v1_Request_fields, request,
                       read_request);
}

const char *bfly_reply_read(const uint8_t *bytes, size_t size, bfly_v1_Reply *reply)
{
    clear(bfly_v1_Reply_fields, reply);
    return read_fields((cursor){bytes, bytes + size}, bfly_v1_Reply_fields, reply, read_reply);
}
