#include "core/engine/messages.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

BFLY_PRINTF(2) static void add(bfly_warnings *warnings, const char *format, ...)
{
    assert(warnings->count < BFLY_MAX_WARNINGS);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warnings->texts[warnings->count++], BFLY_WARNING_SIZE, format, arguments);
    va_end(arguments);
}

void bfly_warn_of_no_frames(bfly_warnings *warnings, int64_t length)
{
    add(warnings, "the audio is too short for one frame (%" PRId64 " samples)", length);
}

void bfly_warn_of_cut(bfly_warnings *warnings, const bfly_settings *settings, int64_t length)
{
    add(warnings, "the audio was cut from %" PRId64 " samples to the pad-to of %d", length,
        settings->pad_to);
}

void bfly_warn_of_cancelling(bfly_warnings *warnings)
{
    add(warnings, "the channels cancel when they are averaged, as if one were inverted; take one "
                  "with --channel");
}

void bfly_warn_of_empty_bands(bfly_warnings *warnings, const bfly_plan *plan, bool moved)
{
    if (moved && plan->empty_mel_count > 0)
        add(warnings,
            "%d of the %d mel bands are empty, as no bin falls in them; lower n-mels or raise "
            "n-fft",
            plan->empty_mel_count, plan->settings.n_mels);
}

bfly_status bfly_refuse_short_welch(const bfly_settings *settings, int64_t length,
                                    bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID,
                     "Welch needs at least one segment of %d samples, and the audio has %" PRId64
                     "; lower n-fft",
                     settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft, length);
}

bfly_status bfly_refuse_late(bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_DEADLINE, "the deadline passed before the work was done");
}
