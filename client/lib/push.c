/* Sending chunks to streams, and keeping the streams in step with what comes back. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/buffer.h"
#include "client/lib/request.h"
#include "client/lib/retry.h"
#include "client/lib/stream.h"
#include "core/stages/stage.h"

static_assert((int)BFLY_CHUNKS_PER_PUSH <= (int)BFLY_MAX_CHUNKS, "a push must fit its message");

static bfly_status check_chunks(const bfly_client *client, const bfly_chunk *chunks, size_t count,
                                bfly_error *error)
{
    if (count == 0 || count > BFLY_CHUNKS_PER_PUSH)
        return BFLY_FAIL(error, BFLY_INVALID, "a push has 1 to %d chunks, not %zu",
                         BFLY_CHUNKS_PER_PUSH, count);
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!chunks[i].stream || chunks[i].stream->client != client)
            return BFLY_FAIL(error, BFLY_INVALID, "chunk %zu is not for a stream of this client",
                             i);
        if (bfly_stream_is_stranded(chunks[i].stream))
            return BFLY_FAIL(error, BFLY_UNAVAILABLE,
                             "the stream of chunk %zu ended with an earlier connection; move it, "
                             "or free it",
                             i);
        if (chunks[i].flags & ~(uint32_t)(BFLY_CHUNK_CLOSE | BFLY_CHUNK_RESET))
            return BFLY_FAIL(error, BFLY_UNSUPPORTED, "chunk %zu has an unknown flag", i);
        if (chunks[i].reserved[0] || chunks[i].reserved[1])
            return BFLY_FAIL(error, BFLY_UNSUPPORTED, "chunk %zu has a reserved field set", i);
        if (__builtin_add_overflow(size, chunks[i].size, &size))
            size = SIZE_MAX;
    }
    return bfly_payload_check(size, client->server.max_payload, error);
}

/* Returns the number of parts. */
static size_t build_push(const bfly_chunk *chunks, bfly_call *call, bfly_v1_Request *request,
                         struct iovec *parts)
{
    size_t part_count = 0;
    /* The request is large, and only the part in use is filled. */
    request->deadline_ms = 0;
    request->which_body = bfly_v1_Request_push_tag;
    request->body.push.chunks_count = (pb_size_t)call->reply.chunk_count;
    for (size_t i = 0; i < call->reply.chunk_count; i++) {
        const bfly_chunk *chunk = &chunks[i];
        bfly_stream *stream = chunk->stream;
        bfly_v1_Chunk *sent = &request->body.push.chunks[i];
        *sent = (bfly_v1_Chunk){
            .stream = stream->opening.stream,
            .size = chunk->size,
            .gap = chunk->gap,
            .reset = chunk->flags & BFLY_CHUNK_RESET,
            .close = chunk->flags & BFLY_CHUNK_CLOSE,
            .has_first_sample = true,
            .first_sample = stream->next_sample,
        };
        sent->has_input =
            bfly_buffers_locate(stream->client, chunk->samples, chunk->size, 1, &sent->input);
        sent->has_output = bfly_buffers_locate(stream->client, chunk->result, chunk->result_size,
                                               sizeof(float), &sent->output);
        if (sent->has_input)
            sent->size = 0;
        call->chunks[i].result = (bfly_room){chunk->result, chunk->result_size};
        call->chunks[i].frames.stream = stream;
        call->chunks[i].frames.context = chunk->context;
        call->chunks[i].first_sample = stream->next_sample;
        call->chunks[i].attempt = stream->attempt;
        if (sent->size > 0)
            parts[part_count++] = (struct iovec){(void *)chunk->samples, chunk->size};
        if (stream->deadline_ms &&
            (!request->deadline_ms || stream->deadline_ms < request->deadline_ms))
            request->deadline_ms = stream->deadline_ms;
    }
    return part_count;
}

static bfly_status send_push(bfly_client *client, const bfly_chunk *chunks, size_t count,
                             bfly_call_mode mode, bfly_call **sent, bfly_error *error)
{
    BFLY_TRY(check_chunks(client, chunks, count, error));
    bfly_call *call = bfly_call_create(mode, bfly_v1_Reply_pushed_tag, count);
    if (!call)
        return BFLY_FAIL_MEMORY(error);
    bfly_v1_Request request;
    struct iovec parts[BFLY_CHUNKS_PER_PUSH];
    size_t part_count = build_push(chunks, call, &request, parts);
    BFLY_TRY(bfly_client_send(client, call, &request, parts, part_count, error));
    for (size_t i = 0; i < count; i++) {
        bfly_stream *stream = chunks[i].stream;
        stream->next_sample += chunks[i].gap + chunks[i].size / stream->sample_size;
        stream->chunks_owed++;
    }
    *sent = call;
    return BFLY_OK;
}

