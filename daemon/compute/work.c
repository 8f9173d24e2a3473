#include "daemon/compute/work.h"

#include <string.h>

void work_explain_stop(work *item, bfly_status why)
{
    bfly_error_set(&item->error, why, "%s",
                   why == BFLY_DEADLINE ? "the deadline passed before the work was done"
                                        : "the request was cancelled");
}

void work_rewind(work *item)
{
    item->error.status = BFLY_OK;
    item->device_failed = item->retired = false;
    /* A stream's Welch sums cannot be taken back, so it goes on from the slice that failed. */
    if (item->power_sums && !item->extent.whole)
        return;
    item->claimed_frames = 0;
    item->sliced = false;
    if (item->power_sums)
        memset(item->power_sums, 0,
               (size_t)bfly_settings_bin_count(&item->program->plan->settings) * sizeof(double));
}
