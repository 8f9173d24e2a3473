/* What the host tells the training kernels. Both C and CUDA C++ include this.
 *
 * A batch is cut into groups of signals. A team of threads takes one group at a time through the
 * whole step, with one signal on each of a group's lanes. It adds the gradients to a slab of its
 * own, and the slabs are summed in a fixed order, so a step gives the same bits every time.
 * A team is one block, or for a long transform, several. */
#ifndef BFLY_GPU_TRAIN_ARGUMENTS_H
#define BFLY_GPU_TRAIN_ARGUMENTS_H

#include "core/train/step.h"
#include "gpu/kernels/arguments.h"

enum {
    BFLY_TEAM_LANES = 8,      /* signals in a group */
    BFLY_TEAM_PASS = 3,       /* stages that a thread takes in its registers */
    BFLY_TEAM_THREADS = 512,  /* at most, in a block */
    BFLY_SLAB_SUM_PARTS = 16, /* threads that share one sum */
};

/* The one parameter of the kernels that run passes. */
typedef struct bfly_team_arguments {
    int32_t n_fft, batch;
    int32_t stage_count; /* 0 if there is no network */
    int32_t team_count, team_blocks;

    /* A buffer is [position][lane] complex values. A team has a target, and for each network a
     * tape: its input, and then the output of each pass. */
    int32_t buffer_count, decoder_tape; /* the encoder's tape starts at buffer 1 */
    BFLY_ON_GPU(float2) buffers;        /* [team][buffer], unless they are in shared memory */

    int32_t lengths[BFLY_TENSOR_COUNT];
    BFLY_ON_GPU(const float) values[BFLY_TENSOR_COUNT];
    BFLY_ON_GPU(float) slabs[BFLY_TENSOR_COUNT]; /* [team][length] */
    bool slabs_in_use;                           /* they hold gradients that are to be added to */

    /* For a step */
    bfly_step step;
    float weight; /* of its loss */
    BFLY_ON_GPU(const float) exact;
    BFLY_ON_GPU(double) losses; /* each block's share */

    /* For frames */
    BFLY_ON_GPU(const float) rows;
    BFLY_ON_GPU(float2) spectra;
    BFLY_ON_GPU(const float2) spectra_gradient;
} bfly_team_arguments;

typedef struct bfly_slab_sum_arguments {
    BFLY_ON_GPU(const float) slabs;
    BFLY_ON_GPU(float) sums;
    int32_t slab_count, length;
    int32_t first, end; /* of the floats to sum */
} bfly_slab_sum_arguments;

#endif
