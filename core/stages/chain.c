#include "core/stages/chain.h"

#include <assert.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/outputs.h"

/* In the order in which they run. */
static const bfly_stage *const stages[] = {&bfly_clamp_stage, &bfly_normalize_stage};

enum {
    STAGE_COUNT = BFLY_COUNT(stages)
};

/* The active stages. Their states follow it in the same allocation. */
struct bfly_chain {
    const bfly_settings *settings;
    int32_t width;
    size_t count;
    struct {
        const bfly_stage *stage;
        void *state;
    } links[STAGE_COUNT];
};

static size_t aligned(size_t size)
{
    return (size + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
}

bfly_chain_shape bfly_chain_shape_of(const bfly_settings *settings)
{
    bfly_chain_shape shape = {.ignores_weights = true, .state_size = aligned(sizeof(bfly_chain))};
    for (size_t row = 0; row < STAGE_COUNT; row++) {
        if (!stages[row]->is_active(settings))
            continue;
        int32_t width = bfly_settings_frame_floats(settings);
        shape.spans_clip = true;
        shape.ignores_weights &= stages[row]->ignores_weights;
        shape.state_size += aligned(stages[row]->state_size(width));
        shape.finisher_floats = BFLY_FINISHER_ROWS * (size_t)width;
    }
    return shape;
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
    for (size_t row = 0; row < STAGE_COUNT; row++) {
        const bfly_stage *stage = stages[row];
        if (!stage->is_active(settings) || frame_count == 0)
            continue;
        int32_t width = bfly_settings_frame_floats(settings);
        alignas(max_align_t) char state[BFLY_MAX_STAGE_STATE];
        stage->reset(state, settings, width);
        stage->observe(state, frames, frame_count, 1);
        if (padding_count > 0)
            stage->observe(state, frames + (frame_count - 1) * width, 1, padding_count);
        finish(stage, state, width, frames, frame_count);
    }
}

bfly_chain *bfly_chain_create(const bfly_settings *settings)
{
    bfly_chain *chain = malloc(bfly_chain_shape_of(settings).state_size);
    if (!chain)
        return NULL;
    *chain = (bfly_chain){.settings = settings, .width = bfly_settings_frame_floats(settings)};
    char *state = (char *)chain + aligned(sizeof *chain);
    for (size_t row = 0; row < STAGE_COUNT; row++) {
        if (!stages[row]->is_active(settings))
            continue;
        chain->links[chain->count].stage = stages[row];
        chain->links[chain->count++].state = state;
        state += aligned(stages[row]->state_size(chain->width));
    }
    bfly_chain_reset(chain);
    return chain;
}

void bfly_chain_reset(bfly_chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        chain->links[i].stage->reset(chain->links[i].state, chain->settings, chain->width);
}

void bfly_chain_run_frames(bfly_chain *chain, float *frames, int64_t frame_count)
{
    for (int64_t frame = 0; frame < frame_count; frame++, frames += chain->width) {
        for (size_t i = 0; i < chain->count; i++) {
            chain->links[i].stage->observe(chain->links[i].state, frames, 1, 1);
            finish(chain->links[i].stage, chain->links[i].state, chain->width, frames, 1);
        }
    }
}

/* A stream closes with one finisher, so settings allow only one stage that spans the clip. */
void bfly_chain_observe(bfly_chain *chain, const float *frames, int64_t frame_count)
{
    assert(chain->count == 1);
    chain->links[0].stage->observe(chain->links[0].state, frames, frame_count, 1);
}

void bfly_chain_finisher(const bfly_chain *chain, float *finisher)
{
    assert(chain->count == 1);
    write_finisher(chain->links[0].stage, chain->links[0].state, (size_t)chain->width, finisher);
}
