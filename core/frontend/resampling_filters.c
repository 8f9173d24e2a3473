#include "core/frontend/resampling_filters.h"

#include <assert.h>
#include <math.h>

#include "core/base/limits.h"
#include "core/frontend/window.h"

/* 36 samples of the lower rate to each side is 4.5 ms at 8 kHz. With this window that leaves a
 * transition from 0.85 to 1 times the lower Nyquist rate, and 85 dB beyond it. */
static const double live_reach = 36, live_beta = 8.4, live_cutoff = 0.92;
/* libswresample's defaults */
static const double ffmpeg_size = 32, ffmpeg_beta = 9, ffmpeg_cutoff = 0.97;
/* Those of torchaudio.functional.resample. The width is in zero crossings to each side. */
static const double torchaudio_width = 6, torchaudio_rolloff = 0.99;

enum {
    LIVE_TAP_GROUP = 8,
    FFMPEG_PHASES = 1024, /* past these it interpolates between two */
};

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

/* These three are apart from the gain. `time` is in inputs, from the output to the one weighed. */

static double live_response(const bfly_resampling_filter *filter, double time)
{
    double crossings = time * filter->cutoff;
    double position = crossings / (live_cutoff * live_reach);
    return fabs(position) < 1 ? sinc(crossings) * bfly_kaiser(live_beta, position) : 0;
}

static double ffmpeg_response(const bfly_resampling_filter *filter, double time)
{
    return sinc(time * filter->cutoff) * bfly_kaiser(ffmpeg_beta, 2 * time / filter->tap_count);
}

/* It reckons time in float32, from the start of a period, which moves its results by up to 1e-5. */
static double torchaudio_response(const bfly_resampling_filter *filter, int32_t output,
                                  int32_t input)
{
    float periods = (float)input / (float)filter->down - (float)output / (float)filter->up;
    double crossings = periods * (float)(BFLY_MIN(filter->up, filter->down) * torchaudio_rolloff);
    double position = crossings / torchaudio_width;
    return fabs(position) < 1 ? sinc(crossings) * (1 + cos(M_PI * position)) / 2 : 0;
}

double bfly_filter_tap(const bfly_resampling_filter *filter, int64_t output, int32_t tap)
{
    output %= filter->up;
    int32_t whole = tap - (filter->tap_count / 2 - 1);
    double fraction = (double)(output * filter->down % filter->up) / filter->up;
    if (filter->kind == BFLY_RESAMPLER_LIVE)
        return filter->gain * live_response(filter, whole - fraction);
    if (filter->kind == BFLY_RESAMPLER_TORCHAUDIO)
        return filter->gain *
               torchaudio_response(filter, (int32_t)output,
                                   (int32_t)bfly_filter_first_input(filter, output) + tap);
    if (filter->up <= FFMPEG_PHASES)
        return filter->gain * ffmpeg_response(filter, whole - fraction);
    double below = 0;
    double share = modf(fraction * FFMPEG_PHASES, &below);
    return filter->gain * ((1 - share) * ffmpeg_response(filter, whole - below / FFMPEG_PHASES) +
                           share * ffmpeg_response(filter, whole - (below + 1) / FFMPEG_PHASES));
}

/* Sets the cutoff, and returns the number of taps. */
static double choose_size(bfly_resampling_filter *filter, int32_t from_rate, int32_t to_rate)
{
    double stretch = fmax(1, (double)from_rate / to_rate); /* inputs per sample of the lower rate */
    switch (filter->kind) {
    case BFLY_RESAMPLER_LIVE:
        filter->cutoff = live_cutoff / stretch;
        return LIVE_TAP_GROUP * ceil(2 * live_reach * stretch / LIVE_TAP_GROUP);
    case BFLY_RESAMPLER_FFMPEG:
        filter->cutoff = fmin(to_rate * ffmpeg_cutoff / from_rate, 1);
        return 2 * ceil(ceil(ffmpeg_size / filter->cutoff) / 2);
    default:
        filter->cutoff = torchaudio_rolloff / stretch;
        return 2 * ceil(torchaudio_width / filter->cutoff);
    }
}

