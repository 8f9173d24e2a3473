/* The geometry of the butterfly network. Any thread may call these. */
#ifndef BFLY_CORE_PLAN_NETWORK_H
#define BFLY_CORE_PLAN_NETWORK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct bfly_complex {
    float re, im;
} bfly_complex;

/* exp(-2 pi i step / period), rounded once. Quarter turns are exact. */
bfly_complex bfly_unit_root(int64_t step, int64_t period);

/* Whether a positive `size` has no prime factor above 5. */
bool bfly_has_small_factors(int32_t size);

/* Where input `index` enters a network of `stage_count` stages. */
uint32_t bfly_bit_reverse(uint32_t index, int32_t stage_count);

/* The first position that a butterfly works on. The second is 2^stage further. */
static inline size_t bfly_butterfly_top(int32_t stage, size_t butterfly)
{
    return butterfly + (butterfly >> stage << stage);
}

/* The butterfly whose first position is `top`. */
static inline size_t bfly_butterfly_at(int32_t stage, size_t top)
{
    return top - (top >> (stage + 1) << stage);
}

#endif
