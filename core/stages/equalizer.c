/* A microphone multiplies each band's power by a constant, so a band's mean power falls short of
 * clean audio's by as much. Three things keep that estimate from doing harm:
 *
 * - The shortfall that even the strongest bands have is only loudness, and is left.
 * - In speech a band's mean level lies far below that of its mean power, and in noise it does not.
 *   So stopping each band's mean level near clean audio's keeps noise down.
 * - Gains that are small where most of speech lies come from the voice, or from a telephone's band
 *   limits. Recognisers know both, so they are dropped. */
#include "core/stages/equalizer.h"

#include <stdlib.h>
#include <string.h>

#include "core/stages/elementary.h"
#include "core/stages/stage.h"

enum {
    BANDS_PER_REACH = 20, /* smoothing takes in one band on each side for so many */
    MOST_REACH = BFLY_MAX_MELS / BANDS_PER_REACH + 1,
    PROBES = 20,          /* evenly spread bands, that stand for all */
    LOUDNESS_RANK = 3,    /* loudness is the shortfall of the probe in this place, from the least */
    FIRST_CORE_PROBE = 2, /* these lie from about 300 to 3,000 Hz, in a bank that goes to 8,000 */
    CORE_PROBES = 13,
    STRIDE =
        2, /* Frames overlap, so every second one is enough to measure. Those are counted here. */
    /* A stream's gains are renewed often while they still move fast. */
    EARLY_FRAMES = 60,
    EARLY_PERIOD = 2,
    MIDDLE_FRAMES = 500,
    MIDDLE_PERIOD = 5,
    LATE_PERIOD = 20,
    MOST_FRAMES = 16000, /* in float sums: a longer clip is sampled, and a stream's are halved */
    LARGE_GAIN = 20,     /* dB */
};

/* In dB. Gains fade in over `fade` as their mean passes the harmless one. A few frames may all be
 * of one vowel, so `doubt` over their number is added to that. */
static const float harmless_mean = 5, fade = 4, doubt = 100;
static const float noise_margin = 3;

bfly_status bfly_equalizer_compile(const bfly_settings *settings, bool is_shifted,
                                   const float *table, bfly_equalizer *equalizer, bfly_error *error)
{
    static const double db_per_log[] = {
        [BFLY_LOG_LN] = 10 * M_LOG10E, [BFLY_LOG_LOG10] = 10, [BFLY_LOG_DB] = 1};
    double db = db_per_log[settings->log] * (settings->kind == BFLY_KIND_MAGNITUDE ? 2 : 1);
    double divisor = is_shifted ? settings->divisor : 1;
    *equalizer = (bfly_equalizer){
        .band_count = settings->n_mels,
        .width = settings->n_mels + (settings->energy != BFLY_ENERGY_NONE),
        .db_per_unit = (float)(db * divisor),
        .db_at_zero = is_shifted ? (float)(-db * settings->shift) : 0,
        .frame_range = settings->clamp == BFLY_SPAN_FRAME ? (float)settings->clamp_range : 0,
        .shift = (float)settings->shift,
        .gain = (float)(1 / settings->divisor),
    };
    if (!table)
        return BFLY_OK;
    size_t size = BFLY_EQUALIZER_ROWS * (size_t)settings->n_mels * sizeof *table;
    equalizer->table = malloc(size);
    if (!equalizer->table)
        return BFLY_FAIL_MEMORY(error);
    memcpy(equalizer->table, table, size);
    return BFLY_OK;
}

/* ---- Frames ---- */

/* Digital silence lies on the logarithm's floor in every band, and a blank frame is zeros. */
static inline bool is_silent(const float *bands, int32_t count)
{
    return bands[0] == bands[count - 1] &&
           memcmp(bands, bands + 1, (size_t)(count - 1) * sizeof *bands) == 0;
}

/* Of a level in dB, within 0.002 dB. Past about BFLY_MAX_LEVEL it stops growing, so sums are
 * finite. */
static inline float power_of(float level)
{
    const float rounder = 0x1.8p23F; /* adding it leaves a whole number in the low bits */
    float octaves = level * (float)(M_LN10 / M_LN2 / 10);
    bfly_float_bits shifted = {octaves + rounder};
    float rest = octaves - (shifted.value - rounder);
    int32_t middle = (bfly_float_bits){rounder}.bits, most = BFLY_MAX_LEVEL / 3;
    int32_t exponent = BFLY_MIN(BFLY_MAX(shifted.bits, middle - most), middle + most) - middle;
    bfly_float_bits power = {1 + rest * (0.69328F + rest * (0.24221F + rest * 0.05501F))};
    power.bits += exponent * (1 << 23);
    return power.value;
}

