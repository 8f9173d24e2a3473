#include "tests/unit/kernels/reference.h"

#include <math.h>
#include <stdlib.h>

#include "tests/unit/runner.h"

static double *zeros(size_t count)
{
    double *values = calloc(count + 1, sizeof *values);
    ck_assert_ptr_nonnull(values);
    return values;
}

static double held_sample(const bfly_signal *clip, int64_t index)
{
    if (index < 0 || index >= clip->count)
        return 0;
    if (clip->format == BFLY_S16)
        return ((const int16_t *)clip->samples)[index] / 32768.0;
    return ((const float *)clip->samples)[index];
}

static double padded_sample(const bfly_settings *settings, const bfly_signal *clip, int64_t index)
{
    int64_t last = clip->length - 1;
    while (index < 0 || index > last) {
        if (settings->edges == BFLY_EDGES_MIRROR)
            index = index < 0 ? -index - 1 : 2 * last + 1 - index;
        else if (settings->edges == BFLY_EDGES_REFLECT)
            index = last == 0 ? 0 : index < 0 ? -index : 2 * last - index;
        else
            return 0;
    }
    double value = held_sample(clip, index);
    if (settings->preemphasis_span == BFLY_SPAN_CLIP)
        value -= settings->preemphasis * held_sample(clip, index - 1);
    return value * settings->input_scale;
}

static int64_t count_frames(const bfly_settings *settings, int64_t length)
{
    int64_t frame_length = settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft;
    int64_t count = 0;
    while (count * settings->hop + frame_length <= length + 2 * (int64_t)settings->pad)
        count++;
    if (settings->edges == BFLY_EDGES_MIRROR)
        count = (length + settings->hop / 2) / settings->hop;
    count = length == 0 ? 0 : BFLY_MAX(count - settings->drop_last, 0);
    return settings->max_segments ? BFLY_MIN(count, settings->max_segments) : count;
}

static double window(const bfly_settings *settings, int index)
{
    static const struct {
        double terms[3];
        int symmetric;
    } shapes[] = {
        [BFLY_WINDOW_NONE] = {{1}, 0},
        [BFLY_WINDOW_HANN] = {{0.5, -0.5}, 0},
        [BFLY_WINDOW_HANN_SYMMETRIC] = {{0.5, -0.5}, 1},
        [BFLY_WINDOW_POVEY] = {{0.5, -0.5}, 1},
        [BFLY_WINDOW_HAMMING] = {{0.54, -0.46}, 0},
        [BFLY_WINDOW_HAMMING_SYMMETRIC] = {{0.54, -0.46}, 1},
        [BFLY_WINDOW_BLACKMAN] = {{0.42, -0.5, 0.08}, 0},
        [BFLY_WINDOW_BLACKMAN_SYMMETRIC] = {{0.42, -0.5, 0.08}, 1},
    };
    if (settings->win == 1 || settings->window == BFLY_WINDOW_NONE)
        return 1;
    double period = settings->win - shapes[settings->window].symmetric;
    double value = 0;
    for (int term = 0; term < 3; term++)
        value += shapes[settings->window].terms[term] * cos(2 * M_PI * term * index / period);
    return settings->window == BFLY_WINDOW_POVEY ? pow(value, 0.85) : value;
}

