/* The stages that some settings make active. They work in place on the frames that
 * the kernels wrote. A chain belongs to one thread at a time, and the rest is pure. */
#ifndef BFLY_CORE_STAGES_CHAIN_H
#define BFLY_CORE_STAGES_CHAIN_H

#include "core/stages/stage.h"

/* What sizes and schedules need to know of a chain. */
typedef struct bfly_chain_shape {
    /* The stage for which a frame is final only once the whole clip has been seen, or NULL. */
    const bfly_stage *spanning;
    size_t state_size; /* bytes of a bfly_chain */
    size_t finisher_floats;
} bfly_chain_shape;

/* Refuses settings with two stages that span the clip, since a stream closes with one finisher. */
bfly_status bfly_chain_shape_of(const bfly_settings *settings, bfly_chain_shape *shape,
                                bfly_error *error);

/* Takes all the frames of a clip through the stages, and allocates nothing. The last frame stands
 * for `padding_count` more. */
void bfly_chain_run_clip(const bfly_settings *settings, float *frames, int64_t frame_count,
                         int64_t padding_count);

/* ---- For streams ---- */

typedef struct bfly_chain bfly_chain;

/* For settings that have a stage. To be released with free(), and NULL if there is no memory.
 * `settings` must outlive it. */
bfly_chain *bfly_chain_create(const bfly_settings *settings);

/* Forgets the frames so far. */
void bfly_chain_reset(bfly_chain *chain);

/* BFLY_CLIP_RUNNING: finishes each frame as if the clip ended with it. */
void bfly_chain_run_frames(bfly_chain *chain, float *frames, int64_t frame_count);

/* BFLY_CLIP_DEFERRED: frames are observed and left raw, and at the end the finisher is written. */
void bfly_chain_observe(bfly_chain *chain, const float *frames, int64_t frame_count);
void bfly_chain_finisher(const bfly_chain *chain, float *finisher);

void bfly_finisher_apply(const float *finisher, int32_t width, float *frames, int64_t frame_count);

#endif
