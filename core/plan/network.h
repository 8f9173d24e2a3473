/* The geometry of the butterfly network, and the part of the plan compiler that bakes it.
 * Any thread may call these. */
#ifndef BFLY_CORE_PLAN_NETWORK_H
#define BFLY_CORE_PLAN_NETWORK_H

#include <stddef.h>
#include <stdint.h>

#include "core/plan/plan.h"

/* exp(-2 pi i step / period), rounded once. Quarter turns are exact. */
bfly_complex bfly_unit_root(int64_t step, int64_t period);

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

/* Fills in the plan's network, unless the checkpoint's is the exact transform. The plan's mel bank
 * must be there already, since it decides which bins are needed. */
bfly_status bfly_network_compile(bfly_plan *plan, const bfly_checkpoint *checkpoint,
                                 bfly_error *error);

#endif
