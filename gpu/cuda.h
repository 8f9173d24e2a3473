/* The CUDA backend. Any thread may call these.
 *
 * Nothing is linked against CUDA: the first call loads the driver. A process that has made that
 * call cannot use a GPU in a child that it forks, unless the child executes a new program. */
#ifndef BFLY_GPU_CUDA_H
#define BFLY_GPU_CUDA_H

#include <stddef.h>

#include "core/backend.h"
#include "core/train/step.h"

/* The number of GPUs. If it is 0, `why_none` (which may be NULL) gives the cause and any remedy,
 * with the status:
 *
 *     BFLY_NOT_FOUND     this machine has no driver
 *     BFLY_UNSUPPORTED   it has one, but this build lacks CUDA
 *     BFLY_UNAVAILABLE   its driver cannot be used, or finds no GPU */
size_t bfly_cuda_count(bfly_error *why_none);

/* Opens the device "cuda:INDEX". One that is missing or too old is BFLY_UNSUPPORTED. */
bfly_status bfly_cuda_open(size_t index, bfly_device **device, bfly_error *error);

/* The same GPU, for training. It also fails if the GPU cannot load the training kernels. */
bfly_status bfly_step_open_cuda(size_t index, bfly_step_device **device, bfly_error *error);

#endif
