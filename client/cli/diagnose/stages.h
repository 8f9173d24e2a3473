/* Recognises stacking, deltas and normalising in features, without the audio. Pure. */
#ifndef BFLY_CLIENT_CLI_DIAGNOSE_STAGES_H
#define BFLY_CLIENT_CLI_DIAGNOSE_STAGES_H

#include "client/cli/diagnose/view.h"

typedef struct stacking {
    int32_t height, hop; /* in frames; both are 1 if there is none */
} stacking;

stacking find_stacking(const feature_matrix *matrix);

/* Whether the first row could be of a stack that is centred on the first frame. */
bool starts_with_repeats(const feature_matrix *matrix, stacking stack);

/* These take a view of whole frames, and set the settings that they find. */
void find_deltas(feature_view *view);
void find_normalizing(feature_view *view);

#endif
