#include "core/frontend/extent.h"

#include "core/frontend/pcm.h"

bfly_extent bfly_extent_of_clips(const bfly_settings *settings, const void *samples,
                                 bfly_format format, int64_t clip_count, int64_t length)
{
    int64_t fixed_length = bfly_settings_clip_length(settings);
    int64_t cut_length = fixed_length ? fixed_length : length;
    bfly_extent extent = {
        .signal = {samples, format, 0, clip_count * length,
                   bfly_padded_length(settings, cut_length)},
        .clip_count = clip_count,
        .clip_stride = length,
        .whole = true,
        .cut_length = cut_length,
    };
    if (fixed_length && !settings->pad_to) {
        extent.clip_count = (length + fixed_length - 1) / fixed_length;
        extent.clip_stride = fixed_length;
    }
    extent.frame_count = bfly_frame_count(settings, cut_length);
    return extent;
}

/* The samples that a whole clip has before its padding. */
static int64_t held_count(const bfly_extent *extent, int64_t clip)
{
    return BFLY_MIN(extent->signal.count - clip * extent->clip_stride,
                    BFLY_MIN(extent->clip_stride, extent->cut_length));
}

bfly_signal bfly_extent_clip(const bfly_extent *extent, int64_t clip)
{
    bfly_signal signal = extent->signal;
    if (!extent->whole)
        return signal;
    bfly_pcm pcm = {.format = signal.format, .channels = 1};
    size_t offset = (size_t)(clip * extent->clip_stride) * bfly_pcm_stride(&pcm);
    signal.samples = signal.samples ? (const char *)signal.samples + offset : NULL;
    signal.count = held_count(extent, clip);
    return signal;
}

int64_t bfly_extent_valid_frames(const bfly_settings *settings, const bfly_extent *extent,
                                 int64_t clip)
{
    const bfly_signal *signal = &extent->signal;
    return bfly_valid_frames(settings, extent->whole ? held_count(extent, clip)
                                                     : signal->first + signal->count);
}

int64_t bfly_extent_distinct_frames(const bfly_settings *settings, const bfly_extent *extent,
                                    int64_t clip)
{
    int64_t length = extent->signal.length;
    int64_t held = extent->whole ? bfly_audio_length(settings, held_count(extent, clip)) : length;
    if (held == length || bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS))
        return extent->frame_count;
    /* Pre-emphasis carries the last sample one further, and the far edge may fold back to it. */
    int64_t distance =
        held + (bfly_clip_preemphasis(settings) != 0) - bfly_frame_start(settings, 0);
    int64_t silent = BFLY_MAX(distance + settings->hop - 1, 0) / settings->hop;
    if (bfly_first_sample_needed(settings, silent, length) < held)
        return extent->frame_count;
    if (settings->blank == BFLY_BLANK_PADDING)
        silent = BFLY_MAX(silent, bfly_extent_valid_frames(settings, extent, clip));
    return BFLY_MIN(silent + 1, extent->frame_count);
}
