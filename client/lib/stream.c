#include "client/lib/stream.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/request.h"
#include "core/base/formats.h"
#include "core/base/half.h"
#include "core/base/outputs.h"
#include "core/base/settings_audio.h"
#include "core/stages/finisher.h"

static_assert((int)BFLY_CHUNKS_PER_PUSH <= (int)BFLY_MAX_CHUNKS, "a push must fit its message");

struct bfly_stream {
    bfly_client *client; /* NULL once that is disconnected */
    LIST_ENTRY(bfly_stream) link;
    uint32_t connection; /* the number of the one that it was opened on */

    /* What opens it again: start_sample and start_frame follow the frames given to the caller. */
    bfly_v1_OpenStream opening;
    uint32_t outputs;
    uint32_t deadline_ms;
    size_t sample_size; /* bytes, of all channels */

    bfly_v1_Description described;
    bfly_description description;
    bfly_origin origin;

    uint64_t next_sample; /* where the next chunk starts, if those in flight are all taken */
    uint32_t attempt;     /* counts the times that next_sample was wound back */
    size_t chunks_owed;   /* sent, and not yet given back to the caller */
    bool closed;
    bool partial;      /* its daemon did not compute its first frames */
    float *finisher;   /* from a deferred stream's close */
    bfly_call *opened; /* the reply to its opening, while that has warnings to pass on; else NULL */
};

/* NULL if its client has left the connection that it was open on. */
static bfly_connection *connection_of(const bfly_stream *stream)
{
    return bfly_client_connection(stream->client, stream->connection);
}

/* It cannot fail, since a lost connection has ended the stream too. */
static void abort_on_daemon(bfly_connection *connection, uint32_t id)
{
    bfly_v1_Request request = {
        .which_body = bfly_v1_Request_push_tag,
        .body.push = {.chunks_count = 1, .chunks = {{.stream = id, .abort = true}}},
    };
    bfly_connection_tell(connection, &request, NULL);
}

static bool is_deferred(const bfly_v1_OpenStream *opening, const bfly_v1_Description *described)
{
    return opening->clip_mode == bfly_v1_CLIP_MODE_DEFERRED && described->clip_wide &&
           described->segment_frames == 0;
}

/* Gives `opening` its id on `client`, which with `leave` leaves its connection for one that takes
 * the stream. `warned` may be NULL, and gets a reply that has warnings. */
static bfly_status open_on_daemon(bfly_client *client, bool leave, bfly_v1_OpenStream *opening,
                                  bfly_v1_Description *described, bfly_call **warned,
                                  bfly_error *error)
{
    bfly_uploads_touch(client, opening->features.model);
    opening->stream = ++client->last_stream_id;
    bfly_v1_Request request = {.which_body = bfly_v1_Request_open_stream_tag,
                               .body.open_stream = *opening};
    bfly_call *call = NULL;
    BFLY_TRY(leave ? bfly_reconnect(client, &request, &call, error)
                   : bfly_client_ask(client, &request, bfly_v1_Reply_description_tag, NULL, 0,
                                     &call, error));
    *described = call->header->body.description;
    if (opening->features.float16 && described->width && !is_deferred(opening, described) &&
        !bfly_format_is_half((bfly_format)described->format)) {
        bfly_call_free(call);
        abort_on_daemon(&client->connection, opening->stream);
        return bfly_refuse_float32(error);
    }
    if (warned && call->reply.warning_count > 0)
        *warned = call;
    else
        bfly_call_free(call);
    return BFLY_OK;
}

static void attach(bfly_stream *stream, bfly_client *client, const bfly_v1_OpenStream *opening,
                   const bfly_v1_Description *described)
{
    stream->client = client;
    stream->connection = client->connection.number;
    LIST_INSERT_HEAD(&client->streams, stream, link);
    client->connection.open_streams++;
    stream->opening = *opening;
    stream->described = *described;
    bfly_description_read(&stream->described, &stream->description, &stream->origin);
    stream->next_sample = opening->start_sample;
    stream->chunks_owed = 0;
    stream->partial = opening->start_frame > 0;

    /* Version numbers differ between daemons, and hashes do not. */
    char *model = stream->opening.features.model;
    if (*stream->origin.model_hash && (opening->pin_model || strchr(model, '@')))
        snprintf(model, sizeof stream->opening.features.model, "%s@%s", stream->origin.model_name,
                 stream->origin.model_hash);
}

static void forget_in(const struct bfly_call_list *calls, const bfly_stream *stream)
{
    for (bfly_call *call = TAILQ_FIRST(calls); call; call = TAILQ_NEXT(call, link))
        for (size_t i = 0; i < call->reply.chunk_count; i++)
            if (call->chunks[i].frames.stream == stream)
                call->chunks[i].frames.stream = NULL;
}

