/* Early stopping for one phase. A zeroed one is at the phase's start. */
#ifndef BFLY_CORE_TRAIN_STOPPING_H
#define BFLY_CORE_TRAIN_STOPPING_H

#include "core/base/train_options.h"

typedef struct bfly_stopping {
    double best;
    int32_t check_count;
    int32_t stale_count; /* checks in a row that did not improve enough */
} bfly_stopping;

/* Whether the held-out loss is to be checked after `steps` steps of the phase. */
static inline bool bfly_stopping_is_due(const bfly_train_options *options, int64_t steps)
{
    return options->until_converged && steps >= options->min_steps &&
           (steps - options->min_steps) % options->converge_every == 0;
}

/* Takes a check's result, and says whether the phase has converged. */
static inline bool bfly_stopping_check(bfly_stopping *stopping, const bfly_train_options *options,
                                       double loss)
{
    bool first = stopping->check_count++ == 0;
    bool improved = first || loss < stopping->best * (1 - options->converge_delta);
    stopping->stale_count = improved ? 0 : stopping->stale_count + 1;
    if (first || loss < stopping->best)
        stopping->best = loss;
    return stopping->stale_count >= options->converge_patience;
}

#endif
