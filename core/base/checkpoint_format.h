/* The names, shapes and metadata of a checkpoint file, shared by its decoder and encoder. */
#ifndef BFLY_CORE_BASE_CHECKPOINT_FORMAT_H
#define BFLY_CORE_BASE_CHECKPOINT_FORMAT_H

#include <stdbool.h>

#include "core/base/checkpoint.h"
#include "core/base/safetensors.h"

enum {
    BFLY_SCALAR_NAME_SIZE = 40,
    BFLY_MAX_STAGES = 17, /* log2 of BFLY_MAX_N_FFT */
};

/* One value of a tensor in the scalar layout. */
typedef struct bfly_scalar {
    bfly_tensor tensor;
    int32_t stage;
    int32_t butterfly;
    int32_t part; /* 1 for a twiddle's imaginary part, else 0 */
} bfly_scalar;

/* Whether it has values for each butterfly, and so needs a power of two. */
bool bfly_tensor_is_staged(bfly_tensor tensor);

bool bfly_tensor_has_scalar_form(bfly_tensor tensor);

bfly_shape bfly_tensor_shape(bfly_tensor tensor, int32_t n_fft);

/* The place of a value in its packed tensor, and the reverse. */
size_t bfly_scalar_index(bfly_scalar scalar, int32_t n_fft);
bfly_scalar bfly_scalar_at(bfly_tensor tensor, size_t index, int32_t n_fft);

/* Writes its name, such as "twiddle.s3.b17.im", and returns `name`. */
const char *bfly_scalar_format(bfly_scalar scalar, char name[BFLY_SCALAR_NAME_SIZE]);

/* Accepts exactly the names that bfly_scalar_format gives, so no value has two. */
bool bfly_scalar_parse(const char *name, bfly_scalar *scalar);

/* A checkpoint's "__metadata__". It points into the checkpoint and into itself. */
typedef struct bfly_checkpoint_metadata {
    bfly_metadatum entries[5];
    size_t count;
    char gate_threshold[32];
} bfly_checkpoint_metadata;

bfly_status bfly_checkpoint_read_metadata(const bfly_safetensors *file, bfly_checkpoint *checkpoint,
                                          bfly_error *error);

bfly_status bfly_checkpoint_check_metadata(const bfly_checkpoint *checkpoint, bfly_error *error);

bfly_status bfly_checkpoint_list_metadata(const bfly_checkpoint *checkpoint,
                                          bfly_checkpoint_metadata *metadata, bfly_error *error);

#endif
