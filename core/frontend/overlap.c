#include "core/frontend/overlap.h"

#include <math.h>

static bool takes_spectra(const bfly_settings *settings)
{
    return bfly_outputs_have(settings->outputs, BFLY_TAKES_SPECTRA);
}

/* The number of the first frame that starts after `sample`. */
static int64_t frame_after(const bfly_settings *settings, int64_t sample)
{
    int64_t distance = sample - bfly_frame_start(settings, 0);
    return distance / settings->hop + (distance % settings->hop >= 0);
}

static bfly_range frames_over(const bfly_settings *settings, bfly_range samples)
{
    return (bfly_range){frame_after(settings, samples.first - settings->win),
                        frame_after(settings, samples.end - 1)};
}

static bfly_range within(bfly_range range, bfly_range bounds)
{
    int64_t first = BFLY_MIN(BFLY_MAX(range.first, bounds.first), bounds.end);
    return (bfly_range){first, BFLY_MAX(BFLY_MIN(range.end, bounds.end), first)};
}

bfly_range bfly_overlap_all_frames(const bfly_settings *settings, int64_t length)
{
    if (takes_spectra(settings) || length == 0)
        return (bfly_range){0, length / bfly_settings_bin_count(settings)};
    return frames_over(settings, (bfly_range){0, length});
}

bfly_range bfly_overlap_frames(const bfly_settings *settings, int64_t length, bfly_range samples)
{
    return within(frames_over(settings, samples), bfly_overlap_all_frames(settings, length));
}

bfly_range bfly_overlap_input(const bfly_settings *settings, int64_t length, bfly_range samples)
{
    bfly_range frames = bfly_overlap_frames(settings, length, samples);
    if (takes_spectra(settings)) {
        int64_t width = bfly_settings_bin_count(settings);
        return (bfly_range){frames.first * width, frames.end * width};
    }
    bfly_range read = {bfly_frame_start(settings, frames.first),
                       bfly_frame_start(settings, frames.end - 1) + settings->win};
    return within(read, (bfly_range){0, length});
}

/* The shortest clip whose frames reach as far as these, less the padding at its end. */
static int64_t length_of_frames(const bfly_settings *settings, int64_t count)
{
    if (count == 0 || settings->edges == BFLY_EDGES_MIRROR)
        return count * settings->hop;
    int64_t start = bfly_frame_start(settings, count - 1) - bfly_window_offset(settings);
    int32_t frame_length = settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft;
    int32_t padding = settings->pad_side == BFLY_PAD_START ? 0 : settings->pad;
    return BFLY_MAX(start + frame_length - padding, 0);
}

int64_t bfly_overlap_length(const bfly_settings *settings, int64_t length, int64_t asked)
{
    if (!takes_spectra(settings))
        return length;
    return asked ? asked
                 : length_of_frames(settings, bfly_overlap_all_frames(settings, length).end);
}

double bfly_overlap_transforms(const bfly_settings *settings, double sample_count)
{
    double frames = sample_count > 0 ? ceil((sample_count + settings->win - 1) / settings->hop) : 0;
    return takes_spectra(settings) ? frames : 2 * frames;
}

int64_t bfly_overlap_complete(const bfly_settings *settings, int64_t length, int64_t asked)
{
    int64_t awaited = takes_spectra(settings) ? bfly_overlap_all_frames(settings, length).end
                                              : frame_after(settings, length - settings->win);
    int64_t complete = BFLY_MAX(bfly_frame_start(settings, awaited), 0);
    return BFLY_MIN(complete, bfly_overlap_length(settings, length, asked));
}

int64_t bfly_overlap_excess(const bfly_settings *settings, int64_t length, int64_t asked)
{
    bfly_range frames = bfly_overlap_all_frames(settings, length);
    int64_t reach =
        frames.end > frames.first ? bfly_frame_start(settings, frames.end - 1) + settings->win : 0;
    return BFLY_MAX(bfly_overlap_length(settings, length, asked) - BFLY_MAX(reach, 0), 0);
}
