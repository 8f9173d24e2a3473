#include "core/engine/stream.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/plan/welch.h"

/* The sum of a frame's scaled samples stays below this, so its square is well within float32. */
static const double largest_frame_sum = 1e18;

static size_t closing_floats(const bfly_extractor *extractor, bfly_clip_mode clip_mode)
{
    const bfly_settings *settings = &extractor->plan->settings;
    if (clip_mode == BFLY_CLIP_DEFERRED)
        return extractor->plan->chain.finisher_floats;
    size_t psd_floats =
        settings->outputs & BFLY_PSD ? (size_t)bfly_settings_bin_count(settings) : 0;
    return psd_floats + 2 * (size_t)settings->peak_count;
}

static double frames_of_converted(const bfly_settings *settings, double count)
{
    int64_t clip_length = bfly_settings_clip_length(settings);
    if (settings->pad_to)
        count = fmin(count, (double)clip_length);
    return ceil(clip_length
                    ? count * (double)bfly_frame_count(settings, clip_length) / (double)clip_length
                    : count / settings->hop);
}

double bfly_stream_frames_of(const bfly_settings *settings, const bfly_conversion *conversion,
                             double count)
{
    return frames_of_converted(settings, count * conversion->to_rate / conversion->pcm.rate);
}

bool bfly_stream_needs_clip_mode(const bfly_extractor *extractor)
{
    return extractor->plan->chain.spanning &&
           !bfly_settings_clip_length(&extractor->plan->settings);
}

bfly_status bfly_stream_check(const bfly_extractor *extractor, const bfly_stream_start *start,
                              bfly_error *error)
{
    const bfly_settings *settings = &extractor->plan->settings;
    bool sums = bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS);
    if (sums && bfly_settings_clip_length(settings))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "Welch with segment or pad-to takes whole clips, not a stream");
    if (sums && (start->sample || start->frame))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "a Welch stream cannot be taken up part-way");
    bool chosen = start->clip_mode == BFLY_CLIP_DEFERRED || start->clip_mode == BFLY_CLIP_RUNNING;
    if (bfly_stream_needs_clip_mode(extractor) && !chosen)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "these settings have a step that needs the whole clip, so a stream must "
                         "choose a clip mode: deferred (exact, finished at close) or running");
    return BFLY_OK;
}

bfly_stream_sizes bfly_stream_sizes_of(const bfly_extractor *extractor,
                                       const bfly_conversion *conversion)
{
    const bfly_settings *settings = &extractor->plan->settings;
    double backlog = (double)bfly_feed_backlog(settings, conversion);
    /* At the close, frames also cover the padding at both ends. */
    double frames = frames_of_converted(settings, backlog + 2.0 * settings->pad) + 1;
    bfly_clip_mode mode = extractor->plan->chain.spanning ? BFLY_CLIP_DEFERRED : BFLY_CLIP_UNSET;
    bfly_stream_sizes sizes = {
        .state = backlog * sizeof(float) + (double)bfly_conversion_state_size(conversion) +
                 (double)extractor->plan->chain.state_size,
        .backlog_frames = frames,
        .backlog_bytes =
            (frames * extractor->frame_floats + (double)closing_floats(extractor, mode)) *
            sizeof(float),
    };
    if (bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS))
        sizes.state += (double)bfly_settings_bin_count(settings) * sizeof(double);
    return sizes;
}

bfly_status bfly_chunk_measure(const bfly_pcm *pcm, uint64_t size, int64_t *count,
                               bfly_error *error)
{
    uint64_t stride = bfly_pcm_stride(pcm);
    if (size % stride)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a chunk of %" PRIu64 " bytes is not a whole number of %" PRIu64
                         "-byte samples",
                         size, stride);
    *count = (int64_t)(size / stride);
    return BFLY_OK;
}

