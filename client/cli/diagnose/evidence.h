/* A user's audio, and the features that were made from it. It belongs to the main thread. */
#ifndef BFLY_CLIENT_CLI_DIAGNOSE_EVIDENCE_H
#define BFLY_CLIENT_CLI_DIAGNOSE_EVIDENCE_H

#include <jansson.h>

#include "client/cli/command.h"

/* The features, read one way round. */
typedef struct feature_view {
    float *values; /* [frames, mels] */
    int32_t mels;
    int64_t frames;
    int64_t live_frames; /* those before a constant tail, which may be padding */
    bool transposed;     /* the file has [mels, frames] */
    bool normalized;     /* each band has mean 0 and deviation 1 */

    /* The search looks at the first frames only. For each band in turn, `order` has those that lie
     * on no floor, from the least value up, and then -1. */
    int32_t excerpt_frames;
    int32_t *order;
} feature_view;

typedef struct evidence {
    invocation *run;
    bfly_request audio; /* the format, rate and channels of the samples */
    uint8_t *samples;
    size_t sample_size;
    int64_t sample_count;

    feature_view views[2];
    size_t view_count;
    uint64_t batch;  /* items in the file; only the first is read */
    double rounding; /* the relative error of the features' own type */

    json_t *disorders; /* of each candidate so far, by its text */
    size_t trial_count;
} evidence;

/* Whatever the result, evidence_clear() is to be called. */
bfly_status evidence_load(evidence *given, invocation *run, bfly_error *error);
void evidence_clear(evidence *given);

#endif
