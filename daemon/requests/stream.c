#include "daemon/requests/stream.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/requests/features.h"
#include "daemon/requests/kinds.h"

static int compare_ids(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a;
    uint32_t second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static stream **recent_slot(const connection *owner, uint32_t id)
{
    const uint64_t scatter = 0x9e3779b1; /* so that connections that count from 1 do not collide */
    return &owner->server->recent_streams[(owner->number * scatter + id) % RECENT_STREAMS];
}

stream *stream_find(connection *owner, uint32_t id)
{
    stream **recent = recent_slot(owner, id);
    if (*recent && (*recent)->id == id && (*recent)->connection == owner)
        return *recent;
    stream **found = tfind(&id, &owner->stream_tree, compare_ids);
    if (found)
        *recent = *found;
    return found ? *found : NULL;
}

void stream_release(stream *self)
{
    if (--self->references > 0)
        return;
    bfly_stream_state_close(&self->state);
    plan_release(self->plan);
    plan_release(self->next_plan);
    memory_release(&self->memory);
    free(self);
}

void stream_close(stream *self)
{
    if (!self->open)
        return;
    self->open = false;
    *recent_slot(self->connection, self->id) = NULL;
    tdelete(self, &self->connection->stream_tree, compare_ids);
    list_remove(&self->link);
    self->connection->server->metrics.streams--;
    stream_release(self);
}

void streams_close_all(connection *owner)
{
    LIST_EACH (link, &owner->streams)
        stream_close(CONTAINER_OF(link, stream, link));
}

/* ---- Swaps ---- */

static void adopt_next_plan(stream *self)
{
    cached_plan *next = self->next_plan;
    if (!next || next->compiling)
        return;
    self->next_plan = NULL;
    bool usable = plan_check(next, self->route, NULL) == BFLY_OK;
    if (!usable)
        log_limited(
            &next->cache->log, uv_now(next->cache->loop), LOG_LEVEL_WARNING,
            "a stream stays on an old version of %s, as the new one's plan could not be made",
            next->key.model->version.name);
    plan_release(usable ? self->plan : next);
    if (usable)
        self->plan = next;
}

cached_plan *stream_current_plan(stream *self)
{
    adopt_next_plan(self);
    return plan_retain(self->plan);
}

/* A running stream keeps its settings, so a version that needs others does not reach it. */
static bool can_take(const stream *self, const loaded_model *model)
{
    const loaded_model *present = self->plan->key.model;
    return model->checkpoint.n_fft == present->checkpoint.n_fft &&
           (!self->uses_model_front_end ||
            strcmp(model->front_end_hash, present->front_end_hash) == 0);
}

static void follow_swap(stream *self, loaded_model *model)
{
    plan_key key = self->plan->key;
    if (!self->follows_swaps || strcmp(key.model->version.name, model->version.name) != 0 ||
        !can_take(self, model))
        return;
    key.model = model;
    plan_release(self->next_plan);
    self->next_plan = NULL;
    if (plan_acquire(self->plan->cache, &key, &self->next_plan, NULL) == BFLY_OK)
        adopt_next_plan(self);
}

void streams_follow_swap(connection *owner, loaded_model *model)
{
    LIST_EACH (link, &owner->streams)
        follow_swap(CONTAINER_OF(link, stream, link), model);
}

/* ---- OpenStream ---- */

enum {
    TYPICAL_CHUNKS_A_SECOND = 10 /* a stream is placed before any of its chunks is seen */
};

/* What admission has worked out. */
typedef struct opening {
    bfly_conversion conversion;
    uint64_t size; /* the stream's share of what the request reserved */
    double backlog_reply;
} opening;

static bfly_stream_start start_of(const bfly_v1_OpenStream *open)
{
    return (bfly_stream_start){(bfly_clip_mode)open->clip_mode,
                               (int64_t)BFLY_MIN(open->start_sample, INT64_MAX),
                               (int64_t)BFLY_MIN(open->start_frame, INT64_MAX)};
}

/* Whether a short chunk always takes little time: it never ends a segment or a block of soxr's. */
static bool is_steady(const bfly_settings *settings, const bfly_conversion *conversion)
{
    int64_t backlog_frames =
        (bfly_feed_backlog(settings, conversion) + settings->pad) / settings->hop;
    return settings->n_fft <= BFLY_USUAL_N_FFT && backlog_frames <= WORK_BRIEF_COST &&
           !bfly_settings_clip_length(settings) &&
           (conversion->filter || !bfly_conversion_resamples(conversion));
}

static bfly_status check_room(const request *self, uint32_t id, bfly_error *error)
{
    const server *owner = self->server;
    if (stream_find(self->connection, id))
        return BFLY_FAIL(error, BFLY_CONFLICT, "stream %u is already open on this connection", id);
    if (owner->metrics.streams >= owner->config.max_streams)
        return BFLY_FAIL(error, BFLY_OVERLOADED, "the daemon is at its max_streams of %" PRIu64,
                         owner->config.max_streams);
    return BFLY_OK;
}

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    const bfly_v1_OpenStream *open = &header->body.open_stream;
    feature_input input = {
        .clip_count = 1, .length = open->audio.rate / TYPICAL_CHUNKS_A_SECOND, .is_stream = true};
    BFLY_TRY(check_room(self, open->stream, error));
    BFLY_TRY(features_check_audio(&open->audio, false, &input.pcm, error));
    BFLY_TRY(features_admit(self, &open->features, &input, error));
    const bfly_extractor *extractor = &self->plan->cpu;
    bfly_stream_start start = start_of(open);
    BFLY_TRY(bfly_stream_check(extractor, &start, error));
    if (self->plan->references == 1 && !list_is_empty(&self->connection->streams) &&
        plan_cache_is_crowded(&self->server->plans))
        return BFLY_FAIL(error, BFLY_OVERLOADED,
                         "open streams hold too many different settings and models for this "
                         "connection to add another; close some, or raise memory_limit");

    bfly_conversion conversion = bfly_extractor_conversion(extractor, &input.pcm);
    bfly_stream_sizes sizes = bfly_stream_sizes_of(extractor, &conversion);
    BFLY_TRY(features_check_size(self->server, &self->plan->key.settings, sizes.backlog_frames, 0,
                                 sizes.backlog_bytes, error));
    uint64_t size = sizeof(stream) + (uint64_t)(sizes.state + sizes.backlog_bytes);
    BFLY_TRY(request_reserve(self, sizeof(opening), size, true, error));
    *(opening *)self->state = (opening){conversion, size, sizes.backlog_bytes};
    return BFLY_OK;
}