/* Returns how many it has added. */
BFLY_CLONED static int32_t add_frames(const bfly_equalizer *self, const float *frames,
                                      int64_t frame_count, int64_t stride, float *restrict powers,
                                      float *restrict levels)
{
    int32_t count = self->band_count;
    float scale = self->db_per_unit, offset = self->db_at_zero;
    int32_t added = 0;
    for (int64_t frame = 0; frame < frame_count; frame += stride) {
        const float *bands = frames + (frame + 1) * self->width - count;
        if (is_silent(bands, count))
            continue;
        added++;
        for (int32_t band = 0; band < count; band++) {
            levels[band] += bands[band] * scale + offset;
            powers[band] += power_of(bands[band] * scale + offset);
        }
    }
    return added;
}

BFLY_CLONED static void raise_frames(const bfly_equalizer *self, const float *restrict gains,
                                     float *restrict frames, int64_t frame_count)
{
    int32_t count = self->band_count;
    float scale = 1 / self->db_per_unit;
    for (int64_t frame = 0; frame < frame_count; frame++) {
        float *bands = frames + (frame + 1) * self->width - count;
        if (is_silent(bands, count))
            continue;
        for (int32_t band = 0; band < count; band++)
            bands[band] += gains[band] * scale;
    }
}

BFLY_CLONED static void clamp_frames(const bfly_equalizer *self, float *restrict frames,
                                     int64_t frame_count)
{
    int32_t count = self->width; /* A clamp does not go with an energy. */
    for (; self->frame_range > 0 && frame_count > 0; frame_count--, frames += count) {
        float floor = bfly_maximum(frames, count, -INFINITY) - self->frame_range;
        for (int32_t band = 0; band < count; band++)
            frames[band] = (BFLY_MAX(frames[band], floor) + self->shift) * self->gain;
    }
}

/* ---- Gains ---- */

/* A moving average, with the edges repeated. */
static inline void smooth(float *restrict values, int32_t count)
{
    int32_t reach = (count + BANDS_PER_REACH / 2) / BANDS_PER_REACH;
    float share = 1 / (float)(2 * reach + 1);
    float padded[BFLY_MAX_MELS + 2 * MOST_REACH];
    for (int32_t i = 0; i < reach; i++) {
        padded[i] = values[0] * share;
        padded[reach + count + i] = values[count - 1] * share;
    }
    for (int32_t band = 0; band < count; band++)
        values[band] = padded[reach + band] = values[band] * share;
    for (int32_t i = 0; i < reach; i++)
        for (int32_t band = 0; band < count; band++)
            values[band] += padded[band + i] + padded[band + 2 * reach - i];
}

static inline int32_t band_of(int32_t probe, int32_t count)
{
    return (2 * probe + 1) * count / (2 * PROBES);
}

static inline float loudness_of(const float *shortfalls, int32_t count)
{
    float least[LOUDNESS_RANK];
    for (int32_t rank = 0; rank < LOUDNESS_RANK; rank++)
        least[rank] = INFINITY;
    for (int32_t probe = 0; probe < PROBES; probe++) {
        float value = shortfalls[band_of(probe, count)];
        for (int32_t rank = 0; rank < LOUDNESS_RANK; rank++) {
            float lesser = BFLY_MIN(least[rank], value);
            value = BFLY_MAX(least[rank], value);
            least[rank] = lesser;
        }
    }
    return least[LOUDNESS_RANK - 1];
}

static inline float strength_of(const float *gains, int32_t count, int32_t frame_count)
{
    float sum = 0;
    for (int32_t probe = FIRST_CORE_PROBE; probe < FIRST_CORE_PROBE + CORE_PROBES; probe++)
        sum += gains[band_of(probe, count)];
    float strength = (sum / CORE_PROBES - harmless_mean - doubt / (float)frame_count) / fade;
    return BFLY_MIN(BFLY_MAX(strength, 0), 1);
}

static inline float level_of(float power_sum, float share)
{
    return bfly_logarithm(power_sum * share) * (float)(10 * M_LOG10E);
}

/* Above these the clean audio had no sound. Any there would make all else seem to fall short. */
static inline int32_t count_reached(const float *most_gains, int32_t count)
{
    while (count > 1 && most_gains[count - 1] == 0)
        count--;
    return count;
}

BFLY_CLONED static void find_gains(const bfly_equalizer *self, const float *powers,
                                   const float *levels, int32_t frame_count, float *restrict gains)
{
    const float *rows[BFLY_EQUALIZER_ROWS];
    for (ptrdiff_t row = 0; row < BFLY_EQUALIZER_ROWS; row++)
        rows[row] = self->table + row * self->band_count;
    int32_t count = count_reached(rows[BFLY_EQUALIZER_MOST_GAIN], self->band_count);
    memset(gains + count, 0, (size_t)(self->band_count - count) * sizeof *gains);
    float share = 1 / (float)frame_count;
    float room[BFLY_MAX_MELS];
    for (int32_t band = 0; band < count; band++) {
        gains[band] = rows[BFLY_EQUALIZER_LEVEL][band] - level_of(powers[band], share);
        room[band] = rows[BFLY_EQUALIZER_MEAN][band] + noise_margin - levels[band] * share;
    }
    smooth(gains, count);
    smooth(room, count);
    float loudness = loudness_of(gains, count);
    for (int32_t band = 0; band < count; band++) {
        float wanted = BFLY_MIN(gains[band] - rows[BFLY_EQUALIZER_TOLERANCE][band], room[band]);
        gains[band] = BFLY_MAX(wanted - loudness, 0);
    }
    smooth(gains, count);
    float strength = strength_of(gains, count, frame_count);
    for (int32_t band = 0; band < count; band++)
        gains[band] = BFLY_MIN(gains[band] * strength, rows[BFLY_EQUALIZER_MOST_GAIN][band]);
}