bfly_status bfly_filter_design(int32_t kind, int32_t from_rate, int32_t to_rate,
                               bfly_resampling_filter *filter, bfly_error *error)
{
    int32_t divisor = bfly_common_divisor(from_rate, to_rate);
    *filter = (bfly_resampling_filter){kind, to_rate / divisor, from_rate / divisor,
                                       .reflects = kind == BFLY_RESAMPLER_FFMPEG};
    double tap_count = choose_size(filter, from_rate, to_rate);
    bool is_simple = filter->up * tap_count <= BFLY_MAX_RESAMPLING_TAPS;
    if (kind == BFLY_RESAMPLER_LIVE &&
        (!is_simple || BFLY_MIN(from_rate, to_rate) < BFLY_MIN_LIVE_RATE ||
         from_rate > (int64_t)BFLY_MAX_LIVE_RATIO * to_rate))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the live resampler cannot go from %d to %d Hz: it takes rates from %d Hz "
                         "up, in a simple ratio, and lowers them at most %d times; use hq",
                         from_rate, to_rate, BFLY_MIN_LIVE_RATE, BFLY_MAX_LIVE_RATIO);
    if (!is_simple || from_rate > (int64_t)BFLY_MAX_FILTER_RATIO * to_rate)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "this resampler cannot go from %d to %d Hz: it takes rates in a simple "
                         "ratio, and lowers them at most %d times; use hq",
                         from_rate, to_rate, BFLY_MAX_FILTER_RATIO);

    assert(tap_count <= BFLY_MOST_FILTER_TAPS);
    filter->tap_count = (int32_t)tap_count;
    filter->gain = filter->cutoff;
    if (kind == BFLY_RESAMPLER_FFMPEG) {
        double sum = 0;
        for (int32_t tap = 0; tap < filter->tap_count; tap++)
            sum += bfly_filter_tap(filter, 0, tap);
        filter->gain /= sum;
    }
    return BFLY_OK;
}

/* Those that lie before `input`. */
static int64_t outputs_before(const bfly_resampling_filter *filter, int64_t input)
{
    return input <= 0 ? 0 : (int64_t)(((__int128)input * filter->up - 1) / filter->down + 1);
}

int64_t bfly_filter_first_input(const bfly_resampling_filter *filter, int64_t output)
{
    return (int64_t)((__int128)output * filter->down / filter->up) - (filter->tap_count / 2 - 1);
}

int64_t bfly_filter_first_output(const bfly_resampling_filter *filter, int64_t input)
{
    return input > 0 ? outputs_before(filter, input + filter->tap_count / 2 - 1) : 0;
}

int64_t bfly_filter_ready(const bfly_resampling_filter *filter, int64_t input_count)
{
    /* ffmpeg starts only once it has a whole filter's worth to reflect. */
    if (filter->reflects && input_count <= filter->tap_count)
        return 0;
    return outputs_before(filter, input_count - filter->tap_count / 2);
}

int64_t bfly_filter_length(const bfly_resampling_filter *filter, int64_t input_count)
{
    if (filter->kind == BFLY_RESAMPLER_FFMPEG) {
        /* It reflects half of the inputs that it has not finished with, and goes as far as that. */
        int64_t ready = bfly_filter_ready(filter, input_count);
        int64_t held = input_count - (ready ? bfly_filter_first_input(filter, ready) : 0);
        return bfly_filter_ready(filter, input_count + (BFLY_MIN(held, filter->tap_count) + 1) / 2);
    }
    int64_t length = outputs_before(filter, input_count);
    /* torchaudio rounds to float32 first, which can cost a sample. Past 2^24 it is many either way,
     * and no stream could know in time. */
    if (filter->kind == BFLY_RESAMPLER_TORCHAUDIO && length <= 1 << 24)
        return (int64_t)ceilf((float)((double)(input_count * filter->up) / filter->down));
    return length;
}
