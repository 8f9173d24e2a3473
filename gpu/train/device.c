/* A GPU behind the step interface: its kernels, and the launches that each call makes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/cuda.h"
#include "gpu/train/stepper.h"

/* gpu/meson.build makes these from step.cu and frames.cu. */
extern const unsigned long long bfly_image_step[], bfly_image_frames[];

static bfly_status launch_teams(const bfly_cuda_stepper *stepper, bfly_step_kernel kernel,
                                bfly_error *error)
{
    bfly_cuda_step_device *device = bfly_cuda_device_of(&stepper->base);
    bfly_gpu *gpu = &device->gpu;
    bfly_gpu_grid grid = stepper->grid;
    BFLY_TRY(bfly_gpu_enter(gpu, error));
    if (stepper->arguments.team_blocks == 1)
        return bfly_gpu_launch(gpu, device->stream, device->kernels[kernel], grid,
                               &stepper->arguments, error);
    void *parameters[] = {(void *)&stepper->arguments};
    return BFLY_GPU_CALL(gpu, error, cuLaunchCooperativeKernel, device->kernels[kernel],
                         grid.columns, 1, 1, grid.threads, 1, 1, 0, device->stream, parameters);
}

/* Sends the gradient's floats [first, end) on their way to the host. */
static bfly_status sum_slabs(const bfly_cuda_stepper *stepper, bfly_tensor tensor, int32_t first,
                             int32_t end, bfly_error *error)
{
    bfly_cuda_step_device *device = bfly_cuda_device_of(&stepper->base);
    bfly_slab_sum_arguments arguments = {
        .slabs = stepper->arguments.slabs[tensor],
        .sums = (uintptr_t)stepper->gradients[tensor],
        .slab_count = stepper->arguments.team_count,
        .length = stepper->arguments.lengths[tensor],
        .first = first,
        .end = end,
    };
    bfly_gpu_grid grid = {
        .columns = (unsigned)(end - first + BFLY_GPU_WARP - 1) / BFLY_GPU_WARP,
        .rows = 1,
        .threads = BFLY_GPU_WARP * (unsigned)BFLY_MIN(arguments.slab_count, BFLY_SLAB_SUM_PARTS),
    };
    return bfly_gpu_launch(&device->gpu, device->stream, device->kernels[BFLY_KERNEL_SUM_SLABS],
                           grid, &arguments, error);
}

static bfly_status wait_for_results(const bfly_cuda_stepper *stepper, bfly_error *error)
{
    bfly_cuda_step_device *device = bfly_cuda_device_of(&stepper->base);
    return bfly_gpu_wait_for_stream(&device->gpu, device->stream, error);
}

static bfly_status write_values(bfly_stepper *base, bfly_tensor tensor, size_t first, size_t count,
                                const float *values, bfly_error *error)
{
    bfly_cuda_stepper *stepper = (bfly_cuda_stepper *)base;
    return bfly_cuda_upload(stepper, stepper->arguments.values[tensor] + first * sizeof *values,
                            values, count * sizeof *values, error);
}

static bfly_status read_gradient(bfly_stepper *base, bfly_tensor tensor, size_t first, size_t count,
                                 float *values, bfly_error *error)
{
    (void)error;
    memcpy(values, ((bfly_cuda_stepper *)base)->gradients[tensor] + first, count * sizeof *values);
    return BFLY_OK;
}

/* Takes the step that the arguments hold, brings the gradients of `tensors` to the host, and adds
 * to `*loss`. */