bool bfly_gains_are_large(const float *gains, int32_t band_count)
{
    return bfly_maximum(gains, band_count, 0) >= LARGE_GAIN;
}

/* ---- Clips ---- */

static int32_t sum_clip(const bfly_equalizer *self, const float *frames, int64_t frame_count,
                        float *sums)
{
    memset(sums, 0, 2 * (size_t)self->band_count * sizeof *sums);
    return add_frames(self, frames, frame_count, BFLY_MAX(frame_count / MOST_FRAMES + 1, STRIDE),
                      sums, sums + self->band_count);
}

bool bfly_equalizer_measure(const bfly_equalizer *equalizer, const float *frames,
                            int64_t frame_count, float *rows)
{
    int32_t added = sum_clip(equalizer, frames, frame_count, rows);
    for (int32_t band = 0; added && band < equalizer->band_count; band++) {
        rows[band] = level_of(rows[band], 1 / (float)added);
        rows[equalizer->band_count + band] /= (float)added;
    }
    return added;
}

void bfly_equalize_clip(const bfly_equalizer *equalizer, float *frames, int64_t frame_count,
                        int64_t audio_count, float *gains)
{
    float sums[2 * BFLY_MAX_MELS], own_gains[BFLY_MAX_MELS];
    gains = gains ? gains : own_gains;
    int32_t added = sum_clip(equalizer, frames, audio_count, sums);
    if (added) {
        find_gains(equalizer, sums, sums + equalizer->band_count, added, gains);
        raise_frames(equalizer, gains, frames, audio_count);
    } else {
        memset(gains, 0, (size_t)equalizer->band_count * sizeof *gains);
    }
    clamp_frames(equalizer, frames, frame_count);
}

/* ---- Streams ---- */

size_t bfly_estimate_size(int32_t band_count)
{
    return sizeof(bfly_estimate) + 3 * (size_t)band_count * sizeof(float);
}

bfly_estimate *bfly_estimate_create(int32_t band_count)
{
    bfly_estimate *estimate = calloc(1, bfly_estimate_size(band_count));
    if (estimate)
        estimate->band_count = band_count;
    return estimate;
}

void bfly_estimate_reset(bfly_estimate *estimate)
{
    estimate->frame_count = estimate->skip = 0;
    memset(estimate->gains, 0, bfly_estimate_size(estimate->band_count) - sizeof *estimate);
}

static int32_t frames_until_renewal(int32_t frame_count)
{
    int32_t period = frame_count < EARLY_FRAMES    ? EARLY_PERIOD
                     : frame_count < MIDDLE_FRAMES ? MIDDLE_PERIOD
                                                   : LATE_PERIOD;
    return period - frame_count % period;
}

static void renew(const bfly_equalizer *equalizer, bfly_estimate *estimate)
{
    int32_t count = estimate->band_count;
    float *sums = estimate->gains + count;
    find_gains(equalizer, sums, sums + count, estimate->frame_count, estimate->gains);
    if (estimate->frame_count < MOST_FRAMES)
        return;
    estimate->frame_count /= 2;
    for (int32_t i = 0; i < 2 * count; i++)
        sums[i] /= 2;
}

void bfly_equalize_stream(const bfly_equalizer *equalizer, bfly_estimate *estimate, float *frames,
                          int64_t frame_count)
{
    int32_t band_count = estimate->band_count;
    float *sums = estimate->gains + band_count;
    if (!equalizer->table) {
        memset(estimate->gains, 0, (size_t)band_count * sizeof(float));
        return;
    }
    /* It may have been swapped for one that allows less. */
    const float *most = equalizer->table + (ptrdiff_t)BFLY_EQUALIZER_MOST_GAIN * band_count;
    for (int32_t band = 0; band < band_count; band++)
        estimate->gains[band] = BFLY_MIN(estimate->gains[band], most[band]);
    while (frame_count > 0) {
        int32_t due = frames_until_renewal(estimate->frame_count);
        int64_t count = BFLY_MIN(frame_count, estimate->skip + (due - 1) * STRIDE + 1);
        int32_t added = add_frames(equalizer, frames + (ptrdiff_t)estimate->skip * equalizer->width,
                                   count - estimate->skip, STRIDE, sums, sums + band_count);
        estimate->skip = (int32_t)((estimate->skip + count) % STRIDE);
        estimate->frame_count += added;
        raise_frames(equalizer, estimate->gains, frames, count);
        clamp_frames(equalizer, frames, count);
        if (added == due)
            renew(equalizer, estimate);
        frames += count * equalizer->width;
        frame_count -= count;
    }
}
