#include "core/frontend/polyphase.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"

/* 36 samples of the lower rate to each side is 4.5 ms at 8 kHz. With this window that leaves a
 * transition from 0.85 to 1 times the lower Nyquist rate, and 85 dB beyond it. */
static const double kaiser_beta = 8.4;
static const double cutoff = 0.92;
enum {
    REACH = 36,
    TAP_GROUP = 8, /* taps come in groups of two vectors */
    MAX_TAPS = 2 * REACH * BFLY_MAX_LIVE_RATIO,
    BLOCK = 1024,
    RUN = 32, /* outputs of one phase that are summed side by side */
};

typedef float quad __attribute__((vector_size(16)));

struct bfly_phase_filter {
    atomic_int references;
    int32_t up, down; /* to / from, in lowest terms */
    int32_t tap_count;
    float taps[]; /* [up][tap_count] */
};

struct bfly_polyphase {
    bfly_phase_filter *filter;
    int64_t next_input, next_output;
    float history[]; /* the tap_count inputs before next_input */
};

/* The modified Bessel function I0, by its power series. */
static double bessel(double x)
{
    double sum = 1;
    double term = 1;
    for (int k = 1; term > 1e-17 * sum; k++) {
        term *= x * x / (4.0 * k * k);
        sum += term;
    }
    return sum;
}

/* The impulse response at `time`, in samples of the lower rate, apart from its gain. */
static double response(double time)
{
    double position = time / REACH;
    if (fabs(position) >= 1)
        return 0;
    double angle = M_PI * cutoff * time;
    return (angle == 0 ? 1 : sin(angle) / angle) *
           bessel(kaiser_beta * sqrt(1 - position * position));
}

bfly_status bfly_phase_filter_create(int32_t from_rate, int32_t to_rate, bfly_phase_filter **filter,
                                     bfly_error *error)
{
    int32_t divisor = bfly_common_divisor(from_rate, to_rate);
    int32_t up = to_rate / divisor;
    double stretch = fmax(1, (double)from_rate / to_rate); /* inputs per sample of the lower rate */
    int32_t tap_count = (int32_t)ceil(2 * REACH * stretch / TAP_GROUP) * TAP_GROUP;
    if (BFLY_MIN(from_rate, to_rate) < BFLY_MIN_LIVE_RATE || tap_count > MAX_TAPS ||
        (int64_t)up * tap_count > BFLY_MAX_LIVE_TAPS)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the live resampler cannot go from %d to %d Hz: it takes rates from %d Hz "
                         "up, in a simple ratio, and lowers them at most %d times; use hq",
                         from_rate, to_rate, BFLY_MIN_LIVE_RATE, BFLY_MAX_LIVE_RATIO);

    bfly_phase_filter *made = malloc(sizeof *made + (size_t)up * (size_t)tap_count * sizeof(float));
    if (!made)
        return BFLY_FAIL_MEMORY(error);
    atomic_init(&made->references, 1);
    made->up = up;
    made->down = from_rate / divisor;
    made->tap_count = tap_count;

    double gain = cutoff / stretch / bessel(kaiser_beta);
    int32_t centre = tap_count / 2 - 1;
    float *taps = made->taps;
    for (int32_t phase = 0; phase < up; phase++)
        for (int32_t tap = 0; tap < tap_count; tap++)
            *taps++ = (float)(gain * response((tap - centre - (double)phase / up) / stretch));
    *filter = made;
    return BFLY_OK;
}

void bfly_phase_filter_release(bfly_phase_filter *filter)
{
    if (filter && atomic_fetch_sub(&filter->references, 1) == 1)
        free(filter);
}

size_t bfly_phase_filter_size(const bfly_phase_filter *filter)
{
    return sizeof *filter + (size_t)filter->up * (size_t)filter->tap_count * sizeof(float);
}

size_t bfly_polyphase_size(const bfly_phase_filter *filter)
{
    return sizeof(bfly_polyphase) + (size_t)filter->tap_count * sizeof(float);
}

/* The first output that lies at or after `input`. */
static int64_t output_from(const bfly_phase_filter *filter, int64_t input)
{
    return input <= 0 ? 0 : (int64_t)(((__int128)input * filter->up - 1) / filter->down + 1);
}

bfly_polyphase *bfly_polyphase_create(bfly_phase_filter *filter, int64_t first_input)
{
    bfly_polyphase *resampler = calloc(1, bfly_polyphase_size(filter));
    if (!resampler)
        return NULL;
    atomic_fetch_add(&filter->references, 1);
    resampler->filter = filter;
    resampler->next_input = first_input;
    if (first_input > 0)
        resampler->next_output = output_from(filter, first_input + filter->tap_count / 2 - 1);
    return resampler;
}

void bfly_polyphase_destroy(bfly_polyphase *resampler)
{
    if (resampler)
        bfly_phase_filter_release(resampler->filter);
    free(resampler);
}