bfly_status bfly_stream_state_open(bfly_stream_state *self, const bfly_extractor *extractor,
                                   const bfly_conversion *conversion,
                                   const bfly_stream_start *start, bfly_error *error)
{
    *self = (bfly_stream_state){.intent = start->intent};
    BFLY_TRY(bfly_feed_open(&self->feed, &extractor->plan->settings, conversion, start->sample,
                            start->frame, error));
    const bfly_settings *settings = &self->feed.settings;
    bool failed = false;
    if (bfly_stream_needs_clip_mode(extractor)) {
        self->clip_mode = start->clip_mode;
        failed |= !(self->chain = bfly_chain_create(settings));
    }
    if (bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS))
        failed |=
            !(self->power_sums = calloc((size_t)bfly_settings_bin_count(settings), sizeof(double)));
    return failed ? BFLY_FAIL_MEMORY(error) : BFLY_OK;
}

void bfly_stream_state_close(bfly_stream_state *self)
{
    bfly_feed_close(&self->feed);
    free(self->chain);
    free(self->power_sums);
}

/* Everything that can refuse a chunk comes before anything that changes its stream. So, unlike a
 * clip, a chunk has its samples checked before the kernel sees them. */
static bfly_status accept(bfly_chunk_pass *self, bfly_error *error)
{
    bfly_feed *feed = &self->stream->feed;
    const bfly_settings *settings = &feed->settings;
    const bfly_intake *intake = &feed->intake;
    float limit = (float)(largest_frame_sum / (settings->n_fft * settings->input_scale));
    BFLY_TRY(bfly_pcm_check(&intake->conversion.pcm, self->bytes, 0, self->count, limit,
                            intake->next_input + self->gap, error));
    if (self->close && self->stream->power_sums) {
        int64_t length = intake->next_output + bfly_intake_room(intake, self->gap + self->count);
        if (bfly_frame_count(settings, length) == 0)
            return bfly_refuse_short_welch(settings, length, error);
    }
    BFLY_TRY(bfly_feed_begin(feed, self->gap + self->count, error));
    self->consumed = true;
    self->first_frame = feed->next_frame;
    bfly_level_add(&self->stream->level, self->stream->intent.level, &intake->conversion.pcm,
                   self->bytes, self->count);
    return BFLY_OK;
}

static bfly_status take_step(bfly_chunk_pass *self, bfly_error *error)
{
    bfly_feed *feed = &self->stream->feed;
    const bfly_conversion *conversion = &feed->intake.conversion;
    int64_t end = BFLY_MIN(self->taken + bfly_step_samples(conversion), self->gap + self->count);
    if (self->taken < self->gap) {
        int64_t count = BFLY_MIN(end, self->gap) - self->taken;
        BFLY_TRY(bfly_feed_add(feed, NULL, count, error));
        self->taken += count;
    }
    if (self->taken < end) {
        size_t offset = (size_t)(self->taken - self->gap) * bfly_pcm_stride(&conversion->pcm);
        BFLY_TRY(bfly_feed_add(feed, self->bytes + offset, end - self->taken, error));
        self->taken = end;
    }
    return BFLY_OK;
}

static bfly_status prepare(bfly_pass *pass, bfly_error *error)
{
    bfly_chunk_pass *self = (bfly_chunk_pass *)pass;
    bfly_feed *feed = &self->stream->feed;
    if (!self->consumed)
        BFLY_TRY(accept(self, error));
    BFLY_TRY(take_step(self, error));
    if (self->taken < self->gap + self->count)
        return BFLY_OK;

    bfly_extent extent;
    BFLY_TRY(bfly_feed_take(feed, self->close, &extent, error));
    size_t floats = (size_t)bfly_extent_frames(&extent) * (size_t)pass->extractor->frame_floats;
    if (floats > self->target_floats)
        self->allocated = malloc(floats * sizeof(float));
    pass->frames = floats > self->target_floats ? self->allocated : self->target;
    if (floats && !pass->frames)
        return BFLY_FAIL_MEMORY(error);
    pass->power_sums = self->stream->power_sums;
    bfly_pass_set_extent(pass, &extent);
    return BFLY_OK;
}