static void detach(bfly_stream *stream)
{
    bfly_client *client = stream->client;
    if (!client)
        return;
    bfly_connection *connection = connection_of(stream);
    if (stream->chunks_owed > 0) {
        if (connection)
            forget_in(&connection->unanswered, stream);
        forget_in(&client->inbox.in_parts, stream);
        forget_in(&client->inbox.ready, stream);
    }
    if (connection && !stream->closed) {
        connection->open_streams--;
        abort_on_daemon(connection, stream->opening.stream);
    }
    LIST_REMOVE(stream, link);
    stream->client = NULL;
    bfly_client_close_former(client, false);
}

void bfly_streams_orphan(bfly_client *client)
{
    for (bfly_stream *each = LIST_FIRST(&client->streams); each; each = LIST_NEXT(each, link))
        each->client = NULL;
}

bfly_status bfly_stream_open(bfly_client *client, const bfly_request *request, bfly_stream **stream,
                             bfly_error *error)
{
    *stream = NULL;
    bfly_wire_request converted;
    BFLY_TRY(bfly_request_convert(request, &converted, error));
    const bfly_request *fields = &converted.fields;
    if ((fields->frame_length && fields->outputs != BFLY_INVERSE_STFT) || fields->clip_count)
        return BFLY_FAIL(error, BFLY_INVALID, "a stream takes audio, not frames or several clips");
    if (fields->flags & BFLY_REQUEST_EACH_CHANNEL)
        return BFLY_FAIL(error, BFLY_INVALID, "a stream has one result: open one for each channel");
    bfly_v1_OpenStream opening = {
        .has_features = true,
        .features = converted.features,
        .has_audio = true,
        .audio = converted.audio,
        .clip_mode = (bfly_v1_ClipMode)fields->clip_mode,
        .pin_model = fields->pin_model,
        .start_sample = fields->start_sample,
        .start_frame = fields->start_frame,
        .length = fields->length,
    };
    bfly_v1_Description described;
    bfly_call *warned = NULL;
    BFLY_TRY(open_on_daemon(client, false, &opening, &described, &warned, error));

    bfly_stream *created = NULL;
    bfly_status status = BFLY_OK;
    if (fields->frame_length)
        status = bfly_spectrum_width_check(&(bfly_settings){.n_fft = (int32_t)described.n_fft},
                                           fields->frame_length, error);
    if (status == BFLY_OK && !(created = calloc(1, sizeof *created)))
        status = BFLY_FAIL_MEMORY(error);
    if (!created) {
        bfly_call_free(warned);
        abort_on_daemon(&client->connection, opening.stream);
        return status;
    }
    created->opened = warned;
    created->outputs = fields->outputs;
    created->deadline_ms = fields->deadline_ms;
    created->sample_size = bfly_format_size(fields->format) * BFLY_MAX(1, fields->channels);
    attach(created, client, &opening, &described);
    *stream = created;
    return BFLY_OK;
}

const bfly_description *bfly_stream_description(const bfly_stream *stream)
{
    return &stream->description;
}

bfly_status bfly_stream_move(bfly_stream *stream, bfly_client *client, uint64_t *resume_sample,
                             bfly_error *error)
{
    if (stream->closed)
        return BFLY_FAIL(error, BFLY_CONFLICT, "a closed stream cannot be moved");
    /* Open streams are all that keeps a client with a daemon that is stopping. */
    bool leave = stream->client == client && client->connection.stopping &&
                 bfly_client_can_reconnect(client) && !bfly_reconnect_is_due(client);
    bfly_v1_OpenStream opening = stream->opening;
    bfly_v1_Description described;
    BFLY_TRY(open_on_daemon(client, leave, &opening, &described, NULL, error));
    if (strcmp(described.origin.settings_hash, stream->origin.settings_hash) != 0) {
        abort_on_daemon(&client->connection, opening.stream);
        return BFLY_FAIL(error, BFLY_CONFLICT,
                         "%s would compute this stream with other settings: hash %s, not %s",
                         client->connection.address, described.origin.settings_hash,
                         stream->origin.settings_hash);
    }
    detach(stream);
    attach(stream, client, &opening, &described);
    *resume_sample = opening.start_sample;
    return BFLY_OK;
}