int64_t bfly_polyphase_next_output(const bfly_polyphase *resampler)
{
    return resampler->next_output;
}

int64_t bfly_polyphase_first_input(const bfly_polyphase *resampler, int64_t output)
{
    const bfly_phase_filter *filter = resampler->filter;
    return (int64_t)((__int128)output * filter->down / filter->up) - (filter->tap_count / 2 - 1);
}

static quad load(const float *values)
{
    quad loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

static float dot(const float *taps, const float *in, int32_t tap_count)
{
    quad even = {0};
    quad odd = {0};
    for (int32_t tap = 0; tap < tap_count; tap += TAP_GROUP) {
        even += load(taps + tap) * load(in + tap);
        odd += load(taps + tap + 4) * load(in + tap + 4);
    }
    quad sum = even + odd;
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* Any ratio: one dot product for each output from `position` up to `end`. */
static int64_t filter_each(const bfly_phase_filter *filter, const float *window, int64_t position,
                           int64_t end, int64_t phase, float *out)
{
    int32_t whole_step = filter->down / filter->up;
    int32_t phase_step = filter->down % filter->up;
    int64_t produced = 0;
    while (position < end) {
        out[produced++] =
            dot(filter->taps + phase * filter->tap_count, window + position, filter->tap_count);
        position += whole_step;
        phase += phase_step;
        if (phase >= filter->up) {
            phase -= filter->up;
            position++;
        }
    }
    return produced;
}

/* Raising the rate by a whole factor, as for 8 kHz calls. Each position has one output of every
 * phase, so vectors run along the positions and need no sum across their lanes. */
static inline __attribute__((always_inline)) void
filter_runs(const bfly_phase_filter *filter, const float *window, int64_t count, float *out)
{
    for (int64_t start = 0; start < count; start += RUN) {
        for (int64_t phase = 0; phase < filter->up; phase++) {
            const float *taps = filter->taps + phase * filter->tap_count;
            float sums[RUN] = {0};
            for (const float *in = window + start, *end = in + filter->tap_count; in < end; in++) {
                float tap = *taps++;
#pragma GCC unroll 8
                for (int i = 0; i < RUN; i++)
                    sums[i] += tap * in[i];
            }
            for (int64_t i = 0; i < BFLY_MIN(RUN, count - start); i++)
                out[(start + i) * filter->up + phase] = sums[i];
        }
    }
}

/* The same sums in the same order, and so the same bits, in wider vectors. */
#ifdef __x86_64__
#define HAS_WIDE_VECTORS __builtin_cpu_supports("avx")
__attribute__((target("avx")))
#else
#define HAS_WIDE_VECTORS 0
#endif
static void
filter_wide_runs(const bfly_phase_filter *filter, const float *window, int64_t count, float *out)
{
    filter_runs(filter, window, count, out);
}

/* Takes up to BLOCK inputs, or that much silence if `in` is NULL. */
static int64_t add_block(bfly_polyphase *resampler, const float *in, int64_t count, float *out)
{
    const bfly_phase_filter *filter = resampler->filter;
    int32_t tap_count = filter->tap_count;
    float window[MAX_TAPS + BLOCK + RUN];
    int64_t given = in ? count : 0;
    memcpy(window, resampler->history, (size_t)tap_count * sizeof(float));
    if (in)
        memcpy(window + tap_count, in, (size_t)count * sizeof(float));
    memset(window + tap_count + given, 0, (size_t)(count - given + RUN) * sizeof(float));

    int64_t first = resampler->next_output;
    int64_t position =
        bfly_polyphase_first_input(resampler, first) - (resampler->next_input - tap_count);
    int64_t positions = BFLY_MAX(count + 1 - position, 0);
    int64_t produced = positions * filter->up;
    if (filter->down > 1)
        produced = filter_each(filter, window, position, count + 1,
                               first % filter->up * filter->down % filter->up, out);
    else if (HAS_WIDE_VECTORS)
        filter_wide_runs(filter, window + position, positions, out);
    else
        filter_runs(filter, window + position, positions, out);

    memcpy(resampler->history, window + count, (size_t)tap_count * sizeof(float));
    resampler->next_input += count;
    resampler->next_output += produced;
    return produced;
}

int64_t bfly_polyphase_add(bfly_polyphase *resampler, const float *in, int64_t count, float *out)
{
    int64_t produced = 0;
    for (int64_t done = 0; done < count; done += BLOCK)
        produced += add_block(resampler, in + done, BFLY_MIN(BLOCK, count - done), out + produced);
    return produced;
}

int64_t bfly_polyphase_flush(bfly_polyphase *resampler, float *out)
{
    _Static_assert(MAX_TAPS / 2 <= BLOCK, "the silence is one block");
    return add_block(resampler, NULL, resampler->filter->tap_count / 2, out);
}
