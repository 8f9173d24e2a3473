/* Clips and ragged batches, into the caller's memory. */
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "client/engine/handle.h"
#include "core/engine/clips.h"
#include "core/engine/runner.h"

enum {
    /* Short clips run together up to about this many frames, which fill the vectors and are still
     * in the cache for the stages. */
    GROUP_FRAMES = 512
};

/* One clip on its way, or one channel of it if each has a result. */
typedef struct member {
    bfly_clips clips;
    int64_t segment_count; /* negative without the setting `segment` */
    bfly_matrix matrix;    /* of each segment, as the engine computes it */
    int64_t rows;          /* and as the caller gets it */
    size_t computed_size;  /* bytes, as the engine computes it */
    bfly_engine_shape shape;
    char *result;
    float *gains; /* or NULL */
} member;

static size_t members_per_clip(const bfly_engine *engine)
{
    return engine->each_channel ? (size_t)engine->conversion.pcm.channels : 1;
}

/* Of the member's whole clip. */
static bfly_status whole_shape(const bfly_engine *engine, const member *clip,
                               bfly_engine_shape *shape, bfly_error *error)
{
    *shape = clip->shape;
    if (!engine->each_channel)
        return BFLY_OK;
    if (shape->rank == BFLY_COUNT(shape->axes))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "complex float16 for each channel and segment would need five axes; use "
                         "float32, or ask for one channel at a time");
    memmove(shape->axes + 1, shape->axes, shape->rank++ * sizeof *shape->axes);
    shape->axes[0] = members_per_clip(engine);
    shape->size *= shape->axes[0];
    return bfly_engine_check_memory((double)shape->size, error);
}

static bfly_status pad(const bfly_engine *engine, uint64_t padded_frames, member *clip,
                       bfly_error *error)
{
    if (!engine->extractor.frame_floats || clip->segment_count >= 0)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "only frames can be padded, and not with the setting segment");
    if (padded_frames < (uint64_t)clip->rows)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the clip has %" PRId64 " frames, more than the padded_frames of %" PRIu64,
                         clip->rows, padded_frames);
    BFLY_TRY(bfly_engine_check_memory(
        (double)padded_frames * engine->extractor.frame_floats * sizeof(float), error));
    clip->rows = (int64_t)padded_frames;
    return BFLY_OK;
}

static bfly_status measure(const bfly_engine *engine, size_t size, size_t channel,
                           const bfly_engine_call *call, member *clip, bfly_error *error)
{
    const bfly_settings *settings = &engine->extractor.plan->settings;
    bfly_clips *clips = &clip->clips;
    *clips = (bfly_clips){.conversion = engine->conversion, .asked_length = call->length};
    if (engine->each_channel)
        clips->conversion.pcm.channel = (int32_t)channel + 1;
    BFLY_TRY(bfly_engine_check_rate(engine, engine->frame_length, error));
    if (size > BFLY_MAX_START_SAMPLE)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "a clip of %zu bytes is over the limit of %" PRId64,
                         size, BFLY_MAX_START_SAMPLE);
    BFLY_TRY(
        bfly_clips_measure(&clips->conversion.pcm, size, 0, engine->frame_length, clips, error));
    BFLY_TRY(bfly_clips_check(settings, clips, error));
    bfly_clip_sizes sizes = bfly_clips_sizes(settings, clips);
    double copies = bfly_form_is_plain(engine->form) ? 1 : 2;
    BFLY_TRY(bfly_engine_check_memory(copies * sizes.result_bytes + sizes.scratch_bytes, error));

    bfly_extent extent = bfly_clips_extent(settings, clips);
    clip->segment_count = settings->segment > 0 ? extent.clip_count : -1;
    clip->matrix =
        bfly_result_matrix(settings, bfly_output_kind_of(settings->outputs), extent.frame_count);
    clip->rows = clip->matrix.rows;
    clip->computed_size = (size_t)sizes.result_bytes;
    if (call->padded_frames)
        BFLY_TRY(pad(engine, call->padded_frames, clip, error));
    bfly_matrix padded = {clip->rows, clip->matrix.columns, clip->matrix.format};
    clip->shape = bfly_form_shape(engine->form, clip->segment_count, padded);
    clip->shape.frame_count = (uint64_t)bfly_chain_frames(settings, extent.frame_count);
    bfly_form_note_valid(&clip->shape, bfly_clips_valid_counts(settings, clips));
    return BFLY_OK;
}