/* Does here what one daemon would have done, had it seen the whole clip. */
static bfly_status finish_whole(const bfly_stream *stream, float *frames, uint64_t count,
                                bfly_error *error)
{
    if (count != stream->opening.start_frame)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a moved stream is finished in one call, with all its %" PRIu64 " frames",
                         stream->opening.start_frame);
    bfly_settings_request request = {.outputs = BFLY_MEL,
                                     .model_front_end = stream->description.settings};
    bfly_settings settings;
    BFLY_TRY(bfly_settings_resolve(&request, &settings, error));
    bfly_chain chain;
    bfly_chain_lay_out(&settings, &chain);
    if ((uint32_t)chain.width != stream->description.width)
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's settings do not fit its frames");
    return bfly_chain_ends_with_finisher(&chain)
               ? bfly_finish_deferred(&chain, frames, (int64_t)count, error)
               : BFLY_OK;
}

bfly_status bfly_stream_finish(const bfly_stream *stream, float *frames, uint64_t count,
                               bfly_error *error)
{
    const bfly_description *description = &stream->description;
    if (!is_deferred(&stream->opening, &stream->described) || count == 0)
        return BFLY_OK;
    if (!stream->finisher)
        return BFLY_FAIL(error, BFLY_CONFLICT,
                         "frames can be finished once their stream is closed");
    if (stream->partial)
        BFLY_TRY(finish_whole(stream, frames, count, error));
    else
        bfly_finisher_apply(stream->finisher, (int32_t)description->width, frames, (int64_t)count,
                            frames);
    return stream->opening.features.float16
               ? bfly_half_round(frames, count * description->width, frames, error)
               : BFLY_OK;
}

void bfly_stream_free(bfly_stream *stream)
{
    if (!stream)
        return;
    detach(stream);
    bfly_call_free(stream->opened);
    free(stream->finisher);
    free(stream);
}

static bfly_status check_chunks(bfly_client *client, const bfly_chunk *chunks, size_t count,
                                bfly_error *error)
{
    if (count == 0 || count > BFLY_CHUNKS_PER_PUSH)
        return BFLY_FAIL(error, BFLY_INVALID, "a push has 1 to %d chunks, not %zu",
                         BFLY_CHUNKS_PER_PUSH, count);
    size_t size = 0;
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        if (!chunks[i].stream || chunks[i].stream->client != client)
            return BFLY_FAIL(error, BFLY_INVALID, "chunk %zu is not for a stream of this client",
                             i);
        const bfly_connection *connection = connection_of(chunks[i].stream);
        if (!connection && chunks[i].stream->closed)
            return BFLY_FAIL(error, BFLY_NOT_FOUND, "the stream of chunk %zu is closed", i);
        if (!connection)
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
        limit = BFLY_MIN(limit, connection->server.max_payload);
    }
    return bfly_payload_check(size, limit, error);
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
        sent->has_input = bfly_buffers_locate(&stream->client->buffers, chunk->samples, chunk->size,
                                              1, &sent->input);
        sent->has_output = bfly_buffers_locate(&stream->client->buffers, chunk->result,
                                               chunk->result_size, sizeof(float), &sent->output);
        /* Buffers follow the present connection, so a former one gets copies. */
        if (stream->connection != stream->client->connection.number) {
            call->chunks[i].copy_result = sent->has_output;
            sent->has_input = sent->has_output = false;
        }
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

/* For checked chunks of one connection. It takes `call`, as bfly_connection_send() does. */
static bfly_status send_push(bfly_connection *connection, const bfly_chunk *chunks, size_t count,
                             bfly_call *call, bfly_error *error)
{
    if (!call)
        return BFLY_FAIL_MEMORY(error);
    bfly_v1_Request request;
    struct iovec parts[BFLY_CHUNKS_PER_PUSH];
    size_t part_count = build_push(chunks, call, &request, parts);
    BFLY_TRY(bfly_connection_send(connection, call, &request, parts, part_count, error));
    for (size_t i = 0; i < count; i++) {
        bfly_stream *stream = chunks[i].stream;
        stream->next_sample += chunks[i].gap + chunks[i].size / stream->sample_size;
        stream->chunks_owed++;
    }
    return BFLY_OK;
}

/* A push with one part for each connection that has chunks in it; NULL if there is no memory. */
static bfly_call *create_in_parts(bfly_client *client, const bfly_chunk *chunks, size_t count,
                                  uint64_t tag)
{
    bfly_call *whole = bfly_call_create(BFLY_CALL_SUBMITTED, bfly_v1_Reply_pushed_tag, count);
    if (!whole || !(whole->header = calloc(1, sizeof *whole->header))) /* for the warnings */
        goto failed;
    whole->reply.tag = tag;
    bfly_call *last = whole;
    const bfly_connection *each = &client->connection;
    do {
        uint32_t places[BFLY_CHUNKS_PER_PUSH], found = 0;
        for (uint32_t i = 0; i < count; i++)
            if (chunks[i].stream->connection == each->number)
                places[found++] = i;
        if (found == 0)
            continue;
        last = last->next_part = bfly_call_create(BFLY_CALL_PART, bfly_v1_Reply_pushed_tag, found);
        if (!last)
            goto failed;
        last->reply.tag = tag;
        for (size_t i = 0; i < found; i++) {
            last->chunks[i].place = places[i];
            whole->chunks[places[i]].frames.stream = chunks[places[i]].stream;
        }
    } while ((each = each->next) != &client->connection);
    return whole;

failed:
    bfly_call_free(whole);
    return NULL;
}