/* Writes n_fft (re, im) pairs. */
static void make_frame(const bfly_settings *settings, const bfly_signal *clip, int64_t frame,
                       double *pairs)
{
    size_t floats = 2 * (size_t)settings->n_fft;
    for (size_t i = 0; i < floats; i++)
        pairs[i] =
            clip->format == BFLY_C64 ? ((const float *)clip->samples)[frame * floats + i] : 0;
    if (clip->format == BFLY_C64)
        return;

    int offset = settings->align == BFLY_ALIGN_LEFT ? 0 : (settings->n_fft - settings->win) / 2;
    int64_t start = frame * settings->hop;
    start += settings->edges == BFLY_EDGES_MIRROR ? settings->hop / 2 - settings->win / 2
                                                  : offset - settings->pad;
    double mean = 0;
    for (int i = 0; settings->detrend == BFLY_DETREND_MEAN && i < settings->win; i++)
        mean += padded_sample(settings, clip, start + i) / settings->win;
    for (int i = 0; i < settings->win; i++) {
        double value = padded_sample(settings, clip, start + i) - mean;
        if (settings->preemphasis_span == BFLY_SPAN_FRAME)
            value -= settings->preemphasis *
                     (padded_sample(settings, clip, start + BFLY_MAX(i - 1, 0)) - mean);
        pairs[2 * (size_t)(offset + i)] = value * window(settings, i);
    }
}

static double to_mel(const bfly_settings *settings, double hz)
{
    if (settings->mel_scale == BFLY_MEL_HTK)
        return 1127 * log(1 + hz / 700);
    return hz < 1000 ? 3 * hz / 200 : 15 + 27 * log(hz / 1000) / log(6.4);
}

static double to_hz(const bfly_settings *settings, double mel)
{
    if (settings->mel_scale == BFLY_MEL_HTK)
        return 700 * (exp(mel / 1127) - 1);
    return mel < 15 ? 200 * mel / 3 : 1000 * pow(6.4, (mel - 15) / 27);
}

double reference_mel_weight(const bfly_settings *settings, int row, int bin)
{
    double first = to_mel(settings, settings->fmin);
    double step = (to_mel(settings, settings->fmax) - first) / (settings->n_mels + 1);
    double mels[3], hz[3];
    for (int i = 0; i < 3; i++) {
        mels[i] = first + (row + i) * step;
        hz[i] = to_hz(settings, mels[i]);
    }
    double at = (double)settings->rate * bin / settings->n_fft;
    const double *edges = settings->mel_sides == BFLY_SIDES_MEL ? mels : hz;
    at = settings->mel_sides == BFLY_SIDES_MEL ? to_mel(settings, at) : at;
    double weight = at < edges[1] ? (at - edges[0]) / (edges[1] - edges[0])
                                  : (edges[2] - at) / (edges[2] - edges[1]);
    return fmax(weight, 0) * (settings->mel_norm == BFLY_NORM_AREA ? 2 / (hz[2] - hz[0]) : 1);
}

static double compress(const bfly_settings *settings, double value)
{
    if (settings->log == BFLY_LOG_NONE)
        return value;
    value = fmax(value + settings->log_offset, settings->log_floor);
    if (settings->log == BFLY_LOG_LN)
        return log(value);
    return (settings->log == BFLY_LOG_DB ? 10 : 1) * log10(value);
}

static void clamp(double *values, size_t count, double range)
{
    double peak = -INFINITY;
    for (size_t i = 0; i < count; i++)
        peak = fmax(peak, values[i]);
    for (size_t i = 0; i < count; i++)
        values[i] = fmax(values[i], peak - range);
}

static void normalize(double *band, size_t stride, size_t count)
{
    double mean = 0;
    double variance = 0;
    for (size_t i = 0; i < count; i++)
        mean += band[i * stride] / (double)count;
    for (size_t i = 0; count > 1 && i < count; i++)
        variance += pow(band[i * stride] - mean, 2) / (double)(count - 1);
    for (size_t i = 0; i < count; i++)
        band[i * stride] = (band[i * stride] - mean) / (sqrt(variance) + 1e-5);
}

