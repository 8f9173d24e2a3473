/* The last step of Welch's method: from summed powers to a PSD and its peaks.
 * Pure: any thread may call it. */
#ifndef BFLY_CORE_PLAN_WELCH_H
#define BFLY_CORE_PLAN_WELCH_H

#include <stdint.h>

#include "core/plan/plan.h"

/* Refuses a band in which no peak can lie. That depends on the rate, so it is left until there is
 * audio: settings are also described at rates that no input has. */
bfly_status bfly_welch_check_band(const bfly_settings *settings, bfly_error *error);

/* Writes `psd` and `peaks` as described for bfly_task, with the bits that a whole task would give.
 * Either may be NULL. It allocates nothing. */
void bfly_welch_finish(const bfly_plan *plan, const double *power_sums, int64_t segment_count,
                       float *psd, float *peaks);

/* Whether every bin of that PSD, and every peak, fits in a float. */
bool bfly_welch_is_finite(const bfly_plan *plan, const double *power_sums, int64_t segment_count);

#endif
