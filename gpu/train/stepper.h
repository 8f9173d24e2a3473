/* The CUDA implementation of core/train/step.h. One thread at a time may use a device. */
#ifndef BFLY_GPU_TRAIN_STEPPER_H
#define BFLY_GPU_TRAIN_STEPPER_H

#include "gpu/driver/gpu.h"
#include "gpu/train/arguments.h"

typedef enum bfly_step_kernel {
    BFLY_KERNEL_STEP_IN_SHARED,
    BFLY_KERNEL_STEP_IN_GLOBAL,
    BFLY_KERNEL_SUM_SLABS,
    BFLY_KERNEL_FRAMES_FORWARD,
    BFLY_KERNEL_FRAMES_BACKWARD,
    BFLY_STEP_KERNEL_COUNT,
} bfly_step_kernel;

typedef struct bfly_cuda_step_device {
    bfly_step_device base;
    bfly_gpu gpu;
    CUstream stream;
    CUmodule modules[2];
    CUfunction kernels[BFLY_STEP_KERNEL_COUNT];
} bfly_cuda_step_device;

typedef struct bfly_cuda_stepper {
    bfly_stepper base;
    bfly_team_arguments arguments;
    bfly_gpu_grid grid; /* with shared memory only if the buffers are there */
    size_t rows_size, spectra_size;
    CUdeviceptr memory; /* all that it has on the device */

    /* Results, which kernels write straight into one block of pinned host memory. */
    void *pinned;
    float *gradients[BFLY_TENSOR_COUNT];
    double *losses;
    bfly_complex *spectra;
} bfly_cuda_stepper;

static inline bfly_cuda_step_device *bfly_cuda_device_of(const bfly_stepper *stepper)
{
    return (bfly_cuda_step_device *)stepper->device;
}

/* From memory that is not pinned, which is free again when this returns. */
bfly_status bfly_cuda_upload(const bfly_cuda_stepper *stepper, CUdeviceptr address,
                             const void *bytes, size_t size, bfly_error *error);

/* The backend's `create` and `destroy`. */
bfly_status bfly_cuda_stepper_create(bfly_step_device *device, const bfly_step_shape *shape,
                                     bfly_stepper **created, bfly_error *error);
void bfly_cuda_stepper_destroy(bfly_stepper *base);

#endif