static bfly_status run_groups(bfly_cuda_stepper *stepper, uint32_t tensors, double *loss,
                              bfly_error *error)
{
    const bfly_step *step = &stepper->arguments.step;
    int32_t n = stepper->arguments.n_fft;
    BFLY_TRY(launch_teams(stepper,
                          stepper->grid.shared_bytes ? BFLY_KERNEL_STEP_IN_SHARED
                                                     : BFLY_KERNEL_STEP_IN_GLOBAL,
                          error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (tensors >> tensor & 1)
            BFLY_TRY(sum_slabs(stepper, tensor, n * step->first_stage, n * step->end_stage, error));
    BFLY_TRY(wait_for_results(stepper, error));
    for (unsigned block = 0; block < stepper->grid.columns; block++)
        *loss += stepper->losses[block];
    return BFLY_OK;
}

static bfly_status run_step(bfly_stepper *base, const bfly_step *step, double *loss,
                            bfly_error *error)
{
    bfly_cuda_stepper *stepper = (bfly_cuda_stepper *)base;
    bfly_team_arguments *arguments = &stepper->arguments;
    arguments->step = *step;
    arguments->weight = 1;
    arguments->slabs_in_use = false;
    *loss = 0;
    if (step->objective == BFLY_OBJECTIVE_ROUND_TRIP && !step->fused && step->spectrum_weight > 0) {
        arguments->step.spectrum_weight = 0;
        BFLY_TRY(run_groups(stepper, 0, loss, error));
        arguments->step.objective = BFLY_OBJECTIVE_FORWARD;
        arguments->weight = step->spectrum_weight;
        arguments->slabs_in_use = true;
    }
    return run_groups(stepper, step->wanted, loss, error);
}

static bfly_status forward(bfly_stepper *base, const float *rows, bfly_complex *spectra,
                           bfly_error *error)
{
    bfly_cuda_stepper *stepper = (bfly_cuda_stepper *)base;
    BFLY_TRY(bfly_cuda_upload(stepper, stepper->arguments.rows, rows, stepper->rows_size, error));
    BFLY_TRY(launch_teams(stepper, BFLY_KERNEL_FRAMES_FORWARD, error));
    BFLY_TRY(wait_for_results(stepper, error));
    memcpy(spectra, stepper->spectra, stepper->spectra_size);
    return BFLY_OK;
}

static bfly_status backward(bfly_stepper *base, const float *rows,
                            const bfly_complex *spectra_gradient, bfly_error *error)
{
    (void)rows; /* they are still on the device */
    bfly_cuda_stepper *stepper = (bfly_cuda_stepper *)base;
    const bfly_team_arguments *arguments = &stepper->arguments;
    BFLY_TRY(bfly_cuda_upload(stepper, arguments->spectra_gradient, spectra_gradient,
                              stepper->spectra_size, error));
    BFLY_TRY(launch_teams(stepper, BFLY_KERNEL_FRAMES_BACKWARD, error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        /* Corrections past the last bin get no gradient, and stay at the zeros they began with. */
        int32_t end = BFLY_STEP_CORRECTIONS >> tensor & 1 ? 2 * (arguments->n_fft / 2 + 1)
                                                          : arguments->lengths[tensor];
        if (end)
            BFLY_TRY(sum_slabs(stepper, tensor, 0, end, error));
    }
    return wait_for_results(stepper, error);
}

static void close_device(bfly_step_device *base)
{
    bfly_cuda_step_device *device = (bfly_cuda_step_device *)base;
    bfly_gpu *gpu = &device->gpu;
    if (bfly_gpu_enter(gpu, NULL) == BFLY_OK) {
        for (size_t i = 0; i < BFLY_COUNT(device->modules); i++)
            if (device->modules[i])
                gpu->driver.cuModuleUnload(device->modules[i]);
        if (device->stream)
            gpu->driver.cuStreamDestroy(device->stream);
    }
    bfly_gpu_close(gpu);
    free(device);
}

static bfly_status load_kernels(bfly_cuda_step_device *device, bfly_error *error)
{
    static const struct {
        size_t module;
        const char *name;
    } kernels[BFLY_STEP_KERNEL_COUNT] = {
        [BFLY_KERNEL_STEP_IN_SHARED] = {0, "step_in_shared"},
        [BFLY_KERNEL_STEP_IN_GLOBAL] = {0, "step_in_global"},
        [BFLY_KERNEL_SUM_SLABS] = {0, "sum_slabs"},
        [BFLY_KERNEL_FRAMES_FORWARD] = {1, "frames_forward"},
        [BFLY_KERNEL_FRAMES_BACKWARD] = {1, "frames_backward"},
    };
    BFLY_TRY(bfly_gpu_load_module(&device->gpu, bfly_image_step, &device->modules[0], error));
    BFLY_TRY(bfly_gpu_load_module(&device->gpu, bfly_image_frames, &device->modules[1], error));
    for (size_t i = 0; i < BFLY_COUNT(kernels); i++)
        BFLY_TRY(bfly_gpu_find_kernel(&device->gpu, device->modules[kernels[i].module],
                                      kernels[i].name, &device->kernels[i], error));
    return BFLY_OK;
}

static bfly_status start(bfly_cuda_step_device *device, size_t index, bfly_error *error)
{
    static const bfly_step_backend backend = {
        .create = bfly_cuda_stepper_create,
        .destroy = bfly_cuda_stepper_destroy,
        .write = write_values,
        .read_gradient = read_gradient,
        .step = run_step,
        .forward = forward,
        .backward = backward,
        .close = close_device,
    };
    *device = (bfly_cuda_step_device){.base.backend = &backend};
    BFLY_TRY(bfly_gpu_open(&device->gpu, index, error));
    snprintf(device->base.name, sizeof device->base.name, "cuda:%u", (unsigned)index);
    bfly_text_copy(device->base.detail, sizeof device->base.detail, device->gpu.make);
    BFLY_TRY(load_kernels(device, error));
    return bfly_gpu_create_stream(&device->gpu, &device->stream, error);
}

bfly_status bfly_step_open_cuda(size_t index, bfly_step_device **device, bfly_error *error)
{
    *device = NULL;
    bfly_cuda_step_device *opened = malloc(sizeof *opened);
    if (!opened)
        return BFLY_FAIL_MEMORY(error);
    bfly_status status = start(opened, index, error);
    if (status == BFLY_OK)
        *device = &opened->base;
    else
        close_device(&opened->base);
    return status;
}
