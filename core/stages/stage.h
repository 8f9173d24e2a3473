/* A stage is a step after the logarithm, where the fused kernels stop. Each is one file in this
 * folder, and one row of the table in chain.c.
 *
 * Every stage spans the clip: it observes frames, and reduces what it has seen to a finisher: three
 * rows of one float for each column. One formula, without FMA, then serves on every device and in
 * every client:
 *
 *     y = (max(x, floor) + offset) * gain
 *
 * What a stage keeps must not depend on the order or the grouping in which it observes frames. */
#ifndef BFLY_CORE_STAGES_STAGE_H
#define BFLY_CORE_STAGES_STAGE_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/limits.h"
#include "core/base/settings.h"

enum {
    BFLY_FINISHER_ROWS = 3,                          /* floor, offset, gain */
    BFLY_MAX_STAGE_STATE = 32 * (BFLY_MAX_MELS + 1), /* bytes */
};

/* `state` has state_size() bytes, is aligned as from malloc, and belongs to one thread at a time.
 * `width` is the number of floats in a frame. */
typedef struct bfly_stage {
    const char *name; /* of its setting */
    bool (*is_active)(const bfly_settings *settings);
    size_t (*state_size)(int32_t width);
    void (*reset)(void *state, const bfly_settings *settings, int32_t width);
    /* Each frame counts `weight` times. */
    void (*observe)(void *state, const float *frames, int64_t frame_count, int64_t weight);
    void (*finisher)(const void *state, float *floors, float *offsets, float *gains);
    /* A frame's weight makes no difference, so a clip's padding can be left out. */
    bool ignores_weights;
    /* Its finisher includes `shift` and `divisor`, so the kernels leave them out. */
    bool shifts;
} bfly_stage;

extern const bfly_stage bfly_clamp_stage, bfly_normalize_stage;

#endif
