#include "daemon/compute/clips.h"

#include <float.h>
#include <stdlib.h>

enum {
    FILTER_DESIGN_COST = 2048, /* soxr's, once for each clip, in frames */
    CHECKS_PER_CONVERSION = 8, /* samples that are checked in the time that one is converted */
};

static int64_t converted_length(const clip_audio *audio)
{
    return bfly_conversion_length(&audio->conversion, audio->length);
}

bfly_extent clips_extent(const bfly_settings *settings, const clip_audio *audio)
{
    bfly_format format =
        bfly_conversion_is_empty(&audio->conversion) ? audio->conversion.pcm.format : BFLY_F32;
    return bfly_extent_of_clips(settings, NULL, format, audio->clip_count, converted_length(audio));
}

clip_sizes clips_sizes(const bfly_settings *settings, const clip_audio *audio)
{
    bfly_extent extent = clips_extent(settings, audio);
    double clips = (double)extent.clip_count;
    double bins = bfly_settings_bin_count(settings);
    clip_sizes sizes = {
        .frames = clips * (double)extent.frame_count * bfly_settings_frame_floats(settings),
        .psd = settings->outputs & BFLY_PSD ? clips * bins : 0,
        .peaks = clips * 2 * settings->peak_count,
        .scratch_bytes = settings->outputs & BFLY_WELCH_OUTPUTS ? bins * sizeof(double) : 0,
    };
    if (!bfly_conversion_is_empty(&audio->conversion))
        sizes.scratch_bytes += (double)extent.signal.count * sizeof(float) +
                               (double)bfly_conversion_state_size(&audio->conversion);
    return sizes;
}

static bool designs_filters(const clip_audio *audio)
{
    return bfly_conversion_resamples(&audio->conversion) && !audio->conversion.filter;
}

/* Kernels notice only the bad samples that frames cover. */
typedef enum check {
    CHECK_NOTHING, /* integers, or samples that are checked as they are converted */
    CHECK_ENDS,    /* of each clip, afterwards */
    CHECK_ALL,     /* beforehand and in steps, since frames leave gaps or most of each clip */
} check;

static check check_of(const bfly_settings *settings, const clip_audio *audio)
{
    if (!bfly_conversion_is_empty(&audio->conversion) || audio->conversion.pcm.format == BFLY_S16)
        return CHECK_NOTHING;
    bfly_extent extent = clips_extent(settings, audio);
    int64_t covered = bfly_frame_start(settings, extent.frame_count - 1) + settings->win;
    bool mostly_covered = extent.frame_count > 0 && settings->hop <= settings->win &&
                          2 * BFLY_MIN(covered, extent.signal.length) >= extent.clip_stride;
    return mostly_covered ? CHECK_ENDS : CHECK_ALL;
}

double clips_conversion_cost(const bfly_settings *settings, const clip_audio *audio)
{
    if (check_of(settings, audio) == CHECK_ALL)
        return (double)(audio->clip_count * audio->length) /
               (CHECKS_PER_CONVERSION * WORK_SAMPLES_PER_FRAME);
    if (bfly_conversion_is_empty(&audio->conversion))
        return 0;
    double samples = (double)BFLY_MAX(audio->length, converted_length(audio));
    return (double)audio->clip_count *
           (samples / WORK_SAMPLES_PER_FRAME + (designs_filters(audio) ? FILTER_DESIGN_COST : 0));
}

/* Converts up to `*budget` samples of the current clip, and takes them off it. */
static bfly_status convert_some(clip_work *self, int64_t *budget, bfly_error *error)
{
    const clip_audio *audio = &self->audio;
    const bfly_pcm *pcm = &audio->conversion.pcm;
    bfly_intake *intake = &self->intake;
    if (intake->next_input == 0) {
        BFLY_TRY(bfly_intake_open(intake, &audio->conversion, 0, error));
        *budget -= designs_filters(audio) ? *budget - 1 : 0;
    }
    float *clip = self->converted + self->converted_clips * converted_length(audio);
    int64_t start = self->converted_clips * audio->length + intake->next_input;
    int64_t count = BFLY_MIN(*budget, audio->length - intake->next_input);
    *budget -= BFLY_MAX(count, 1);

    BFLY_TRY(bfly_pcm_check(pcm, audio->bytes, start, start + count, FLT_MAX, 0, error));
    BFLY_TRY(bfly_intake_add(intake, audio->bytes + (size_t)start * bfly_pcm_stride(pcm), count,
                             clip + intake->next_output, error));
    if (intake->next_input < audio->length)
        return BFLY_OK;

    BFLY_TRY(bfly_intake_flush(intake, clip + intake->next_output, error));
    self->mix_cancels |= bfly_mix_cancels(pcm, &intake->energy);
    bfly_intake_close(intake);
    intake->next_input = 0;
    self->converted_clips++;
    return BFLY_OK;
}

