/* The CPU's stepper, as its kernels see it.
 *
 * A batch is taken a group of signals at a time, one signal per vector lane. A buffer holds one
 * complex value for each of a group's signals at each of n positions, as [position][tile]: with a
 * position's tiles side by side, a twiddle's gradient is summed across lanes once per group. */
#ifndef BFLY_CORE_TRAIN_CPU_STEPPER_H
#define BFLY_CORE_TRAIN_CPU_STEPPER_H

#include "core/plan/arena.h"
#include "core/train/step.h"

enum {
    BFLY_STEP_GROUP = 16, /* signals; a multiple of every vector's width */
};

/* One network's input, and then the output of each of its passes. */
typedef struct bfly_tape {
    void *buffers[BFLY_MAX_STAGES + 1];
} bfly_tape;

typedef struct bfly_cpu_stepper {
    bfly_stepper base;
    int32_t stage_count; /* 0 if there is no network */
    float *values[BFLY_TENSOR_COUNT];
    float *gradients[BFLY_TENSOR_COUNT]; /* kernels add to these */
    float *exact;                        /* the DFT's twiddles */
    uint32_t *reversed;                  /* where each sample enters the network */

    bfly_tape encoder, decoder;
    void *target;
    bfly_arena arena;
} bfly_cpu_stepper;

/* Each takes the group whose first signal is `first`. */
typedef struct bfly_step_kernels {
    /* Returns the group's share of the loss, times `weight`, as are the gradients. */
    double (*step)(bfly_cpu_stepper *stepper, const bfly_step *step, float weight, int32_t first);
    void (*forward)(bfly_cpu_stepper *stepper, const float *rows, bfly_complex *spectra,
                    int32_t first);
    void (*backward)(bfly_cpu_stepper *stepper, const float *rows,
                     const bfly_complex *spectra_gradient, int32_t first);
} bfly_step_kernels;

#endif
