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

/* If it finds one, it adds back the mean of all the frames so far. That gives the frames less the
 * first, until the mean's window fills. */
void undo_moving_mean(feature_view *view);

/* How many frames of such a view agree with `centred`, whose mean is of all the frames so far. */
int64_t frames_before_moving(const feature_view *view, const float *centred, int64_t frames,
                             double rounding);

#endif
