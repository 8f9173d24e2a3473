/* The order in which kernels/butterfly.c runs a learned network.
 * Once built, any thread may read it. */
#ifndef BFLY_CORE_CPU_SCHEDULE_H
#define BFLY_CORE_CPU_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/plan/plan.h"

/* A group is the butterflies of `depth` consecutive stages that connect 2^depth positions: 4
 * butterflies at depth 2, and 12 at depth 3. They are numbered by stage, then by position.
 * A span is groups that are alike and start at consecutive positions; at stage 0, just one. */
typedef struct bfly_group_span {
    uint32_t first; /* position */
    uint32_t count;
    uint16_t open;   /* a bit for each butterfly */
    bool lower_half; /* the upper half of the results lie past the last bin */
} bfly_group_span;

/* Consecutive groups that cover the same stages. */
typedef struct bfly_sweep {
    int32_t stage; /* the first */
    int32_t depth; /* 2, except perhaps at stage 0 */
    int32_t span_count;
    const bfly_group_span *spans;
    const bfly_complex *twiddles; /* for every butterfly of every group, in that order */
} bfly_sweep;

typedef struct bfly_schedule {
    int32_t sweep_count;
    bfly_sweep *sweeps;
    bool hides_samples; /* a non-finite sample might reach no output */
    uint32_t *places;   /* for each sample, its bit-reversed index times the number of lanes */
} bfly_schedule;

/* False if there is no memory. */
bool bfly_schedule_build(bfly_schedule *schedule, const bfly_plan *plan, int32_t lanes,
                         bfly_arena *arena);

#endif
