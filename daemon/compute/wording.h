/* What is said about audio, in the same words for clips and for streams. */
#ifndef BFLY_DAEMON_COMPUTE_WORDING_H
#define BFLY_DAEMON_COMPUTE_WORDING_H

#include <inttypes.h>

#include "core/base/settings.h"

#define NO_FRAMES_WARNING "the audio is too short for one frame (%" PRId64 " samples)"
#define CUT_WARNING "the audio was cut from %" PRId64 " samples to the pad-to of %d"
#define MIX_CANCELS_WARNING                                                                        \
    "the channels cancel when they are averaged, as if one were inverted; take one with --channel"

static inline bfly_status refuse_short_welch(const bfly_settings *settings, int64_t length,
                                             bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID,
                     "Welch needs at least one segment of %d samples, and the audio has %" PRId64
                     "; lower n-fft",
                     settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft, length);
}

#endif
