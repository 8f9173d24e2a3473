#include "core/frontend/extent.h"

#include "core/frontend/pcm.h"

bfly_extent bfly_extent_of_clips(const bfly_settings *settings, const void *samples,
                                 bfly_format format, int64_t clip_count, int64_t length)
{
    int64_t fixed_length = bfly_settings_clip_length(settings);
    bfly_extent extent = {
        .signal = {samples, format, 0, clip_count * length, fixed_length ? fixed_length : length},
        .clip_count = clip_count,
        .clip_stride = length,
        .whole = true,
    };
    if (fixed_length && !settings->pad_to) {
        extent.clip_count = (length + fixed_length - 1) / fixed_length;
        extent.clip_stride = fixed_length;
    }
    extent.frame_count = bfly_frame_count(settings, extent.signal.length);
    return extent;
}

bfly_signal bfly_extent_clip(const bfly_extent *extent, int64_t clip)
{
    bfly_signal signal = extent->signal;
    if (!extent->whole)
        return signal;
    int64_t offset = clip * extent->clip_stride;
    bfly_pcm pcm = {.format = signal.format, .channels = 1};
    signal.samples = (const char *)signal.samples + (size_t)offset * bfly_pcm_stride(&pcm);
    signal.count = BFLY_MIN(signal.count - offset, BFLY_MIN(extent->clip_stride, signal.length));
    return signal;
}
