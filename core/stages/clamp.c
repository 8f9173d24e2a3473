/* clamp=clip: a floor `clamp-range` below the clip's maximum, and then `shift` and `divisor`. */
#include <math.h>

#include "core/stages/stage.h"

enum {
    MAXIMUM_LANES = 32 /* independent running maxima, which the compiler keeps in vectors */
};

typedef struct clamp_state {
    int32_t width;
    float range, shift, gain;
    float maximum;
} clamp_state;

static bool is_active(const bfly_settings *settings)
{
    return settings->clamp == BFLY_SPAN_CLIP;
}

static size_t state_size(int32_t width)
{
    (void)width;
    return sizeof(clamp_state);
}

static void reset(void *state, const bfly_settings *settings, int32_t width)
{
    *(clamp_state *)state = (clamp_state){
        .width = width,
        .range = (float)settings->clamp_range,
        .shift = (float)settings->shift,
        .gain = (float)(1 / settings->divisor),
        .maximum = -INFINITY,
    };
}

static float maximum_of(const float *values, int64_t count, float maximum)
{
    float lanes[MAXIMUM_LANES];
    for (int lane = 0; lane < MAXIMUM_LANES; lane++)
        lanes[lane] = maximum;
    int64_t i = 0;
    for (; i + MAXIMUM_LANES <= count; i += MAXIMUM_LANES)
        for (int lane = 0; lane < MAXIMUM_LANES; lane++)
            lanes[lane] = BFLY_MAX(values[i + lane], lanes[lane]);
    for (; i < count; i++)
        maximum = BFLY_MAX(values[i], maximum);
    for (int lane = 0; lane < MAXIMUM_LANES; lane++)
        maximum = BFLY_MAX(lanes[lane], maximum);
    return maximum;
}

static void observe(void *state, const float *frames, int64_t frame_count, int64_t weight)
{
    (void)weight;
    clamp_state *self = state;
    self->maximum = maximum_of(frames, frame_count * self->width, self->maximum);
}

static void finisher(const void *state, float *floors, float *offsets, float *gains)
{
    const clamp_state *self = state;
    for (int32_t column = 0; column < self->width; column++) {
        floors[column] = self->maximum - self->range;
        offsets[column] = self->shift;
        gains[column] = self->gain;
    }
}

const bfly_stage bfly_clamp_stage = {
    "clamp",        is_active, state_size, reset, observe, finisher, .ignores_weights = true,
    .shifts = true,
};
