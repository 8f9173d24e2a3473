/* The last step of Welch's method: from summed powers to a PSD and its peaks.
 * Pure: any thread may call it. */
#ifndef BFLY_CORE_PLAN_WELCH_H
#define BFLY_CORE_PLAN_WELCH_H

#include <stdint.h>

#include "core/plan/plan.h"

/* Writes `psd` and `peaks` as described for bfly_task, with the bits that a whole task would give.
 * Either may be NULL. It allocates nothing. */
void bfly_welch_finish(const bfly_plan *plan, const double *power_sums, int64_t segment_count,
                       float *psd, float *peaks);

/* Whether every bin of that PSD fits in a float. */
bool bfly_welch_is_finite(const bfly_plan *plan, const double *power_sums, int64_t segment_count);

#endif
