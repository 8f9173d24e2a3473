/* normalize, of any values and in any variant: each column gets mean 0 over the clip, and perhaps
 * deviation 1. Sums are doubles, added in the order of the frames. They are of differences from the
 * first frame, so that a constant column has no deviation at all. */
#include <float.h>
#include <math.h>

#include "core/stages/normalizing.h"
#include "core/stages/stage.h"

typedef struct moments_state {
    int64_t frame_count;
    double rows[]; /* the first frame, the sums, and the sums of squares */
} moments_state;

static bool is_active(const bfly_settings *settings)
{
    return settings->normalize != BFLY_NORMALIZE_NONE && !bfly_normalize_stage.is_active(settings);
}

static void shape(const bfly_settings *settings, int32_t width, bfly_stage_shape *shape)
{
    (void)settings;
    shape->state_size = sizeof(moments_state) + 3 * (size_t)width * sizeof(double);
    shape->cost = 8 * width;
}

BFLY_CLONED static void add_differences(const double *restrict origins, double *restrict sums,
                                        double *restrict squares, int32_t width,
                                        const float *frames, int64_t frame_count)
{
    for (int64_t frame = 0; frame < frame_count; frame++, frames += width) {
        for (int32_t column = 0; column < width; column++) {
            double difference = frames[column] - origins[column];
            sums[column] += difference;
            squares[column] += difference * difference;
        }
    }
}

static void observe(const bfly_chain_step *step, void *state, const float *frames,
                    int64_t frame_count, int64_t weight)
{
    moments_state *self = state;
    size_t width = (size_t)step->width;
    for (size_t column = 0; self->frame_count == 0 && column < width; column++)
        self->rows[column] = frames[column];
    for (int64_t turn = 0; turn < weight; turn++)
        add_differences(self->rows, self->rows + width, self->rows + 2 * width, step->width, frames,
                        frame_count);
    self->frame_count += frame_count * weight;
}

/* `spread` is the sum of squared differences from the mean. Without any, the column becomes 0. */
static double gain_of(const bfly_settings *settings, double spread, double count)
{
    if (settings->normalize == BFLY_NORMALIZE_MEAN)
        return 1;
    if (spread <= 0)
        return 0;
    double variance = spread / (count - (settings->normalize != BFLY_NORMALIZE_DEVIATION));
    double guard = settings->normalize == BFLY_NORMALIZE_PER_MEL ? BFLY_DEVIATION_GUARD : 0;
    return fmin(1 / (sqrt(variance + settings->normalize_epsilon) + guard), FLT_MAX);
}

static void finisher(const bfly_chain_step *step, const void *state, float *floors, float *offsets,
                     float *gains)
{
    const moments_state *self = state;
    const double *sums = self->rows + step->width;
    const double *squares = sums + step->width;
    double count = (double)BFLY_MAX(self->frame_count, 1);
    for (int32_t column = 0; column < step->width; column++) {
        double mean = sums[column] / count;
        floors[column] = -INFINITY;
        offsets[column] = (float)-(self->rows[column] + mean);
        gains[column] =
            (float)gain_of(step->settings, squares[column] - mean * sums[column], count);
    }
}

const bfly_stage bfly_moments_stage = {is_active, shape, .observe = observe, .finisher = finisher};
