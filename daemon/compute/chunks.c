#include "daemon/compute/chunks.h"

#include <math.h>
#include <stdlib.h>

#include "core/plan/welch.h"
#include "daemon/compute/wording.h"

/* The sum of a frame's scaled samples stays below this, so its square is well within float32. */
static const double largest_frame_sum = 1e18;

static size_t closing_floats(const bfly_settings *settings, bfly_clip_mode clip_mode)
{
    if (clip_mode == BFLY_CLIP_DEFERRED)
        return (size_t)BFLY_FINISHER_ROWS * (size_t)settings->n_mels;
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

double stream_frames_of(const bfly_settings *settings, const bfly_conversion *conversion,
                        double count)
{
    return frames_of_converted(settings, count * conversion->to_rate / conversion->pcm.rate);
}

stream_sizes stream_state_sizes(const bfly_settings *settings, const bfly_conversion *conversion)
{
    double backlog = (double)bfly_feed_backlog(settings, conversion);
    /* At the close, frames also cover the padding at both ends. */
    double frames = frames_of_converted(settings, backlog + 2.0 * settings->pad) + 1;
    bfly_clip_mode mode = bfly_settings_clip_wide(settings) ? BFLY_CLIP_DEFERRED : BFLY_CLIP_UNSET;
    stream_sizes sizes = {
        .state = backlog * sizeof(float) + (double)bfly_conversion_state_size(conversion) +
                 (double)bfly_statistics_size(settings),
        .backlog_frames = frames,
        .backlog_reply = (frames * bfly_settings_frame_floats(settings) +
                          (double)closing_floats(settings, mode)) *
                         sizeof(float),
    };
    if (settings->outputs & BFLY_WELCH_OUTPUTS)
        sizes.state += (double)bfly_settings_bin_count(settings) * sizeof(double);
    return sizes;
}

bool stream_is_steady(const bfly_settings *settings, const bfly_conversion *conversion)
{
    int64_t backlog_frames =
        (bfly_feed_backlog(settings, conversion) + settings->pad) / settings->hop;
    return settings->n_fft <= WORK_USUAL_N_FFT && backlog_frames <= WORK_BRIEF_COST &&
           !bfly_settings_clip_length(settings) &&
           (conversion->filter || !bfly_conversion_resamples(conversion));
}

bfly_status stream_state_start(stream_state *self, bfly_clip_mode clip_mode, bfly_error *error)
{
    const bfly_settings *settings = &self->feed.settings;
    bool failed = false;
    if (bfly_settings_clip_wide(settings) && !bfly_settings_clip_length(settings)) {
        self->clip_mode = clip_mode;
        failed |= !(self->statistics = bfly_statistics_create(settings));
    }
    if (settings->outputs & BFLY_WELCH_OUTPUTS)
        failed |=
            !(self->power_sums = calloc((size_t)bfly_settings_bin_count(settings), sizeof(double)));
    return failed ? BFLY_FAIL_MEMORY(error) : BFLY_OK;
}

void stream_state_close(stream_state *self)
{
    bfly_feed_close(&self->feed);
    free(self->statistics);
    free(self->power_sums);
}

/* Everything that can refuse a chunk comes before anything that changes its stream. So, unlike a
 * clip, a chunk has its samples checked before the kernel sees them. */
static bfly_status accept(chunk_work *self, bfly_error *error)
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
            return refuse_short_welch(settings, length, error);
    }
    BFLY_TRY(bfly_feed_begin(feed, self->gap + self->count, error));
    self->consumed = true;
    self->first_frame = feed->next_frame;
    return BFLY_OK;
}

static bfly_status take_step(chunk_work *self, bfly_error *error)
{
    bfly_feed *feed = &self->stream->feed;
    const bfly_conversion *conversion = &feed->intake.conversion;
    int64_t end =
        BFLY_MIN(self->taken + work_step_samples(conversion->pcm.rate, conversion->to_rate),
                 self->gap + self->count);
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

bfly_status chunk_prepare(work *item, bfly_error *error)
{
    chunk_work *self = CONTAINER_OF(item, chunk_work, work);
    bfly_feed *feed = &self->stream->feed;
    if (!self->consumed)
        BFLY_TRY(accept(self, error));
    BFLY_TRY(take_step(self, error));
    if (self->taken < self->gap + self->count)
        return BFLY_OK;

    BFLY_TRY(bfly_feed_take(feed, self->close, &item->extent, error));
    size_t floats = (size_t)bfly_extent_frames(&item->extent) *
                    (size_t)bfly_settings_frame_floats(&feed->settings);
    if (floats > self->target_floats)
        self->allocated = malloc(floats * sizeof(float));
    item->frames = floats > self->target_floats ? self->allocated : self->target;
    if (floats && !item->frames)
        return BFLY_FAIL_MEMORY(error);
    item->power_sums = self->stream->power_sums;
    item->prepared = true;
    return BFLY_OK;
}

static bfly_status write_closing(chunk_work *self, bfly_error *error)
{
    const stream_state *stream = self->stream;
    const bfly_settings *settings = &stream->feed.settings;
    size_t floats = closing_floats(settings, stream->clip_mode);
    if (floats == 0)
        return BFLY_OK;
    self->closing = malloc(floats * sizeof(float));
    if (!self->closing)
        return BFLY_FAIL_MEMORY(error);
    self->closing_floats = floats;

    if (stream->clip_mode == BFLY_CLIP_DEFERRED) {
        bfly_statistics_finisher(stream->statistics, self->closing);
        return BFLY_OK;
    }
    float *peaks = self->closing + floats - 2 * (size_t)settings->peak_count;
    bfly_welch_finish(self->work.program->plan, stream->power_sums, stream->feed.next_frame,
                      settings->outputs & BFLY_PSD ? self->closing : NULL,
                      settings->peak_count ? peaks : NULL);
    return BFLY_OK;
}

bfly_status chunk_finish(work *item, bfly_error *error)
{
    chunk_work *self = CONTAINER_OF(item, chunk_work, work);
    stream_state *stream = self->stream;
    bool psd_overflows =
        self->close && stream->power_sums &&
        !bfly_welch_is_finite(item->program->plan, stream->power_sums, stream->feed.next_frame);
    if (item->not_finite || psd_overflows)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a result from frame %" PRId64 " on overflows float32; lower the audio's "
                         "level, input-scale or the model's gain",
                         self->first_frame);
    bfly_feed_end(&stream->feed);

    int64_t frame_count = bfly_extent_frames(&item->extent);
    if (stream->clip_mode == BFLY_CLIP_RUNNING) {
        if (self->reset)
            bfly_statistics_reset(stream->statistics);
        bfly_finish_running(stream->statistics, item->frames, frame_count);
    }
    if (stream->clip_mode == BFLY_CLIP_DEFERRED && frame_count > 0)
        bfly_statistics_add(stream->statistics, item->frames, frame_count);
    return self->close ? write_closing(self, error) : BFLY_OK;
}

void chunk_clear(chunk_work *self)
{
    free(self->allocated);
    free(self->closing);
}