/* Never NULL for want of a size, so that a failure stands out. */
static float *allocate_floats(double count)
{
    return malloc((size_t)count * sizeof(float) + 1);
}

static bfly_status allocate_outputs(clip_work *self, const bfly_settings *settings,
                                    bfly_error *error)
{
    work *item = &self->work;
    clip_sizes sizes = clips_sizes(settings, &self->audio);
    if (!self->target)
        self->target = self->allocated = allocate_floats(sizes.frames + sizes.psd + sizes.peaks);
    if (settings->outputs & BFLY_WELCH_OUTPUTS)
        item->power_sums = calloc((size_t)bfly_settings_bin_count(settings), sizeof(double));
    if (!self->target || (settings->outputs & BFLY_WELCH_OUTPUTS && !item->power_sums))
        return BFLY_FAIL_MEMORY(error);

    float *psd = self->target + (size_t)sizes.frames;
    item->frames = bfly_settings_frame_floats(settings) ? self->target : NULL;
    item->psd = settings->outputs & BFLY_PSD ? psd : NULL;
    item->peaks = settings->outputs & BFLY_PEAKS ? psd + (size_t)sizes.psd : NULL;
    return BFLY_OK;
}

bfly_status clips_prepare(work *item, bfly_error *error)
{
    clip_work *self = CONTAINER_OF(item, clip_work, work);
    const clip_audio *audio = &self->audio;
    const bfly_settings *settings = &item->program->plan->settings;
    item->extent = clips_extent(settings, audio);
    item->extent.signal.samples = audio->bytes;

    if (check_of(settings, audio) == CHECK_ALL) {
        int64_t start = self->checked_samples;
        self->checked_samples = BFLY_MIN(start + (int64_t)CHECKS_PER_CONVERSION * WORK_STEP_SAMPLES,
                                         item->extent.signal.count);
        BFLY_TRY(bfly_pcm_check(&audio->conversion.pcm, audio->bytes, start, self->checked_samples,
                                FLT_MAX, 0, error));
        if (self->checked_samples < item->extent.signal.count)
            return BFLY_OK;
    }
    if (!bfly_conversion_is_empty(&audio->conversion)) {
        if (!self->converted)
            self->converted = allocate_floats((double)item->extent.signal.count);
        if (!self->converted)
            return BFLY_FAIL_MEMORY(error);
        int64_t budget = work_step_samples(audio->conversion.pcm.rate, audio->conversion.to_rate);
        while (budget > 0 && self->converted_clips < audio->clip_count)
            BFLY_TRY(convert_some(self, &budget, error));
        if (self->converted_clips < audio->clip_count)
            return BFLY_OK;
        item->extent.signal.samples = self->converted;
    }
    BFLY_TRY(allocate_outputs(self, settings, error));
    item->prepared = true;
    return BFLY_OK;
}

static bfly_status check_ends(const clip_work *self, const bfly_settings *settings,
                              bfly_error *error)
{
    const clip_audio *audio = &self->audio;
    const bfly_extent *extent = &self->work.extent;
    int64_t covered_start = BFLY_MAX(bfly_frame_start(settings, 0), 0);
    int64_t covered_end = bfly_frame_start(settings, extent->frame_count - 1) + settings->win;
    covered_end = BFLY_MIN(covered_end, extent->signal.length);
    const bfly_pcm *pcm = &audio->conversion.pcm;
    for (int64_t clip = 0; clip < extent->clip_count; clip++) {
        int64_t start = clip * extent->clip_stride;
        int64_t end = BFLY_MIN(start + extent->clip_stride, extent->signal.count);
        BFLY_TRY(bfly_pcm_check(pcm, audio->bytes, start, BFLY_MIN(start + covered_start, end),
                                FLT_MAX, 0, error));
        BFLY_TRY(bfly_pcm_check(pcm, audio->bytes, start + covered_end, end, FLT_MAX, 0, error));
    }
    return BFLY_OK;
}

bfly_status clips_finish(work *item, bfly_error *error)
{
    clip_work *self = CONTAINER_OF(item, clip_work, work);
    const clip_audio *audio = &self->audio;
    free(self->converted);
    self->converted = NULL;
    if (item->not_finite)
        return bfly_pcm_blame(&audio->conversion.pcm, audio->bytes,
                              audio->clip_count * audio->length, 0, error);
    const bfly_settings *settings = &item->program->plan->settings;
    return check_of(settings, audio) == CHECK_ENDS ? check_ends(self, settings, error) : BFLY_OK;
}

void clips_clear(clip_work *self)
{
    bfly_intake_close(&self->intake);
    free(self->converted);
    free(self->allocated);
    free(self->work.power_sums);
}