bfly_status bfly_submit_push(bfly_client *client, const bfly_chunk *chunks, size_t count,
                             uint64_t tag, bfly_error *error)
{
    bfly_call *call = NULL;
    BFLY_TRY(send_push(client, chunks, count, BFLY_CALL_SUBMITTED, &call, error));
    call->reply.tag = tag;
    return BFLY_OK;
}

static bfly_status push_once(const bfly_chunk *chunk, bfly_reply **reply, bfly_error *error)
{
    bfly_client *client = chunk->stream->client;
    bfly_call *call = NULL;
    BFLY_TRY(send_push(client, chunk, 1, BFLY_CALL_AWAITED, &call, error));
    bfly_client_await(client, call);
    bfly_streams_advance(call);
    bfly_status status = call->chunks[0].frames.status;
    if (status != BFLY_OK)
        bfly_error_set(error, status, "%s", call->chunks[0].frames.message);
    bfly_call_give(call, status == BFLY_OK ? reply : NULL);
    return status;
}

bfly_status bfly_push(const bfly_chunk *chunk, bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    const bfly_stream *stream = chunk->stream;
    if (!stream->client)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the stream's client has been disconnected");
    if (stream->chunks_owed > 0)
        return BFLY_FAIL(error, BFLY_CONFLICT, "receive the stream's submitted pushes first");
    bfly_retry retry = bfly_retry_begin(stream->client, stream->deadline_ms);
    bfly_status status = BFLY_OK;
    do
        status = push_once(chunk, reply, error);
    while (status == BFLY_OVERLOADED && bfly_retry_pause(&retry, error));
    return status;
}

static void refuse(bfly_frames *frames, bfly_status status, const char *message)
{
    *frames = (bfly_frames){.stream = frames->stream,
                            .context = frames->context,
                            .status = status,
                            .message = message,
                            .closed = frames->closed};
}

static void take_closing(bfly_stream *stream, bfly_call_chunk *chunk)
{
    const bfly_description *description = &stream->description;
    size_t finisher = stream->outputs & BFLY_MEL ? BFLY_FINISHER_ROWS * description->width : 0;
    size_t psd = stream->outputs & BFLY_PSD ? description->n_fft / 2 + 1 : 0;
    size_t peaks = stream->outputs & BFLY_PEAKS ? 2 * (size_t)description->peak_count : 0;
    if (chunk->closing_size != (finisher + psd + peaks) * sizeof(float)) {
        refuse(&chunk->frames, BFLY_PROTOCOL, "the daemon's closing values have the wrong size");
        return;
    }
    chunk->frames.psd = psd ? chunk->closing : NULL;
    chunk->frames.peaks = peaks ? chunk->closing + psd : NULL;
    if (finisher && !stream->finisher) {
        stream->finisher = malloc(chunk->closing_size);
        if (stream->finisher)
            memcpy(stream->finisher, chunk->closing, chunk->closing_size);
        else
            refuse(&chunk->frames, BFLY_SYSTEM, "out of memory");
    }
}

static void advance(bfly_stream *stream, bfly_call_chunk *chunk)
{
    bfly_frames *frames = &chunk->frames;
    size_t value_size = (stream->description.format == BFLY_C64 ? 2 : 1) * sizeof(float);
    if (frames->size != frames->count * stream->description.width * value_size)
        refuse(frames, BFLY_PROTOCOL, "the daemon's frames have the wrong size");
    else if (frames->status == BFLY_OK && chunk->closing_size > 0)
        take_closing(stream, chunk);

    stream->chunks_owed--;
    /* A stream that ended with its daemon or device is not closed: it can go on elsewhere. */
    stream->closed |= frames->closed && frames->status == BFLY_OK;
    if (frames->status == BFLY_OK) {
        stream->opening.start_sample = frames->resume_sample;
        stream->opening.start_frame = frames->first + frames->count;
    } else if (chunk->attempt == stream->attempt) {
        /* The chunks refused behind this one must not wind back a retry that has begun. */
        stream->attempt++;
        stream->next_sample = chunk->first_sample;
    }
    frames->resume_sample = stream->opening.start_sample;
}

void bfly_streams_advance(bfly_call *call)
{
    for (size_t i = 0; i < call->reply.chunk_count; i++) {
        bfly_call_chunk *chunk = &call->chunks[i];
        if (chunk->frames.stream)
            advance(chunk->frames.stream, chunk);
        else
            refuse(&chunk->frames, BFLY_CANCELLED, "the stream has been moved or freed");
    }
}
