/* What is said about audio, in the same words for clips and for streams, by every way in. */
#ifndef BFLY_CORE_ENGINE_MESSAGES_H
#define BFLY_CORE_ENGINE_MESSAGES_H

#include "core/engine/intent.h"
#include "core/plan/plan.h"

enum {
    BFLY_MAX_WARNINGS = 7,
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
void bfly_warn_of_cut_frames(bfly_warnings *warnings, const bfly_settings *settings,
                             int64_t frame_count);
/* For outputs that are audio: of a result that is empty or ends in zeros for want of frames. */
void bfly_warn_of_audio_length(bfly_warnings *warnings, const bfly_settings *settings,
                               int64_t length, int64_t asked_length);
void bfly_warn_of_cancelling(bfly_warnings *warnings);
void bfly_warn_of_averaging(bfly_warnings *warnings);

/* Unless the scale is right. */
void bfly_warn_of_scale(bfly_warnings *warnings, bfly_scale_fault fault, const bfly_intent *intent);

/* Of whatever is doubtful in the settings alone. It adds two at most. */
void bfly_warn_of_settings(bfly_warnings *warnings, const bfly_plan *plan,
                           const bfly_intent *intent);

/* BFLY_INVALID. */
bfly_status bfly_refuse_short_welch(const bfly_settings *settings, int64_t length,
                                    bfly_error *error);

/* BFLY_DEADLINE. */
bfly_status bfly_refuse_late(bfly_error *error);

#endif
