/* The butterfly network over one group of signals, forwards and backwards. Compiled once for each
 * instruction set. */
#ifndef BFLY_CORE_TRAIN_CPU_PASSES_H
#define BFLY_CORE_TRAIN_CPU_PASSES_H

#include "core/cpu/vector/vector.h"
#include "core/train/cpu/stepper.h"

enum {
    TILES = BFLY_STEP_GROUP / LANES
};

/* One position of a buffer. */
typedef struct position {
    complex_vector tiles[TILES];
} position;

/* Stages [first_stage, stage_count) of a network. */
typedef struct network {
    int32_t stage_count, first_stage;
    const float *twiddles;
    const float *gates; /* NULL if all are open */

    /* Backwards, gradients are added to these, in the stages before `end_stage`. */
    int32_t end_stage;
    float *twiddle_gradients, *gate_gradients;
} network;

#define network_apply BFLY_PER_ISA(bfly_network_apply)
#define network_forward BFLY_PER_ISA(bfly_network_forward)
#define network_backward BFLY_PER_ISA(bfly_network_backward)

/* Keeps no intermediate values. */
void network_apply(const network *net, const position *input, position *output);

/* From the tape's first buffer. Returns the output, which the backward pass does not need. */
position *network_forward(const network *net, const bfly_tape *tape);

/* Turns the gradient at the output into that at the input, in place. */
void network_backward(const network *net, const bfly_tape *tape, position *gradient);

INLINE float vector_sum(vector value)
{
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += value[lane];
    return sum;
}

/* Adds the sum of each of two values' lanes to its target. */
INLINE void add_lanes(complex_vector a, complex_vector b, float *a_target, float *b_target)
{
    typedef float quad __attribute__((vector_size(4 * QUAD)));
    vector a_pairs = quads_zip_low(a.re, a.im) + quads_zip_high(a.re, a.im);
    vector b_pairs = quads_zip_low(b.re, b.im) + quads_zip_high(b.re, b.im);
    union {
        vector whole;
        quad quads[LANES / QUAD];
    } sums = {quads_join_low(a_pairs, b_pairs) + quads_join_high(a_pairs, b_pairs)};
    quad total = sums.quads[0];
    UNROLL
    for (int i = 1; i < LANES / QUAD; i++)
        total += sums.quads[i];
    total += (quad){a_target[0], a_target[1], b_target[0], b_target[1]};
    memcpy(a_target, &total, sizeof(bfly_complex));
    memcpy(b_target, (bfly_complex *)&total + 1, sizeof(bfly_complex));
}

#endif
