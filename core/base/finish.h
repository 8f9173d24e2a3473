/* The step that depends on a whole clip: a floor below its maximum, or per-mel normalisation.
 *
 * Statistics are a maximum and fixed-point sums, so they do not depend on the order in which
 * frames are added. They reduce to a finisher, three rows of one float per mel, and one formula,
 * without FMA, is used everywhere:   y = (max(x, floor) + offset) * gain
 *
 * An object here belongs to one thread at a time. */
#ifndef BFLY_CORE_BASE_FINISH_H
#define BFLY_CORE_BASE_FINISH_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/settings.h"

enum {
    BFLY_FINISHER_ROWS = 3,       /* floor, offset, gain */
    BFLY_STATISTICS_FRACTION = 24 /* values are truncated to multiples of 2^-24 before summing */
};

#define BFLY_DEVIATION_GUARD 1e-5 /* added to a deviation before dividing by it */

typedef struct bfly_statistics bfly_statistics;

size_t bfly_statistics_size(const bfly_settings *settings);

/* Empty statistics, to be released with free(). NULL if there is no memory. */
bfly_statistics *bfly_statistics_create(const bfly_settings *settings);

void bfly_statistics_reset(bfly_statistics *statistics);
void bfly_statistics_add(bfly_statistics *statistics, const float *frames, int64_t frame_count);

/* Writes BFLY_FINISHER_ROWS x n_mels floats. */
void bfly_statistics_finisher(const bfly_statistics *statistics, float *finisher);

void bfly_finisher_apply(const float *finisher, int32_t mel_count, float *frames,
                         int64_t frame_count);

/* Finishes each frame with the statistics up to and including it. */
void bfly_finish_running(bfly_statistics *statistics, float *frames, int64_t frame_count);

/* Finishes all the raw frames of one clip. It allocates nothing. */
void bfly_finish_clip(const bfly_settings *settings, float *frames, int64_t frame_count);

#endif