/* `levels` holds the power or magnitude of every bin of every frame. */
static void make_mels(const bfly_settings *settings, const double *levels, reference_result *result)
{
    size_t bins = (size_t)settings->n_fft / 2 + 1;
    size_t mels = (size_t)settings->n_mels;
    size_t frames = (size_t)result->frame_count;
    double *values = result->frames;
    for (size_t mel = 0; mel < mels; mel++) {
        for (size_t bin = 0; bin < bins; bin++) {
            double weight = reference_mel_weight(settings, (int)mel, (int)bin);
            for (size_t frame = 0; weight > 0 && frame < frames; frame++)
                values[frame * mels + mel] += weight * levels[frame * bins + bin];
        }
    }
    for (size_t i = 0; i < frames * mels; i++)
        values[i] = compress(settings, values[i]);
    for (size_t frame = 0; settings->clamp == BFLY_SPAN_FRAME && frame < frames; frame++)
        clamp(values + frame * mels, mels, settings->clamp_range);
    if (settings->clamp == BFLY_SPAN_CLIP)
        clamp(values, frames * mels, settings->clamp_range);
    for (size_t mel = 0; settings->normalize == BFLY_NORMALIZE_PER_MEL && mel < mels; mel++)
        normalize(values + mel, mels, frames);
    for (size_t i = 0; i < frames * mels; i++)
        values[i] = (values[i] + settings->shift) / settings->divisor;
}

static void scale_psd(const bfly_settings *settings, reference_result *result)
{
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < settings->win; i++) {
        sum += window(settings, i);
        squares += pow(window(settings, i), 2);
    }
    double divisor = settings->scaling == BFLY_SCALING_DENSITY    ? settings->rate * squares
                     : settings->scaling == BFLY_SCALING_SPECTRUM ? sum * sum
                                                                  : 1;
    for (int bin = 0; bin <= settings->n_fft / 2; bin++) {
        bool single = bin == 0 || 2 * bin == settings->n_fft;
        result->psd[bin] *= (single ? 1 : 2) / divisor / (double)result->frame_count;
    }
}

static size_t frame_width(const bfly_settings *settings)
{
    size_t bins = (size_t)settings->n_fft / 2 + 1;
    if (settings->outputs & BFLY_FFT_OUTPUTS)
        return 2 * (size_t)settings->n_fft;
    if (settings->outputs & BFLY_SPECTRUM)
        return settings->kind == BFLY_KIND_COMPLEX ? 2 * bins : bins;
    return (size_t)settings->n_mels;
}

reference_result reference_compute(const bfly_settings *settings, const bfly_checkpoint *model,
                                   const bfly_signal *clip)
{
    size_t bins = (size_t)settings->n_fft / 2 + 1;
    size_t width = frame_width(settings);
    size_t frames = (size_t)count_frames(settings, clip->length);
    bool keeps_pairs = settings->outputs & BFLY_FFT_OUTPUTS || settings->kind == BFLY_KIND_COMPLEX;
    reference_result result = {(int64_t)frames, frames * width, zeros(frames * width), zeros(bins)};
    double *pairs = zeros(2 * (size_t)settings->n_fft);
    double *levels = zeros(frames * bins);

    for (size_t frame = 0; frame < frames; frame++) {
        make_frame(settings, clip, (int64_t)frame, pairs);
        reference_transform(model, settings->gate_threshold, settings->outputs == BFLY_INVERSE_FFT,
                            settings->n_fft, pairs);
        for (size_t bin = 0; bin < bins; bin++) {
            double power = pow(pairs[2 * bin], 2) + pow(pairs[2 * bin + 1], 2);
            result.psd[bin] += power;
            levels[frame * bins + bin] = settings->kind == BFLY_KIND_MAGNITUDE
                                             ? sqrt(power + settings->magnitude_epsilon)
                                             : power;
        }
        if (settings->outputs != BFLY_MEL)
            memcpy(result.frames + frame * width, keeps_pairs ? pairs : levels + frame * bins,
                   width * sizeof *pairs);
    }
    if (settings->outputs == BFLY_MEL)
        make_mels(settings, levels, &result);
    if (settings->outputs & BFLY_WELCH_OUTPUTS)
        scale_psd(settings, &result);
    free(pairs);
    free(levels);
    return result;
}

void reference_free(reference_result *result)
{
    free(result->frames);
    free(result->psd);
}