static bfly_status set_up(stream *self, const bfly_v1_OpenStream *open, bfly_error *error)
{
    bfly_stream_start start = start_of(open);
    BFLY_TRY(
        bfly_stream_state_open(&self->state, &self->plan->cpu, &self->conversion, &start, error));
    if (!tsearch(self, &self->connection->stream_tree, compare_ids))
        return BFLY_FAIL_MEMORY(error);
    self->open = true;
    list_append(&self->connection->streams, &self->link);
    self->connection->server->metrics.streams++;
    return BFLY_OK;
}

static bfly_status start(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    const bfly_v1_OpenStream *open = &header->body.open_stream;
    const opening *admitted = self->state;
    stream *made = malloc(sizeof *made);
    if (!made)
        return BFLY_FAIL_MEMORY(error);
    const char *model = open->features.model;
    *made = (stream){
        .id = open->stream,
        .connection = self->connection,
        .references = 1,
        .memory = memory_split(&self->memory, admitted->size),
        .backlog_reply = admitted->backlog_reply,
        .plan = plan_retain(self->plan),
        .route = self->route,
        .has_brief_chunks = is_steady(&self->plan->key.settings, &admitted->conversion),
        .follows_swaps = model[0] && !strchr(model, '@') && !open->pin_model,
        .uses_model_front_end = !open->features.preset[0],
        .conversion = admitted->conversion,
    };
    list_init(&made->chunks);
    bfly_status status = set_up(made, open, error);
    if (status != BFLY_OK) {
        stream_release(made);
        return status;
    }

    /* The version may have been swapped out while this request waited for its plan. */
    const loaded_model *used = self->plan->key.model;
    if (made->follows_swaps && !used->version.active) {
        loaded_model *active = registry_active(&self->server->registry, used->version.name);
        if (active)
            follow_swap(made, active);
    }
    request_send(self, features_describe(self), NULL, 0);
    return BFLY_OK;
}

const request_kind open_stream_kind = {
    .name = "open_stream", .flags = REQUEST_NEW_WORK, .admit = admit, .start = start};
