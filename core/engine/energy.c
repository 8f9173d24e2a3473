#include "core/engine/energy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LANES = 8,
    BLOCK_SAMPLES = 4096, /* that are read at once, besides one frame's */
};

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* Of a frame's samples. Lanes of even and of odd samples alternate. */
typedef struct sums {
    float even, odd, squares;
} sums;

static inline float sum_of(const lanes *values, int first, int step)
{
    float sum = 0;
    for (int lane = first; lane < LANES; lane += step)
        sum += (*values)[lane];
    return sum;
}

/* Of (samples - mean) * weights. Two vectors take turns, so that one need not wait for a sum. */
static inline sums add_up(const float *samples, float mean, const float *weights, int32_t count)
{
    lanes totals[2] = {0};
    lanes squares[2] = {0};
    int32_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        for (int turn = 0; turn < 2; turn++) {
            lanes values = (((const lanes *)(samples + i))[turn] - mean) *
                           ((const lanes *)(weights + i))[turn];
            totals[turn] += values;
            squares[turn] += values * values;
        }
    }
    totals[0] += totals[1];
    squares[0] += squares[1];
    sums all = {sum_of(totals, 0, 2), sum_of(totals, 1, 2), sum_of(squares, 0, 1)};
    for (; i < count; i++) {
        float value = (samples[i] - mean) * weights[i];
        *(i % 2 ? &all.odd : &all.even) += value;
        all.squares += value * value;
    }
    return all;
}

/* `ones` and `spare` are a frame long. */
BFLY_CLONED static double energy_of(const bfly_plan *plan, const float *restrict samples,
                                    const float *ones, float *restrict spare)
{
    const bfly_settings *settings = &plan->settings;
    int32_t count = settings->win;
    float mean = 0;
    if (settings->detrend == BFLY_DETREND_MEAN) {
        sums plain = add_up(samples, 0, ones, count);
        mean = (plain.even + plain.odd) / (float)count;
    }
    if (settings->energy == BFLY_ENERGY_RAW)
        return add_up(samples, mean, ones, count).squares * settings->input_scale *
               settings->input_scale;

    float emphasis = bfly_frame_preemphasis(settings);
    if (emphasis != 0) {
        spare[0] = (samples[0] - mean) * (1 - emphasis);
        for (int32_t i = 1; i < count; i++)
            spare[i] = (samples[i] - mean) - emphasis * (samples[i - 1] - mean);
    }
    sums all =
        add_up(emphasis != 0 ? spare : samples, emphasis != 0 ? 0 : mean, plan->window, count);
    if (settings->energy == BFLY_ENERGY_WINDOWED)
        return all.squares;

    /* By Parseval's theorem. Half a spectrum lacks the mirror image of every bin but these two. */
    double lowest = (double)all.even + all.odd;
    double highest = settings->n_fft % 2 ? 0 : (double)all.even - all.odd;
    return ((double)settings->n_fft * all.squares + lowest * lowest + highest * highest) / 2;
}

static float logarithm_of(const bfly_plan *plan, double energy)
{
    const bfly_compression *compression = &plan->compression;
    float floor = BFLY_MAX(compression->log_floor, (float)plan->settings.energy_floor);
    return compression->log_scale * logf(BFLY_MAX(floor, (float)energy + compression->log_offset));
}

bfly_status bfly_energy_insert(const bfly_plan *plan, const bfly_task *task)
{
    const bfly_settings *settings = &plan->settings;
    int64_t band_count = settings->n_mels;
    for (int64_t frame = task->frame_count; frame-- > 0;)
        memmove(task->frames + frame * (band_count + 1) + 1, task->frames + frame * band_count,
                (size_t)band_count * sizeof(float));

    float *ones = calloc(3 * (size_t)settings->win + BLOCK_SAMPLES, sizeof *ones);
    if (!ones)
        return BFLY_SYSTEM;
    float *spare = ones + settings->win;
    float *samples = spare + settings->win;
    for (int32_t i = 0; i < settings->win; i++)
        ones[i] = 1;

    int64_t block = 1 + BLOCK_SAMPLES / settings->hop;
    bool finite = true;
    for (int64_t first = 0; first < task->frame_count; first += block) {
        int64_t count = BFLY_MIN(block, task->frame_count - first);
        bfly_signal_read(settings, &task->signal,
                         bfly_frame_start(settings, task->first_frame + first),
                         (count - 1) * settings->hop + settings->win, samples);
        for (int64_t i = 0; i < count; i++) {
            float level =
                logarithm_of(plan, energy_of(plan, samples + i * settings->hop, ones, spare));
            task->frames[(first + i) * (band_count + 1)] = level;
            finite &= isfinite(level) != 0;
        }
    }
    free(ones);
    return finite ? BFLY_OK : BFLY_INVALID;
}
