/* cuFFT, loaded when a program first needs it, and its plans for one GPU.
 *
 * A plan transforms a fixed number of complex rows in place. The number is fixed because cuFFT's
 * bits depend on it, and the rows are complex because a real transform may pack two into one.
 * Destroying a plan stalls the GPU, so plans are shared by size and outlive their programs.
 * Any thread that has entered the GPU may call these. */
#ifndef BFLY_GPU_BACKEND_NATIVE_H
#define BFLY_GPU_BACKEND_NATIVE_H

#include <stdint.h>

#include "gpu/driver/gpu.h"

typedef struct bfly_cufft bfly_cufft;
typedef struct bfly_cufft_plan bfly_cufft_plan;

/* Loads nothing yet. NULL if there is no memory. */
bfly_cufft *bfly_cufft_create(bfly_gpu *gpu);
void bfly_cufft_destroy(bfly_cufft *cufft);

bfly_status bfly_cufft_acquire(bfly_cufft *cufft, int32_t size, bfly_cufft_plan **plan,
                               bfly_error *error);
void bfly_cufft_release(bfly_cufft_plan *plan);

int32_t bfly_cufft_row_count(const bfly_cufft_plan *plan);

/* Of the rows, and after them cuFFT's own scratch. */
size_t bfly_cufft_work_bytes(const bfly_cufft_plan *plan);

bfly_status bfly_cufft_launch(bfly_cufft_plan *plan, CUstream stream, CUdeviceptr work,
                              bfly_error *error);

#endif
