#include "core/frontend/level.h"

#include <math.h>
#include <string.h>

#include "core/base/limits.h"

enum {
    /* The first look, which all audio gets, and the closer one. */
    SAMPLES_PER_PROBE = 256,
    LEAST_PROBES = 6,
    MOST_PROBES = 512,
    SAMPLES_PER_CLOSE_PROBE = 16,
    LEAST_CLOSE_PROBES = 32,
    MOST_CLOSE_PROBES = 16384,

    LONGEST_QUIET_START = 30, /* seconds */
};

/* 30 dB over full scale. Overshoot stays below it, as does audio normalised to a deviation of 1. */
static const float loudest = 32;
/* Full scale of 16-bit and of 24-bit values that are read as 32-bit ones. The first is also that of
 * floats which were divided by 32768 once too often. */
static const float top_of_16_bits = 0x1p-16F, top_of_24_bits = 0x1p-8F, step_of_16_bits = 0x1p-15F;
static const float step_of_24_bits = 0x1p-23F;
/* Below this lies what decoders and filters leave of digital silence. */
static const float faintest = 0x1p-40F;

/* Visits values in steps of the golden ratio of their number. That spreads any number of probes
 * evenly, and unlike a fixed stride does not keep to one phase of a tone, or to one channel. */
typedef struct probe {
    const uint8_t *first;
    size_t stride;
    uint32_t count, phase;
    bool is_float;
} probe;

static probe probe_start(const bfly_pcm *pcm, const void *bytes, int64_t count)
{
    bool picks = pcm->channel > 0;
    return (probe){
        .first = (const uint8_t *)bytes + sizeof(float) * (size_t)(picks ? pcm->channel - 1 : 0),
        .stride = sizeof(float) * (size_t)(picks ? pcm->channels : 1),
        .count = (uint32_t)BFLY_MIN(picks ? count : count * pcm->channels, UINT32_MAX),
        .is_float = pcm->format == BFLY_F32,
    };
}

/* The size of the next value, at the scale of +-1. */
static inline float probe_next(probe *self)
{
    self->phase += 0x9e3779b9U;
    union {
        float real;
        int32_t integer;
    } value;
    memcpy(&value, self->first + ((uint64_t)self->phase * self->count >> 32) * self->stride,
           sizeof value);
    return fabsf(self->is_float ? value.real : (float)value.integer * 0x1p-31F);
}

static bool is_whole(float size)
{
    return !(size < 0x1p23F) || (float)(int32_t)size == size;
}

static bool is_loud(const bfly_level *level, bfly_level_checks checks)
{
    return checks.loud && level->peak > loudest && !(checks.any_unit && level->has_fractions);
}

static bool is_quiet(const bfly_level *level, bfly_level_checks checks, const bfly_pcm *pcm)
{
    if (pcm->format == BFLY_S32)
        return checks.quiet && level->peak <= top_of_24_bits;
    return checks.quiet && !checks.any_unit && level->peak <= step_of_16_bits;
}

void bfly_level_add(bfly_level *level, bfly_level_checks checks, const bfly_pcm *pcm,
                    const void *bytes, int64_t count)
{
    bool may_be_wrong = pcm->format == BFLY_F32 || pcm->format == BFLY_S32;
    if (!may_be_wrong || !(checks.loud || checks.quiet) || count == 0)
        return;
    probe values = probe_start(pcm, bytes, count);
    float peak = 0;
    for (int64_t left = BFLY_MIN(LEAST_PROBES + count / SAMPLES_PER_PROBE, MOST_PROBES); left > 0;
         left--) {
        float size = probe_next(&values);
        peak = BFLY_MAX(peak, size);
    }
    level->peak = BFLY_MAX(level->peak, peak);
    if (!(peak > faintest))
        return;

    /* It stops as soon as the audio is cleared. */
    int64_t left =
        BFLY_MIN(LEAST_CLOSE_PROBES + count / SAMPLES_PER_CLOSE_PROBE, MOST_CLOSE_PROBES);
    for (; left > 0 && (is_loud(level, checks) || is_quiet(level, checks, pcm)); left--) {
        float size = probe_next(&values);
        level->peak = BFLY_MAX(level->peak, size);
        level->has_fractions |= !is_whole(size);
        level->has_low_bits |=
            !is_whole(size / (values.is_float ? step_of_24_bits : step_of_16_bits));
    }
    if (is_quiet(level, checks, pcm))
        level->quiet_samples += count;
}

bfly_scale_fault bfly_level_fault(const bfly_level *level, bfly_level_checks checks,
                                  const bfly_pcm *pcm, bool ended)
{
    if (is_loud(level, checks))
        return level->peak <= 0x1p16F ? BFLY_FLOATS_OF_16_BITS : BFLY_FLOATS_OF_MORE_BITS;
    /* 16-bit audio that is only quiet has no low bits, and as floats nor has 24-bit audio. */
    if (!level->has_low_bits || !is_quiet(level, checks, pcm) ||
        (!ended && level->quiet_samples < (int64_t)LONGEST_QUIET_START * pcm->rate))
        return BFLY_SCALE_RIGHT;
    if (pcm->format == BFLY_F32)
        return BFLY_FLOATS_SCALED_TWICE;
    return level->peak <= top_of_16_bits ? BFLY_S32_OF_16_BITS : BFLY_S32_OF_24_BITS;
}
