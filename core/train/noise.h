/* The seeded generator. It has no state: a value depends only on a key and an index, so any lane
 * of any device can make its own part of a batch, and a run resumes from its step count alone. */
#ifndef BFLY_CORE_TRAIN_NOISE_H
#define BFLY_CORE_TRAIN_NOISE_H

#include <stdint.h>

/* What a run draws numbers for. Each purpose has keys of its own. */
typedef enum bfly_draw {
    BFLY_DRAW_START,
    BFLY_DRAW_BATCH,
    BFLY_DRAW_HELD_OUT,
    BFLY_DRAW_SCHEDULE,
    BFLY_DRAW_COLOUR,
} bfly_draw;

/* SplitMix64's finaliser. */
static inline uint64_t bfly_noise_mix(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

static inline uint64_t bfly_noise_key(int64_t seed, bfly_draw purpose, int64_t count)
{
    uint64_t stream = bfly_noise_mix((uint64_t)seed << 8 | (purpose + 1));
    return bfly_noise_mix(stream + (uint64_t)count * UINT64_C(0x9E3779B97F4A7C15));
}

/* Turns indices into random bits, in place. A macro, so that it also takes vectors of uint32_t. */
#define BFLY_NOISE_SCRAMBLE(bits, key)                                                             \
    do {                                                                                           \
        (bits) += (uint32_t)(key);                                                                 \
        (bits) = ((bits) ^ (bits) >> 16) * 0x21F0AAADU + (uint32_t)((key) >> 32);                  \
        (bits) = ((bits) ^ (bits) >> 15) * 0x735A2D97U;                                            \
        (bits) ^= (bits) >> 15;                                                                    \
    } while (0)

static inline uint32_t bfly_noise_bits(uint64_t key, uint32_t index)
{
    BFLY_NOISE_SCRAMBLE(index, key);
    return index;
}

/* Uniform in [-1, 1). */
static inline float bfly_noise(uint64_t key, uint32_t index)
{
    return (float)((int32_t)bfly_noise_bits(key, index) >> 8) * 0x1p-23F;
}

/* Uniform in [0, count). */
static inline uint32_t bfly_noise_below(uint64_t key, uint32_t index, uint32_t count)
{
    return (uint32_t)((uint64_t)bfly_noise_bits(key, index) * count >> 32);
}

#endif