static bfly_status write_closing(bfly_chunk_pass *self, bfly_error *error)
{
    const bfly_stream_state *stream = self->stream;
    const bfly_settings *settings = &stream->feed.settings;
    size_t floats = closing_floats(self->base.extractor, stream->clip_mode);
    if (floats == 0)
        return BFLY_OK;
    self->closing = malloc(floats * sizeof(float));
    if (!self->closing)
        return BFLY_FAIL_MEMORY(error);
    self->closing_floats = floats;

    if (stream->clip_mode == BFLY_CLIP_DEFERRED) {
        bfly_chain_finisher(stream->chain, self->closing);
        return BFLY_OK;
    }
    float *peaks = self->closing + floats - 2 * (size_t)settings->peak_count;
    bfly_welch_finish(self->base.extractor->plan, stream->power_sums, stream->feed.next_frame,
                      settings->outputs & BFLY_PSD ? self->closing : NULL,
                      settings->peak_count ? peaks : NULL);
    return BFLY_OK;
}

static bfly_status finish(bfly_pass *pass, bfly_error *error)
{
    bfly_chunk_pass *self = (bfly_chunk_pass *)pass;
    bfly_stream_state *stream = self->stream;
    bool psd_overflows =
        self->close && stream->power_sums &&
        !bfly_welch_is_finite(pass->extractor->plan, stream->power_sums, stream->feed.next_frame);
    if (pass->not_finite || psd_overflows)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a result from frame %" PRId64 " on overflows float32; lower the audio's "
                         "level, input-scale or the model's gain",
                         self->first_frame);
    bfly_feed_end(&stream->feed);

    int64_t frame_count = bfly_extent_frames(&pass->extent);
    if (stream->clip_mode == BFLY_CLIP_RUNNING) {
        if (self->reset)
            bfly_chain_reset(stream->chain);
        bfly_chain_run_frames(stream->chain, pass->frames, frame_count);
    }
    if (stream->clip_mode == BFLY_CLIP_DEFERRED && frame_count > 0)
        bfly_chain_observe(stream->chain, pass->frames, frame_count);
    return self->close ? write_closing(self, error) : BFLY_OK;
}

void bfly_chunk_pass_start(bfly_chunk_pass *self, const bfly_extractor *extractor)
{
    static const bfly_pass_kind kind = {prepare, finish, NULL};
    self->base.kind = &kind;
    self->base.extractor = extractor;
}

static void warn_of_mix(bfly_stream_state *stream, bfly_warnings *warnings)
{
    const bfly_intake *intake = &stream->feed.intake;
    if (!stream->warned_of_cancelling &&
        bfly_mix_cancels(&intake->conversion.pcm, &intake->energy)) {
        stream->warned_of_cancelling = true;
        stream->intent.takes_first_channel = false;
        bfly_warn_of_cancelling(warnings);
    } else if (stream->intent.takes_first_channel && bfly_mix_differs(&intake->energy)) {
        stream->intent.takes_first_channel = false;
        bfly_warn_of_averaging(warnings);
    }
}

void bfly_chunk_pass_warn(const bfly_chunk_pass *self, bfly_warnings *warnings)
{
    bfly_stream_state *stream = self->stream;
    const bfly_feed *feed = &stream->feed;
    const bfly_intake *intake = &feed->intake;
    const bfly_pcm *pcm = &intake->conversion.pcm;
    size_t count_before = warnings->count;
    if (self->close && feed->next_frame == 0)
        bfly_warn_of_no_frames(warnings, intake->next_output);
    else if (self->close && feed->settings.pad_to && intake->next_output > feed->settings.pad_to)
        bfly_warn_of_cut(warnings, &feed->settings, intake->next_output);

    bfly_scale_fault fault =
        bfly_level_fault(&stream->level, stream->intent.level, pcm, self->close);
    if (fault != BFLY_SCALE_RIGHT) {
        stream->intent.level = (bfly_level_checks){0};
        bfly_warn_of_scale(warnings, fault, &stream->intent);
    }
    bool heard_enough = intake->next_input >= pcm->rate;
    if (pcm->channels > 1 && (self->close || (heard_enough && warnings->count == count_before)))
        warn_of_mix(stream, warnings);
}

void bfly_chunk_pass_clear(bfly_chunk_pass *self)
{
    free(self->allocated);
    free(self->closing);
}
