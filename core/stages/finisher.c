#include "core/stages/finisher.h"

#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

static bool is_uniform(const float *row, int32_t count)
{
    return memcmp(row, row + 1, (size_t)(count - 1) * sizeof *row) == 0;
}

BFLY_CLONED static void apply_uniform(float floor, float offset, float gain, const float *values,
                                      int64_t count, float *out)
{
#pragma GCC ivdep
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        out[i] = (BFLY_MAX(values[i], floor) + offset) * gain;
}

BFLY_CLONED static void apply_by_column(const float *floors, int32_t width, const float *frames,
                                        int64_t frame_count, float *out)
{
    const float *offsets = floors + width;
    const float *gains = offsets + width;
    for (int64_t frame = 0; frame < frame_count; frame++, frames += width, out += width) {
#pragma GCC ivdep
        for (int32_t column = 0; column < width; column++)
            out[column] =
                (BFLY_MAX(frames[column], floors[column]) + offsets[column]) * gains[column];
    }
}

void bfly_finisher_apply(const float *finisher, int32_t width, const float *frames,
                         int64_t frame_count, float *out)
{
    const float *offsets = finisher + width;
    const float *gains = offsets + width;
    /* The same arithmetic, with a quarter of the loads. */
    if (frame_count > 1 && is_uniform(finisher, width) && is_uniform(offsets, width) &&
        is_uniform(gains, width))
        apply_uniform(*finisher, *offsets, *gains, frames, frame_count * width, out);
    else
        apply_by_column(finisher, width, frames, frame_count, out);
}

void bfly_finisher_write(const bfly_chain_step *step, const void *state, float *finisher)
{
    size_t width = (size_t)step->width;
    step->stage->finisher(step, state, finisher, finisher + width, finisher + 2 * width);
}

void bfly_finisher_write_identity(int32_t width, float *finisher)
{
    for (int32_t column = 0; column < width; column++) {
        finisher[column] = -INFINITY;
        finisher[width + column] = -0.0F; /* adding 0 would turn -0 into 0 */
        finisher[2 * width + column] = 1;
    }
}

static void finish(const bfly_chain_step *step, void *state, float *finisher, float *frames,
                   int64_t frame_count, int64_t padding_count)
{
    step->stage->observe(step, state, frames, frame_count, 1);
    if (padding_count > 0)
        step->stage->observe(step, state, frames + (frame_count - 1) * step->width, 1,
                             padding_count);
    bfly_finisher_write(step, state, finisher);
    bfly_finisher_apply(finisher, step->width, frames, frame_count, frames);
}

void bfly_finish_in_place(const bfly_chain *chain, float *frames, int64_t frame_count,
                          int64_t padding_count)
{
    if (!chain->sole || frame_count == 0)
        return;
    alignas(max_align_t) char state[BFLY_MAX_STAGE_STATE];
    float finisher[BFLY_FINISHER_ROWS * BFLY_MAX_MELS];
    memset(state, 0, chain->steps->shape.state_size);
    finish(chain->steps, state, finisher, frames, frame_count, padding_count);
}

bfly_status bfly_finish_deferred(const bfly_chain *chain, float *frames, int64_t frame_count,
                                 bfly_error *error)
{
    const bfly_chain_step *step = &chain->steps[chain->count - 1];
    void *state = calloc(1, step->shape.state_size);
    float *finisher = calloc((size_t)step->width, BFLY_FINISHER_ROWS * sizeof *finisher);
    bfly_status status = state && finisher ? BFLY_OK : BFLY_FAIL_MEMORY(error);
    if (status == BFLY_OK)
        finish(step, state, finisher, frames, frame_count, 0);
    free(state);
    free(finisher);
    return status;
}
