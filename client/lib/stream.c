/* Opening, moving, finishing and freeing streams. push.c has what comes between. */
#include "client/lib/stream.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/reconnect.h"
#include "client/lib/request.h"
#include "client/lib/uploads.h"
#include "core/base/outputs.h"
#include "core/stages/chain.h"

static size_t format_size(bfly_format format)
{
    return format == BFLY_MULAW || format == BFLY_ALAW ? 1 : format == BFLY_S16 ? 2 : 4;
}

static void abort_on_daemon(bfly_client *client, uint32_t id)
{
    bfly_v1_Request request = {
        .which_body = bfly_v1_Request_push_tag,
        .body.push = {.chunks_count = 1, .chunks = {{.stream = id, .abort = true}}},
    };
    bfly_client_tell(client, &request, NULL); /* A lost connection has ended the stream too. */
}

/* Gives `opening` its id on `client`. */
static bfly_status open_on_daemon(bfly_client *client, bfly_v1_OpenStream *opening,
                                  bfly_v1_Description *described, bfly_error *error)
{
    bfly_uploads_touch(client, opening->features.model);
    opening->stream = ++client->last_stream_id;
    bfly_v1_Request request = {.which_body = bfly_v1_Request_open_stream_tag,
                               .body.open_stream = *opening};
    bfly_call *call = NULL;
    BFLY_TRY(
        bfly_client_ask(client, &request, bfly_v1_Reply_description_tag, NULL, 0, &call, error));
    *described = call->header->body.description;
    bfly_call_free(call);
    return BFLY_OK;
}

static void attach(bfly_stream *stream, bfly_client *client, const bfly_v1_OpenStream *opening,
                   const bfly_v1_Description *described)
{
    stream->client = client;
    stream->connection = client->server.reconnections;
    LIST_INSERT_HEAD(&client->streams, stream, link);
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
    if (stream->chunks_owed > 0) {
        forget_in(&client->unanswered, stream);
        forget_in(&client->ready, stream);
    }
    if (!stream->closed && !bfly_stream_is_stranded(stream))
        abort_on_daemon(client, stream->opening.stream);
    LIST_REMOVE(stream, link);
    stream->client = NULL;
}

bool bfly_streams_are_open(const bfly_client *client)
{
    for (bfly_stream *each = LIST_FIRST(&client->streams); each; each = LIST_NEXT(each, link))
        if (!each->closed && !bfly_stream_is_stranded(each))
            return true;
    return false;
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
    if (fields->frame_length || fields->clip_count)
        return BFLY_FAIL(error, BFLY_INVALID, "a stream takes audio, not frames or several clips");
    bfly_v1_OpenStream opening = {
        .has_features = true,
        .features = converted.features,
        .has_audio = true,
        .audio = converted.audio,
        .clip_mode = (bfly_v1_ClipMode)fields->clip_mode,
        .pin_model = fields->pin_model,
        .start_sample = fields->start_sample,
        .start_frame = fields->start_frame,
    };
    bfly_v1_Description described;
    BFLY_TRY(open_on_daemon(client, &opening, &described, error));

    bfly_stream *created = calloc(1, sizeof *created);
    if (!created) {
        abort_on_daemon(client, opening.stream);
        return BFLY_FAIL_MEMORY(error);
    }
    created->outputs = fields->outputs;
    created->deadline_ms = fields->deadline_ms;
    created->sample_size = format_size(fields->format) * BFLY_MAX(1, fields->channels);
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
    /* Open streams are all that keeps a client with a daemon that is going away. */
    if (stream->client == client && client->server.going_away && client->watcher >= 0 &&
        !bfly_reconnect_is_due(client))
        BFLY_TRY(bfly_reconnect(client, error));
    bfly_v1_OpenStream opening = stream->opening;
    bfly_v1_Description described;
    BFLY_TRY(open_on_daemon(client, &opening, &described, error));
    if (strcmp(described.origin.settings_hash, stream->origin.settings_hash) != 0) {
        abort_on_daemon(client, opening.stream);
        return BFLY_FAIL(error, BFLY_CONFLICT,
                         "%s would compute this stream with other settings: hash %s, not %s",
                         client->address, described.origin.settings_hash,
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
    if ((uint32_t)bfly_settings_frame_floats(&settings) != stream->description.width)
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's settings do not fit its frames");
    bfly_chain_run_clip(&settings, frames, (int64_t)count, 0);
    return BFLY_OK;
}

bfly_status bfly_stream_finish(const bfly_stream *stream, float *frames, uint64_t count,
                               bfly_error *error)
{
    const bfly_description *description = &stream->description;
    if (stream->opening.clip_mode != bfly_v1_CLIP_MODE_DEFERRED || !description->clip_wide ||
        description->segment_frames > 0 || count == 0)
        return BFLY_OK;
    if (!stream->finisher)
        return BFLY_FAIL(error, BFLY_CONFLICT,
                         "frames can be finished once their stream is closed");
    if (stream->partial)
        return finish_whole(stream, frames, count, error);
    bfly_finisher_apply(stream->finisher, (int32_t)description->width, frames, (int64_t)count);
    return BFLY_OK;
}

void bfly_stream_free(bfly_stream *stream)
{
    if (!stream)
        return;
    detach(stream);
    free(stream->finisher);
    free(stream);
}
