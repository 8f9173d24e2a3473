/* What a kind of device must provide for training: forward and backward passes over a batch.
 *
 * A stepper keeps its own copy of the parameters, its signals and every intermediate value. Only
 * ranges of parameters that have changed, and of gradients that are asked for, cross to the host,
 * where the optimizers run. A gradient at a complex value is d/d re + i d/d im, laid out like its
 * parameter. A device and its steppers belong to one thread at a time. */
#ifndef BFLY_CORE_TRAIN_STEP_H
#define BFLY_CORE_TRAIN_STEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/checkpoint.h"
#include "core/base/checkpoint_format.h"
#include "core/plan/plan.h"

/* Sets of parameters are bits by bfly_tensor. Shared twiddles travel as the encoder's or the
 * decoder's, and ternary modes as gates and negated twiddles. */
enum {
    BFLY_STEP_ENCODER = 1 << BFLY_TENSOR_ENCODER_TWIDDLES,
    BFLY_STEP_DECODER = 1 << BFLY_TENSOR_DECODER_TWIDDLES,
    BFLY_STEP_GATES = 1 << BFLY_TENSOR_GATES,
    BFLY_STEP_CORRECTIONS =
        1 << BFLY_TENSOR_FREQ_MASK | 1 << BFLY_TENSOR_DENOISE_SCALE | 1 << BFLY_TENSOR_DENOISE_BIAS,
};

/* A stepper is of one of two sorts:
 *   for `step`:                   ENCODER, DECODER or both;
 *   for `forward` and `backward`: CORRECTIONS, alone (at any n_fft), with ENCODER, or with ENCODER
 *                                 and GATES. */
typedef struct bfly_step_shape {
    int32_t n_fft;
    int32_t batch;
    uint32_t parameters;
} bfly_step_shape;

/* Each error is the mean of |output - target|^2 over the batch's signals and their n values. */
typedef enum bfly_objective {
    BFLY_OBJECTIVE_FORWARD,    /* the encoder on real signals, against their DFT */
    BFLY_OBJECTIVE_INVERSE,    /* the decoder on complex signals, against their inverse DFT */
    BFLY_OBJECTIVE_ROUND_TRIP, /* both on real signals x, against n x */
} bfly_objective;

/* One batch of seeded signals. With j = signal x n + sample, a sample's real part is
 * bfly_noise(key, 2 j), and its imaginary part, if it has one, bfly_noise(key, 2 j + 1). */
typedef struct bfly_step {
    bfly_objective objective;
    uint64_t key;

    /* Signals are zero past their first n >> first_stage samples, so earlier stages only copy.
     * It is 0 for a round trip. */
    int32_t first_stage;

    /* Gradients are wanted for these parameters, in stages [first_stage, end_stage). Afterwards
     * all others are undefined. With no parameters, only the loss is computed. */
    uint32_t wanted;
    int32_t end_stage;

    /* A round trip's loss also has this much of the forward objective's. If not `fused`, that
     * takes passes of its own through the encoder. */
    float spectrum_weight;
    bool fused;
} bfly_step;

typedef struct bfly_step_backend bfly_step_backend;

/* A backend's own device and stepper structures start with these. */
typedef struct bfly_step_device {
    const bfly_step_backend *backend;
    char name[16];   /* "cpu", "cuda:0" */
    char detail[64]; /* the instruction set, or the make */
} bfly_step_device;

typedef struct bfly_stepper {
    bfly_step_device *device;
    bfly_step_shape shape;
} bfly_stepper;

/* After any failure the stepper is only destroyed, and the run takes the same step on the CPU.
 * Values that are not finite are no failure: they show in the loss or the gradients. */
struct bfly_step_backend {
    /* Parameters are undefined until they are written. */
    bfly_status (*create)(bfly_step_device *device, const bfly_step_shape *shape,
                          bfly_stepper **stepper, bfly_error *error);
    void (*destroy)(bfly_stepper *stepper);

    /* `values` stands for the floats [first, first + count) of the tensor. */
    bfly_status (*write)(bfly_stepper *stepper, bfly_tensor tensor, size_t first, size_t count,
                         const float *values, bfly_error *error);
    bfly_status (*read_gradient)(bfly_stepper *stepper, bfly_tensor tensor, size_t first,
                                 size_t count, float *values, bfly_error *error);

    /* Makes the signals and their targets, and runs both passes. */
    bfly_status (*step)(bfly_stepper *stepper, const bfly_step *step, double *loss,
                        bfly_error *error);

    /* For a loss that the host computes. With an encoder, a row is a frame of n real samples;
     * without, it is that frame's n / 2 + 1 complex bins. `spectra` gets those bins of each row,
     * after the gated network, the mask and the denoiser. */
    bfly_status (*forward)(bfly_stepper *stepper, const float *rows, bfly_complex *spectra,
                           bfly_error *error);

    /* From the loss's gradient at the `spectra` of the latest `forward`, whose rows and parameters
     * have not changed, to those of all parameters. */
    bfly_status (*backward)(bfly_stepper *stepper, const float *rows,
                            const bfly_complex *spectra_gradient, bfly_error *error);

    void (*close)(bfly_step_device *device);
};

/* `isa` is as for bfly_cpu_open(). */
bfly_status bfly_step_open_cpu(const char *isa, bfly_step_device **device, bfly_error *error);

/* Writes the DFT's twiddles, [S, n/2, 2]. */
void bfly_exact_twiddles(int32_t n_fft, float *twiddles);

static inline int32_t bfly_stage_count(int32_t n_fft)
{
    return __builtin_ctz((unsigned)n_fft);
}

#endif
