#include "core/base/finish.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"

enum {
    MAXIMUM_LANES = 32, /* independent running maxima, which the compiler keeps in vectors */
    /* A square has 62 bits. Split in two, a block of them sums in 64, which vectorises. */
    SPLIT_BITS = 16,
    BLOCK_FRAMES = 4096,
    BLOCK_MELS = 128,
};

static const float fixed_point_one = 1 << BFLY_STATISTICS_FRACTION;

typedef struct moments {
    __int128 sum, square_sum;
} moments;

struct bfly_statistics {
    int32_t mel_count;
    bool per_mel;
    float clamp_range, shift, gain;

    int64_t frame_count;
    float maximum;
    moments mels[]; /* only if per_mel */
};

/* Room for any statistics, on the stack. */
typedef union statistics_storage {
    bfly_statistics statistics;
    char bytes[sizeof(bfly_statistics) + BFLY_MAX_MELS * sizeof(moments)];
} statistics_storage;

size_t bfly_statistics_size(const bfly_settings *settings)
{
    size_t mel_count = settings->normalize == BFLY_NORMALIZE_PER_MEL ? (size_t)settings->n_mels : 0;
    return sizeof(bfly_statistics) + mel_count * sizeof(moments);
}

static void initialise(bfly_statistics *statistics, const bfly_settings *settings)
{
    *statistics = (bfly_statistics){
        .mel_count = settings->n_mels,
        .per_mel = settings->normalize == BFLY_NORMALIZE_PER_MEL,
        .clamp_range = (float)settings->clamp_range,
        .shift = (float)settings->shift,
        .gain = (float)(1 / settings->divisor),
    };
    bfly_statistics_reset(statistics);
}

bfly_statistics *bfly_statistics_create(const bfly_settings *settings)
{
    bfly_statistics *statistics = malloc(bfly_statistics_size(settings));
    if (statistics)
        initialise(statistics, settings);
    return statistics;
}

void bfly_statistics_reset(bfly_statistics *statistics)
{
    statistics->frame_count = 0;
    statistics->maximum = -INFINITY;
    if (statistics->per_mel)
        memset(statistics->mels, 0, (size_t)statistics->mel_count * sizeof(moments));
}

static float maximum_of(const float *values, int64_t count, float maximum)
{
    float lanes[MAXIMUM_LANES];
    for (int lane = 0; lane < MAXIMUM_LANES; lane++)
        lanes[lane] = maximum;
    int64_t i = 0;
    for (; i + MAXIMUM_LANES <= count; i += MAXIMUM_LANES)
        for (int lane = 0; lane < MAXIMUM_LANES; lane++)
            lanes[lane] = BFLY_MAX(values[i + lane], lanes[lane]);
    for (; i < count; i++)
        maximum = BFLY_MAX(values[i], maximum);
    for (int lane = 0; lane < MAXIMUM_LANES; lane++)
        maximum = BFLY_MAX(lanes[lane], maximum);
    return maximum;
}

/* Adds up to BLOCK_FRAMES rows of up to BLOCK_MELS values. */
static void add_block(moments *mels, int32_t mel_count, const float *frames, int64_t frame_count,
                      int64_t stride)
{
    int64_t sums[BLOCK_MELS] = {0};
    uint64_t high_squares[BLOCK_MELS] = {0};
    uint64_t low_squares[BLOCK_MELS] = {0};
    for (int64_t frame = 0; frame < frame_count; frame++, frames += stride) {
        for (int32_t mel = 0; mel < mel_count; mel++) {
            int32_t value = (int32_t)(frames[mel] * fixed_point_one);
            uint32_t size = value < 0 ? -(uint32_t)value : (uint32_t)value;
            uint64_t square = (uint64_t)size * size;
            sums[mel] += value;
            high_squares[mel] += square >> SPLIT_BITS;
            low_squares[mel] += square & ((1U << SPLIT_BITS) - 1);
        }
    }
    for (int32_t mel = 0; mel < mel_count; mel++) {
        mels[mel].sum += sums[mel];
        mels[mel].square_sum += ((__int128)high_squares[mel] << SPLIT_BITS) + low_squares[mel];
    }
}

