/* Frames on their way through a chain, for a clip and for a stream alike. Each step keeps just the
 * inputs that it still needs, and frames go from one step to the next in blocks that stay in the
 * cache. For each run of frames: reserve, write them, and run until the result is complete.
 *
 * A flow belongs to one thread at a time. Each call may take another chain, so long as all have the
 * same settings. */
#ifndef BFLY_CORE_STAGES_FLOW_H
#define BFLY_CORE_STAGES_FLOW_H

#include "core/stages/chain.h"

/* What becomes of frames at a step that spans the clip. */
typedef enum bfly_span_mode {
    BFLY_SPAN_HOLDS,   /* they wait for the end */
    BFLY_SPAN_PASSES,  /* they go on unchanged, for the finisher to be applied later */
    BFLY_SPAN_RUNNING, /* each is finished as if the clip ended with it */
} bfly_span_mode;

typedef struct bfly_flow bfly_flow;

/* Of a flow: an upper estimate of its bytes when its steps hold `frame_count` of the kernels'
 * frames, with or without the room for those. */
double bfly_flow_size(const bfly_chain *chain, bfly_span_mode mode, double frame_count,
                      bool with_input);

/* The most of the kernels' frames that a stream's steps can owe, unless they hold the clip. */
int64_t bfly_flow_delay(const bfly_chain *chain);

/* The first of the kernels' frames that the result's depend on, from `frame` on. */
int64_t bfly_flow_first_input(const bfly_chain *chain, int64_t frame);

/* For a whole clip, whose frames must last until it has run. NULL if there is no memory. */
bfly_flow *bfly_flow_of_clip(const bfly_chain *chain, const float *frames, int64_t frame_count,
                             float *result);

/* For a stream whose result starts at `frame`. NULL if there is no memory. */
bfly_flow *bfly_flow_of_stream(const bfly_chain *chain, bfly_span_mode mode, int64_t frame);

/* Accepts NULL. */
void bfly_flow_destroy(bfly_flow *flow);

/* The result's frames that `count` more of the kernels' would complete; if `last`, all the rest. */
int64_t bfly_flow_yield(const bfly_flow *flow, const bfly_chain *chain, int64_t count, bool last);

/* Once it has run. `*frames` is then the place for `count` more, and `result` has room for their
 * yield. False if there is no memory. */
bool bfly_flow_reserve(bfly_flow *flow, const bfly_chain *chain, int64_t count, bool last,
                       float *result, float **frames);

/* Works for about `cost` usual frames' time. False once it has done all that it can. */
bool bfly_flow_run(bfly_flow *flow, const bfly_chain *chain, int64_t cost);

/* Whether all that it has put in the result is finite. */
bool bfly_flow_is_finite(const bfly_flow *flow);

/* Has the steps that span the clip forget the frames so far. */
void bfly_flow_reset(bfly_flow *flow, const bfly_chain *chain);

/* What the result's frames still need, once it has run. */
void bfly_flow_finisher(const bfly_flow *flow, const bfly_chain *chain, float *finisher);

#endif
