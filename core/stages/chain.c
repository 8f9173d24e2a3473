#include "core/stages/chain.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/outputs.h"

static const bfly_stage *const stages[] = {&bfly_clamp_stage, &bfly_normalize_stage};

struct bfly_chain {
    const bfly_settings *settings;
    const bfly_stage *stage;
    int32_t width;
    alignas(max_align_t) char state[];
};

bfly_status bfly_chain_shape_of(const bfly_settings *settings, bfly_chain_shape *shape,
                                bfly_error *error)
{
    *shape = (bfly_chain_shape){0};
    for (size_t row = 0; row < BFLY_COUNT(stages); row++) {
        const bfly_stage *stage = stages[row];
        if (!stage->is_active(settings))
            continue;
        if (shape->spanning)
            return BFLY_FAIL(error, BFLY_INVALID, "%s and %s cannot both span the clip",
                             shape->spanning->name, stage->name);
        int32_t width = bfly_settings_frame_floats(settings);
        shape->spanning = stage;
        shape->state_size = sizeof(bfly_chain) + stage->state_size(width);
        shape->finisher_floats = BFLY_FINISHER_ROWS * (size_t)width;
    }
    return BFLY_OK;
}

static bool is_uniform(const float *row, int32_t count)
{
    return memcmp(row, row + 1, (size_t)(count - 1) * sizeof *row) == 0;
}

void bfly_finisher_apply(const float *restrict finisher, int32_t width, float *restrict frames,
                         int64_t frame_count)
{
    const float *floors = finisher;
    const float *offsets = floors + width;
    const float *gains = offsets + width;
    if (frame_count > 1 && is_uniform(floors, width) && is_uniform(offsets, width) &&
        is_uniform(gains, width)) {
        /* The same arithmetic, with a quarter of the loads. */
#pragma GCC unroll 4
        for (int64_t i = 0; i < frame_count * width; i++)
            frames[i] = (BFLY_MAX(frames[i], floors[0]) + offsets[0]) * gains[0];
        return;
    }
    for (int64_t frame = 0; frame < frame_count; frame++, frames += width)
        for (int32_t column = 0; column < width; column++)
            frames[column] =
                (BFLY_MAX(frames[column], floors[column]) + offsets[column]) * gains[column];
}

static void write_finisher(const bfly_stage *stage, const void *state, size_t width,
                           float *finisher)
{
    stage->finisher(state, finisher, finisher + width, finisher + 2 * width);
}

static void finish(const bfly_stage *stage, const void *state, int32_t width, float *frames,
                   int64_t frame_count)
{
    float finisher[BFLY_FINISHER_ROWS * BFLY_MAX_MELS];
    write_finisher(stage, state, (size_t)width, finisher);
    bfly_finisher_apply(finisher, width, frames, frame_count);
}

void bfly_chain_run_clip(const bfly_settings *settings, float *frames, int64_t frame_count,
                         int64_t padding_count)
{
    bfly_chain_shape shape;
    bfly_chain_shape_of(settings, &shape, NULL);
    const bfly_stage *stage = shape.spanning;
    if (!stage || frame_count == 0)
        return;
    int32_t width = bfly_settings_frame_floats(settings);
    alignas(max_align_t) char state[BFLY_MAX_STAGE_STATE];
    stage->reset(state, settings, width);
    stage->observe(state, frames, frame_count, 1);
    if (padding_count > 0)
        stage->observe(state, frames + (frame_count - 1) * width, 1, padding_count);
    finish(stage, state, width, frames, frame_count);
}

bfly_chain *bfly_chain_create(const bfly_settings *settings)
{
    bfly_chain_shape shape;
    bfly_chain_shape_of(settings, &shape, NULL);
    bfly_chain *chain = shape.spanning ? malloc(shape.state_size) : NULL;
    if (!chain)
        return NULL;
    *chain = (bfly_chain){settings, shape.spanning, bfly_settings_frame_floats(settings)};
    bfly_chain_reset(chain);
    return chain;
}

void bfly_chain_reset(bfly_chain *chain)
{
    chain->stage->reset(chain->state, chain->settings, chain->width);
}

void bfly_chain_run_frames(bfly_chain *chain, float *frames, int64_t frame_count)
{
    for (int64_t frame = 0; frame < frame_count; frame++, frames += chain->width) {
        bfly_chain_observe(chain, frames, 1);
        finish(chain->stage, chain->state, chain->width, frames, 1);
    }
}

void bfly_chain_observe(bfly_chain *chain, const float *frames, int64_t frame_count)
{
    chain->stage->observe(chain->state, frames, frame_count, 1);
}

void bfly_chain_finisher(const bfly_chain *chain, float *finisher)
{
    write_finisher(chain->stage, chain->state, (size_t)chain->width, finisher);
}