void bfly_statistics_add(bfly_statistics *statistics, const float *frames, int64_t frame_count)
{
    int32_t mel_count = statistics->mel_count;
    statistics->frame_count += frame_count;
    if (!statistics->per_mel) {
        statistics->maximum = maximum_of(frames, frame_count * mel_count, statistics->maximum);
        return;
    }
    for (int64_t frame = 0; frame < frame_count; frame += BLOCK_FRAMES)
        for (int32_t mel = 0; mel < mel_count; mel += BLOCK_MELS)
            add_block(statistics->mels + mel, BFLY_MIN(BLOCK_MELS, mel_count - mel),
                      frames + frame * mel_count + mel, BFLY_MIN(BLOCK_FRAMES, frame_count - frame),
                      mel_count);
}

void bfly_statistics_finisher(const bfly_statistics *statistics, float *finisher)
{
    float *floors = finisher;
    float *offsets = floors + statistics->mel_count;
    float *gains = offsets + statistics->mel_count;
    int64_t count = statistics->frame_count;

    for (int32_t mel = 0; mel < statistics->mel_count; mel++) {
        floors[mel] = statistics->maximum - statistics->clamp_range;
        offsets[mel] = statistics->shift;
        gains[mel] = statistics->gain;
        if (!statistics->per_mel)
            continue;
        if (count < 2) {
            gains[mel] = 0;
            continue;
        }
        /* Exact, so a constant band has no deviation. It fits for 2^32 frames: over a year. */
        const moments *band = &statistics->mels[mel];
        unsigned __int128 spread = (unsigned __int128)band->square_sum * (uint64_t)count -
                                   (unsigned __int128)band->sum * (unsigned __int128)band->sum;
        double deviation = sqrt((double)spread / ((double)count * (double)(count - 1)));
        offsets[mel] = (float)(-(double)band->sum / (double)count / fixed_point_one);
        gains[mel] = (float)(1 / (deviation / fixed_point_one + BFLY_DEVIATION_GUARD));
    }
}

static bool is_uniform(const float *row, int32_t count)
{
    return memcmp(row, row + 1, (size_t)(count - 1) * sizeof *row) == 0;
}

void bfly_finisher_apply(const float *restrict finisher, int32_t mel_count, float *restrict frames,
                         int64_t frame_count)
{
    const float *floors = finisher;
    const float *offsets = floors + mel_count;
    const float *gains = offsets + mel_count;
    if (frame_count > 1 && is_uniform(floors, mel_count) && is_uniform(offsets, mel_count) &&
        is_uniform(gains, mel_count)) {
        /* The same arithmetic, with a quarter of the loads. */
#pragma GCC unroll 4
        for (int64_t i = 0; i < frame_count * mel_count; i++)
            frames[i] = (BFLY_MAX(frames[i], floors[0]) + offsets[0]) * gains[0];
        return;
    }
    for (int64_t frame = 0; frame < frame_count; frame++, frames += mel_count)
        for (int32_t mel = 0; mel < mel_count; mel++)
            frames[mel] = (BFLY_MAX(frames[mel], floors[mel]) + offsets[mel]) * gains[mel];
}

static void add_and_finish(bfly_statistics *statistics, float *frames, int64_t frame_count,
                           float *finisher)
{
    bfly_statistics_add(statistics, frames, frame_count);
    bfly_statistics_finisher(statistics, finisher);
    bfly_finisher_apply(finisher, statistics->mel_count, frames, frame_count);
}

void bfly_finish_running(bfly_statistics *statistics, float *frames, int64_t frame_count)
{
    float finisher[BFLY_FINISHER_ROWS * BFLY_MAX_MELS] = {0};
    for (int64_t frame = 0; frame < frame_count; frame++)
        add_and_finish(statistics, frames + frame * statistics->mel_count, 1, finisher);
}

void bfly_finish_clip(const bfly_settings *settings, float *frames, int64_t frame_count)
{
    if (!bfly_settings_clip_wide(settings))
        return;
    statistics_storage storage;
    initialise(&storage.statistics, settings);
    float finisher[BFLY_FINISHER_ROWS * BFLY_MAX_MELS] = {0};
    add_and_finish(&storage.statistics, frames, frame_count, finisher);
}
