/* A sample of a comparison's frames, and the line through it:
 *     feature = slope x ln(energy + offset) + intercept */
#ifndef BFLY_CLIENT_CLI_DIAGNOSE_LINE_H
#define BFLY_CLIENT_CLI_DIAGNOSE_LINE_H

#include "client/cli/diagnose/comparison.h"

typedef struct sample_point {
    double energy, frame_energy; /* its own, and the largest of its frame */
    double noise;                /* see rounding_noise() */
    double wanted;               /* the feature */
    double weight;               /* 0 on a floor */
    double x, y;                 /* what the line is fitted to */
} sample_point;

typedef struct line_sample {
    sample_point *points; /* [frames, mels] */
    size_t frames, mels;
    bool per_band; /* each band has a line of its own */

    /* Of the whole clip */
    double most_energy;
    double lowest, highest;
    double widest_frame; /* the largest range of features within one */
} line_sample;

typedef struct fitted_line {
    double slope, mean_x, mean_y;
    double offset;
    double residual; /* root mean square, as a share of the spread; infinite if there is no rising
                        line */
    bool is_linear;  /* the features have no logarithm, and y is that of theirs */
} fitted_line;

/* The caller frees `sample->points`. */
bfly_status sample_take(const comparison *pair, line_sample *sample, bfly_error *error);

/* Through the x and y of every `stride`th point from `first`. */
fitted_line fit_points(const line_sample *sample, size_t first, size_t stride);

fitted_line fit_line(line_sample *sample);

#endif