bfly_status bfly_engine_measure(const bfly_engine *engine, size_t size,
                                const bfly_engine_call *call, bfly_engine_shape *shape,
                                bfly_error *error)
{
    bfly_engine_call own;
    member clip;
    BFLY_TRY(bfly_engine_read_call(call, &own, error));
    BFLY_TRY(measure(engine, size, 0, &own, &clip, error));
    return whole_shape(engine, &clip, shape, error);
}

static bfly_status admit(const bfly_engine *engine, const bfly_engine_clip *given, size_t channel,
                         const bfly_engine_call *call, member *clip, bfly_error *error)
{
    static const float no_samples;
    const bfly_pcm *pcm = &engine->conversion.pcm;
    size_t alignment = BFLY_MIN(bfly_pcm_stride(pcm) / (size_t)pcm->channels, sizeof(float));
    if (given->size && (!given->samples || (uintptr_t)given->samples % alignment))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the samples must be in memory that starts at a multiple of %zu bytes",
                         alignment);
    BFLY_TRY(measure(engine, given->size, channel, call, clip, error));
    clip->clips.bytes = given->size ? given->samples : (const void *)&no_samples;
    bfly_engine_shape whole;
    BFLY_TRY(whole_shape(engine, clip, &whole, error));
    BFLY_TRY(bfly_engine_check_room(&whole, given->result, given->result_size, error));
    clip->result = whole.size ? (char *)given->result + channel * clip->shape.size : given->result;
    return BFLY_OK;
}

/* Takes the pass's result to the caller's, unless it was computed there. */
static bfly_status deliver(const bfly_engine *engine, const member *clip,
                           const bfly_clip_pass *pass, char *result, bfly_error *error)
{
    if (clip->shape.size == 0)
        return BFLY_OK;
    if (bfly_form_is_plain(engine->form)) {
        memset(result + clip->computed_size, 0, clip->shape.size - clip->computed_size);
        return BFLY_OK;
    }
    bfly_matrix matrix = {clip->rows, clip->matrix.columns, clip->matrix.format};
    size_t count = (size_t)pass->base.extent.clip_count;
    for (size_t i = 0; i < count; i++) {
        int64_t held_rows = pass->base.frames ? bfly_pass_written_frames(&pass->base, (int64_t)i)
                                              : clip->matrix.rows;
        BFLY_TRY(bfly_form_write(
            engine->form, matrix, pass->result + i * (clip->computed_size / count / sizeof(float)),
            held_rows, clip->matrix.rows, result + i * (clip->shape.size / count), error));
    }
    return BFLY_OK;
}

/* One call's way through its clips. */
typedef struct progress {
    bfly_engine *engine;
    bfly_workspace *workspace;
    bfly_engine_call call;
    bfly_watch watch;
    const bfly_engine_clip *clips;
    size_t count, done_count; /* members */
    size_t gain_count;        /* of the members that have been admitted */
} progress;

static bfly_status place_gains(progress *self, member *clip, bfly_error *error)
{
    clip->gains = NULL;
    if (!self->call.gains)
        return BFLY_OK;
    size_t rows = clip->segment_count < 0 ? 1 : (size_t)clip->segment_count;
    size_t count = rows * self->engine->description.band_count;
    BFLY_TRY(bfly_engine_check_gains(self->engine, &self->call, self->gain_count + count, error));
    clip->gains = memset(self->call.gains + self->gain_count, 0, count * sizeof(float));
    self->gain_count += count;
    return BFLY_OK;
}

