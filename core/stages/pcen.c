/* pcen: per-channel energy normalisation, in the logarithm's place.
 *
 *     smoothed += rate * (x - smoothed), from 1
 *     y = (x / (epsilon + smoothed)^gain + bias)^power - bias^power */
#include <math.h>

#include "core/stages/elementary.h"
#include "core/stages/stage.h"

static const double least_smoothed = 1e-30; /* far below any epsilon, and not a slow denormal */

static bool is_active(const bfly_settings *settings)
{
    return settings->pcen > 0;
}

static void shape(const bfly_settings *settings, int32_t width, bfly_stage_shape *shape)
{
    (void)settings;
    shape->state_size = (size_t)width * sizeof(double);
    shape->cost = 64 * width;
}

static inline float logarithm_of_1_plus(float x)
{
    float sum = 1 + x;
    return bfly_logarithm(sum) + (x - (sum - 1)) / sum;
}

/* e^x less `less`, which loses nothing to cancellation where that is 1. */
static inline float exponential(float x, float less)
{
    const float rounder = 0x1.8p23F; /* adding it leaves a whole number in the low bits */
    bfly_float_bits shifted = {x * (float)M_LOG2E + rounder};
    int32_t exponent = shifted.bits - (bfly_float_bits){rounder}.bits;
    float r = x - (shifted.value - rounder) * (float)M_LN2;
    float series = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720));
    series = r + r * r * (1.0F / 2 + r * (1.0F / 6 + r * series));
    exponent = BFLY_MIN(BFLY_MAX(exponent, -127), 128); /* 0 and infinity */
    float power = (bfly_float_bits){.bits = (exponent + 127) << 23}.value;
    return power * series + (power - less);
}

static inline void compress(const bfly_settings *settings, float *values, int64_t count)
{
    float bias = (float)settings->pcen_bias;
    float power = (float)settings->pcen_power;
    float at_zero = (float)pow(settings->pcen_bias, settings->pcen_power);
    if (power == 0) {
        for (int64_t i = 0; i < count; i++)
            values[i] = logarithm_of_1_plus(values[i]);
    } else if (bias == 0) {
        for (int64_t i = 0; i < count; i++)
            values[i] = values[i] > 0 ? powf(values[i], power) : 0;
    } else if (power == 0.5F) {
        for (int64_t i = 0; i < count; i++)
            values[i] /= sqrtf(values[i] + bias) + at_zero;
    } else {
        for (int64_t i = 0; i < count; i++)
            values[i] = at_zero * exponential(power * logarithm_of_1_plus(values[i] / bias), 1);
    }
}

BFLY_CLONED static void normalise(const bfly_chain_step *step, double *restrict smoothed,
                                  const float *restrict frames, int64_t frame_count,
                                  float *restrict out)
{
    const bfly_settings *settings = step->settings;
    double span = settings->pcen * settings->rate / settings->hop; /* in frames */
    double rate = 2 / (1 + sqrt(1 + 4 * span * span));
    float epsilon = (float)settings->pcen_epsilon;
    float gain = (float)settings->pcen_gain;
    int64_t width = step->width;
    int64_t count = frame_count * width;
    for (int64_t start = 0; start < count; start += width) {
        for (int64_t column = 0; column < width; column++) {
            double next = smoothed[column] + rate * (frames[start + column] - smoothed[column]);
            smoothed[column] = BFLY_MAX(next, least_smoothed);
        }
        for (int64_t column = 0; column < width; column++)
            out[start + column] = (float)smoothed[column];
    }
    /* A supplied bank can give values below 0. */
    for (int64_t i = 0; i < count; i++)
        out[i] = (frames[i] + fabsf(frames[i])) * 0.5F *
                 exponential(-gain * bfly_logarithm(epsilon + out[i]), 0);
    compress(settings, out, count);

    float shift = (float)settings->shift;
    float scale = (float)(1 / settings->divisor);
    if (settings->clamp == BFLY_SPAN_NONE && (shift != 0 || scale != 1))
        for (int64_t i = 0; i < count; i++)
            out[i] = (out[i] + shift) * scale;
}

static void run(const bfly_chain_step *step, void *state, const bfly_stage_input *input,
                int64_t first, int64_t count, float *out)
{
    double *smoothed = state;
    for (int32_t column = 0; first == 0 && column < step->width; column++)
        smoothed[column] = 1;
    normalise(step, smoothed, bfly_stage_frame(step, input, first), count, out);
}

const bfly_stage bfly_pcen_stage = {is_active, shape, .run = run, .in_order = true, .shifts = true};
