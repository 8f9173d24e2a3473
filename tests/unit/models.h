/* Small checkpoints for the libraries' tests. The caller frees each. */
#ifndef BFLY_TESTS_UNIT_MODELS_H
#define BFLY_TESTS_UNIT_MODELS_H

#include <stddef.h>

enum {
    MODEL_N_FFT = 64,
    MODEL_BANDS = 23,
    MODEL_GAIN = 6, /* dB */
};

/* A mask of MODEL_N_FFT bins that halves them all. */
void *halving_model(size_t *size);

/* An equaliser of MODEL_BANDS that raises the upper ones of any sound by MODEL_GAIN. */
void *brightening_model(size_t *size);

#endif
