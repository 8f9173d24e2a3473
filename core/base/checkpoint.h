/* A model's parameters, and their form as a safetensors file. docs/models.md has the format.
 * A checkpoint that is no longer written to may be read from any number of threads. */
#ifndef BFLY_CORE_BASE_CHECKPOINT_H
#define BFLY_CORE_BASE_CHECKPOINT_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/hash.h"
#include "core/base/settings.h"
#include "core/base/status.h"

/* With n = n_fft and S = log2 n. Twiddles and gates need n to be a power of two. */
typedef enum bfly_tensor {
    BFLY_TENSOR_TWIDDLES,         /* [S, n/2, 2] */
    BFLY_TENSOR_ENCODER_TWIDDLES, /* [S, n/2, 2] */
    BFLY_TENSOR_DECODER_TWIDDLES, /* [S, n/2, 2] */
    BFLY_TENSOR_GATES,            /* [S, n/2], in [0, 1] */
    BFLY_TENSOR_GATE_MODES,       /* [S, n/2], each -1, 0 or 1 */
    BFLY_TENSOR_FREQ_MASK,        /* [2n] */
    BFLY_TENSOR_DENOISE_SCALE,    /* [2n] */
    BFLY_TENSOR_DENOISE_BIAS,     /* [2n] */
    BFLY_TENSOR_COUNT,
} bfly_tensor;

typedef struct bfly_checkpoint {
    int32_t n_fft;
    float *tensors[BFLY_TENSOR_COUNT];       /* from malloc, finite; NULL where absent */
    double gate_threshold;                   /* 0.5 unless the file gives one */
    char front_end[BFLY_SETTINGS_TEXT_SIZE]; /* the mel settings it was trained for, or empty */
    char purpose[32];                        /* such as "calibrate" or "fft", or empty */
    char *training;                          /* its training record: JSON from malloc, or NULL */
} bfly_checkpoint;

typedef enum bfly_layout {
    BFLY_LAYOUT_PACKED,
    BFLY_LAYOUT_SCALAR, /* one tensor per twiddle part and gate */
} bfly_layout;

/* Floats in `tensor` at size `n_fft`. */
size_t bfly_tensor_length(bfly_tensor tensor, int32_t n_fft);

/* Its name in a file, such as "twiddle.packed". */
const char *bfly_tensor_name(bfly_tensor tensor);

/* Whether its size, values and metadata are all valid. Decoding and encoding check this. */
bfly_status bfly_checkpoint_check(const bfly_checkpoint *checkpoint, bfly_error *error);

/* Reads and validates either layout, refusing a JSON header over `header_limit` bytes. On failure
 * the message names the tensor or offset at fault, and `checkpoint` holds nothing. */
bfly_status bfly_checkpoint_decode(const void *bytes, size_t size, size_t header_limit,
                                   bfly_checkpoint *checkpoint, bfly_error *error);

/* Equal checkpoints give equal bytes, so the hash of the packed form names a model on any machine.
 * The caller frees `*bytes`. */
bfly_status bfly_checkpoint_encode(const bfly_checkpoint *checkpoint, bfly_layout layout,
                                   void **bytes, size_t *size, bfly_error *error);

/* That hash, and the size of the packed form. */
bfly_status bfly_checkpoint_hash(const bfly_checkpoint *checkpoint, char hash[BFLY_HASH_TEXT_SIZE],
                                 size_t *size, bfly_error *error);

/* The forward direction of `encoder` (with its gates, mask, denoiser and front end) and the inverse
 * direction of `decoder`, copied into `merged`. */
bfly_status bfly_checkpoint_merge(const bfly_checkpoint *encoder, const bfly_checkpoint *decoder,
                                  bfly_checkpoint *merged, bfly_error *error);

/* Frees what it holds and zeroes it. Accepts a zeroed or half-built one. */
void bfly_checkpoint_clear(bfly_checkpoint *checkpoint);

#endif
