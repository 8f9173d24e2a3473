/* What is said about audio, in the same words for clips and for streams, by every way in. */
#ifndef BFLY_CORE_ENGINE_MESSAGES_H
#define BFLY_CORE_ENGINE_MESSAGES_H

#include "core/plan/plan.h"

enum {
    BFLY_MAX_WARNINGS = 5,
    BFLY_WARNING_SIZE = 256,
};

/* A result was computed, but may not be what was meant. Set `count` to 0 before adding to it. */
typedef struct bfly_warnings {
    size_t count;
    char texts[BFLY_MAX_WARNINGS][BFLY_WARNING_SIZE];
} bfly_warnings;

/* Lengths are in samples at the settings' rate. */
void bfly_warn_of_no_frames(bfly_warnings *warnings, int64_t length);
void bfly_warn_of_cut(bfly_warnings *warnings, const bfly_settings *settings, int64_t length);
void bfly_warn_of_cancelling(bfly_warnings *warnings);

/* Only if some are empty and the caller `moved` them, since some presets have such by definition.
 */
void bfly_warn_of_empty_bands(bfly_warnings *warnings, const bfly_plan *plan, bool moved);

/* BFLY_INVALID. */
bfly_status bfly_refuse_short_welch(const bfly_settings *settings, int64_t length,
                                    bfly_error *error);

/* BFLY_DEADLINE. */
bfly_status bfly_refuse_late(bfly_error *error);

#endif
