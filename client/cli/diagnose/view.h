/* A user's features, read in one way. */
#ifndef BFLY_CLIENT_CLI_DIAGNOSE_VIEW_H
#define BFLY_CLIENT_CLI_DIAGNOSE_VIEW_H

#include <stdbool.h>
#include <stdint.h>

enum {
    LONGEST_EXCERPT = 6000, /* frames, with the silent ones */
};

/* The whole matrix, with time down its rows. */
typedef struct feature_matrix {
    float *values;
    int64_t rows;
    int64_t live_rows; /* those before a constant tail, which may be padding */
    int32_t columns;
    bool transposed; /* the file has it the other way round */
} feature_matrix;

/* The frames as they were before any deltas and stacking. */
typedef struct feature_view {
    const feature_matrix *matrix;
    float *values; /* [frames, width]: bands or MFCCs, with any moving mean put back */
    int32_t width;
    int64_t frames;
    int64_t live_frames;
    bool has_negatives;

    /* As the settings of these names. Any normalising of the deviation counts as per-mel, and any
     * moving mean as the longest. */
    int32_t deltas, delta_window, normalize, moving_mean, stack, stack_hop, stack_edges;

    /* The search looks at the first frames only. For each column in turn, `order` has those that
     * lie on no floor, from the least value up, and then -1. */
    int32_t excerpt_frames;
    int32_t *order;
} feature_view;

#endif
