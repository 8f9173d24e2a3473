/* Training's losses in double precision, straight from their definitions. */
#ifndef BFLY_TESTS_UNIT_TRAIN_REFERENCE_H
#define BFLY_TESTS_UNIT_TRAIN_REFERENCE_H

#include <complex.h>

#include "core/train/step.h"

enum {
    REFERENCE_MAX_N = 4096
};

typedef struct reference_model {
    bfly_step_shape shape;
    double *tensors[BFLY_TENSOR_COUNT]; /* NULL where absent */
} reference_model;

/* The checkpoint's twiddles, with shared ones as both the encoder's and the decoder's. */
reference_model reference_model_of(const bfly_checkpoint *checkpoint, int32_t batch);
void reference_model_clear(reference_model *model);

double reference_loss(const reference_model *model, const bfly_step *step);

/* What a stepper's `forward` gives for one row. */
void reference_spectrum(const reference_model *model, const float *row, double complex *bins);

#endif
