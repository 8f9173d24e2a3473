#include "core/base/settings_stages.h"

#include <math.h>

/* Float32 has no normal number much below this, and kernels flush the others to zero. */
static const double smallest_log_argument = 1e-37;

bfly_status bfly_draft_derive_stages(bfly_draft *draft, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (settings->log == BFLY_LOG_NONE) {
        BFLY_TRY(bfly_draft_zero(draft, &settings->log_floor, "without a log", error));
        BFLY_TRY(bfly_draft_zero(draft, &settings->log_offset, "without a log", error));
    } else if (fmax(settings->log_floor, settings->log_offset) < smallest_log_argument) {
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a log needs a log-floor or log-offset of at least %g, or silence would "
                         "give -infinity",
                         smallest_log_argument);
    }

    if (settings->clamp == BFLY_SPAN_NONE)
        BFLY_TRY(bfly_draft_zero(draft, &settings->clamp_range, "without a clamp", error));
    else if (settings->clamp_range == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "a clamp needs a clamp-range above 0");

    /* A clip is finished after the kernels, which are what notices an overflow. */
    if (settings->clamp == BFLY_SPAN_CLIP && settings->log == BFLY_LOG_NONE &&
        settings->divisor < 1)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "clamp clip without a log needs a divisor of at least 1; raise "
                         "input-scale instead");

    /* The fixed-point sums of normalising hold values up to 128, which these two logs never pass.
     */
    bool bounded = settings->log == BFLY_LOG_LN || settings->log == BFLY_LOG_LOG10;
    bool plain =
        settings->clamp == BFLY_SPAN_NONE && settings->shift == 0 && settings->divisor == 1;
    if (settings->normalize != BFLY_NORMALIZE_NONE && !(bounded && plain))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "normalize needs log ln or log10, with clamp none, shift 0 and divisor 1");
    return BFLY_OK;
}