static bfly_status run_group(progress *self, const member *group, size_t count, bfly_error *error)
{
    const bfly_engine *engine = self->engine;
    bool staged = !bfly_form_is_plain(engine->form);
    size_t staging_size = 0;
    for (size_t i = 0; i < count; i++)
        staging_size += group[i].computed_size;
    if (staged)
        BFLY_TRY(bfly_workspace_reserve(self->workspace, staging_size, error));

    bfly_clip_pass passes[BFLY_MAX_PASSES];
    bfly_pass *bases[BFLY_MAX_PASSES];
    for (size_t i = 0, offset = 0; i < count; offset += group[i++].computed_size) {
        void *target = staged ? self->workspace->staging + offset : group[i].result;
        bfly_clip_pass_start(&passes[i], &engine->extractor, &group[i].clips, target);
        passes[i].base.leaves_padding = staged;
        passes[i].base.gains = group[i].gains;
        passes[i].intent = engine->intent;
        bases[i] = &passes[i].base;
    }
    size_t computed = 0;
    bfly_status status =
        bfly_passes_run(bases, count, self->workspace->executor, &self->watch, &computed, error);
    assert(computed <= count);

    for (size_t i = 0; i < computed; i++) {
        bfly_status delivery = deliver(engine, &group[i], &passes[i], group[i].result, error);
        if (delivery != BFLY_OK) {
            status = delivery;
            break;
        }
        bfly_warnings warnings;
        warnings.count = 0;
        bfly_clip_pass_warn(&passes[i], &warnings);
        bfly_engine_warn(&self->call, self->done_count++ / members_per_clip(engine), &warnings);
    }
    for (size_t i = 0; i < count; i++)
        bfly_clip_pass_clear(&passes[i]);
    return status;
}

static bfly_status run_groups(progress *self, bfly_error *error)
{
    while (self->done_count < self->count) {
        /* The clips before one that is refused still run, as they may fail too. */
        member group[BFLY_MAX_PASSES];
        size_t most = BFLY_MIN(self->count - self->done_count, BFLY_MAX_PASSES);
        size_t count = 0;
        bfly_status status = BFLY_OK;
        for (uint64_t frames = 0; count < most && frames < GROUP_FRAMES; count++) {
            size_t index = self->done_count + count, each = members_per_clip(self->engine);
            status = admit(self->engine, &self->clips[index / each], index % each, &self->call,
                           &group[count], error);
            if (status == BFLY_OK)
                status = place_gains(self, &group[count], error);
            if (status != BFLY_OK)
                break;
            frames +=
                group[count].shape.frame_count * (uint64_t)BFLY_MAX(group[count].segment_count, 1);
        }
        BFLY_TRY(run_group(self, group, count, error));
        BFLY_TRY(status);
    }
    return BFLY_OK;
}

bfly_status bfly_engine_compute(bfly_engine *engine, const bfly_engine_clip *clips, size_t count,
                                const bfly_engine_call *call, size_t *done_count, bfly_error *error)
{
    progress self = {.engine = engine, .clips = clips, .count = count * members_per_clip(engine)};
    bfly_status status = bfly_engine_read_call(call, &self.call, error);
    self.watch = (bfly_watch){.should_stop = self.call.should_stop, .context = self.call.context};
    if (self.call.deadline_ms)
        self.watch.deadline =
            bfly_deadline_after((uint32_t)BFLY_MIN(self.call.deadline_ms, UINT32_MAX));
    if (status == BFLY_OK)
        status = bfly_workspace_take(engine, &self.workspace, error);
    if (status == BFLY_OK) {
        fenv_t callers = bfly_engine_enter();
        status = run_groups(&self, error);
        fesetenv(&callers);
        bfly_workspace_give_back(engine, self.workspace);
    }
    if (done_count)
        *done_count = self.done_count / members_per_clip(engine);
    return status;
}
