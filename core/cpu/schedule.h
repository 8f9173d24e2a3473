/* The order in which kernels/butterfly.c runs a learned network.
 * It does not depend on the instruction set. Once built, any thread may read it. */
#ifndef BFLY_CORE_CPU_SCHEDULE_H
#define BFLY_CORE_CPU_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/plan/plan.h"

/* The butterflies of `depth` consecutive stages that connect 2^depth positions: 4 butterflies at
 * depth 2, and 12 at depth 3. They are numbered by stage, then by position. */
typedef struct bfly_group {
    uint32_t first; /* position */
    uint32_t open;  /* a bit for each butterfly */
} bfly_group;

/* Consecutive groups that cover the same stages. */
typedef struct bfly_sweep {
    int32_t stage; /* the first */
    int32_t depth;
    int32_t group_count;
} bfly_sweep;

typedef struct bfly_schedule {
    int32_t sweep_count;
    bfly_sweep *sweeps;
    bfly_group *groups;
    bfly_complex *twiddles; /* for every butterfly of every group, in that order */
    uint32_t *places;       /* for each sample, the vector of its real part in the work area */
} bfly_schedule;

/* False if there is no memory. */
bool bfly_schedule_build(bfly_schedule *schedule, const bfly_plan *plan, bfly_arena *arena);

#endif