static bfly_status submit_in_parts(bfly_client *client, const bfly_chunk *chunks, size_t count,
                                   uint64_t tag, bfly_error *error)
{
    bfly_call *whole = create_in_parts(client, chunks, count, tag);
    if (!whole)
        return BFLY_FAIL_MEMORY(error);
    for (bfly_call *part = whole->next_part; part; part = part->next_part) {
        bfly_chunk own[BFLY_CHUNKS_PER_PUSH];
        for (size_t i = 0; i < part->reply.chunk_count; i++)
            own[i] = chunks[part->chunks[i].place];
        send_push(connection_of(chunks[part->chunks[0].place].stream), own, part->reply.chunk_count,
                  part, NULL);
    }
    TAILQ_INSERT_TAIL(&client->inbox.in_parts, whole, link);
    client->inbox.owed++;
    return BFLY_OK;
}

bfly_status bfly_submit_push(bfly_client *client, const bfly_chunk *chunks, size_t count,
                             uint64_t tag, bfly_error *error)
{
    BFLY_TRY(check_chunks(client, chunks, count, error));
    bool mixed = false;
    for (size_t i = 1; i < count; i++)
        mixed |= chunks[i].stream->connection != chunks->stream->connection;
    /* A push for one daemon must not overtake an earlier one that waits for two. */
    if (mixed || !TAILQ_EMPTY(&client->inbox.in_parts))
        return submit_in_parts(client, chunks, count, tag, error);
    bfly_call *call = bfly_call_create(BFLY_CALL_SUBMITTED, bfly_v1_Reply_pushed_tag, count);
    BFLY_TRY(send_push(connection_of(chunks->stream), chunks, count, call, error));
    call->reply.tag = tag;
    return BFLY_OK;
}

static bfly_status push_once(const bfly_chunk *chunk, bfly_reply **reply, bfly_error *error)
{
    bfly_client *client = chunk->stream->client;
    BFLY_TRY(check_chunks(client, chunk, 1, error));
    bfly_call *call = bfly_call_create(BFLY_CALL_AWAITED, bfly_v1_Reply_pushed_tag, 1);
    BFLY_TRY(send_push(connection_of(chunk->stream), chunk, 1, call, error));
    bfly_connection_await(connection_of(chunk->stream), call);
    bfly_streams_advance(call);
    bfly_client_close_former(client, false);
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
    size_t value_size = bfly_format_size(stream->description.format);
    if (frames->size != frames->count * stream->description.width * value_size)
        refuse(frames, BFLY_PROTOCOL, "the daemon's frames have the wrong size");
    else if (frames->status == BFLY_OK && chunk->closing_size > 0)
        take_closing(stream, chunk);

    if (chunk->copy_result && frames->status == BFLY_OK && frames->size <= chunk->result.size)
        frames->values = memcpy(chunk->result.bytes, frames->values, frames->size);

    stream->chunks_owed--;
    /* A stream that ended with its daemon or device is not closed: it can go on elsewhere. */
    if (frames->closed && frames->status == BFLY_OK) {
        bfly_connection *connection = connection_of(stream);
        if (connection && !stream->closed)
            connection->open_streams--;
        stream->closed = true;
    }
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

/* bfly_stream_open() has no reply to give, so its warnings go with the first push's that has room.
 */
static void pass_on_warnings(bfly_stream *stream, bfly_call *call)
{
    if (bfly_call_add_warnings(call, &stream->opened->reply)) {
        bfly_call_free(stream->opened);
        stream->opened = NULL;
    }
}

void bfly_streams_advance(bfly_call *call)
{
    for (size_t i = 0; i < call->reply.chunk_count; i++) {
        bfly_call_chunk *chunk = &call->chunks[i];
        bfly_stream *stream = chunk->frames.stream;
        if (stream)
            advance(stream, chunk);
        else
            refuse(&chunk->frames, BFLY_CANCELLED, "the stream has been moved or freed");
        if (stream && stream->opened && chunk->frames.status == BFLY_OK)
            pass_on_warnings(stream, call);
    }
}
