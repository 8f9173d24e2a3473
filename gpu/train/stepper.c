/* A stepper's teams and memory. */
#include "gpu/train/stepper.h"

#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 256,
    /* Positions in all teams together. That keeps any GPU busy, and bounds the tapes' memory. */
    MAX_TEAM_POSITIONS = 1 << 18,
    SHARED_RESERVE = 1024, /* bytes, for a kernel's own variables */
};

/* Cuts up a block of memory. Starting from 0, it measures one. */
static uint64_t take(uint64_t *next, size_t size)
{
    uint64_t start = *next;
    *next += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return start;
}

static bool takes_frames(const bfly_cuda_stepper *stepper)
{
    return stepper->base.shape.parameters & BFLY_STEP_CORRECTIONS;
}

static size_t buffers_size(const bfly_team_arguments *arguments)
{
    return (size_t)arguments->buffer_count * (size_t)arguments->n_fft * BFLY_TEAM_LANES *
           sizeof(bfly_complex);
}

static void measure(bfly_cuda_stepper *stepper)
{
    const bfly_step_shape *shape = &stepper->base.shape;
    bfly_team_arguments *arguments = &stepper->arguments;
    *arguments = (bfly_team_arguments){.n_fft = shape->n_fft, .batch = shape->batch};
    if (shape->parameters & (BFLY_STEP_ENCODER | BFLY_STEP_DECODER))
        arguments->stage_count = bfly_stage_count(shape->n_fft);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (shape->parameters >> tensor & 1)
            arguments->lengths[tensor] = (int32_t)bfly_tensor_length(tensor, shape->n_fft);

    int32_t tape_length = 1 + (arguments->stage_count + BFLY_TEAM_PASS - 1) / BFLY_TEAM_PASS;
    bool paired = shape->parameters == (BFLY_STEP_ENCODER | BFLY_STEP_DECODER);
    arguments->decoder_tape = 1 + (paired ? tape_length : 0);
    arguments->buffer_count = arguments->decoder_tape + tape_length;

    size_t batch = takes_frames(stepper) ? (size_t)shape->batch : 0;
    stepper->spectra_size = batch * ((size_t)shape->n_fft / 2 + 1) * sizeof(bfly_complex);
    stepper->rows_size = arguments->stage_count ? batch * (size_t)shape->n_fft * sizeof(float)
                                                : stepper->spectra_size;
}

/* A full pass has work for n threads. Teams of several blocks meet at a barrier across the grid, so
 * they get no more blocks than the GPU is sure to run at once. */
static void form_teams(bfly_cuda_stepper *stepper, const bfly_gpu *gpu)
{
    bfly_team_arguments *arguments = &stepper->arguments;
    int32_t n = arguments->n_fft;
    int32_t threads =
        BFLY_MIN((n + BFLY_GPU_WARP - 1) / BFLY_GPU_WARP * BFLY_GPU_WARP, BFLY_TEAM_THREADS);
    int32_t block_count = gpu->multiprocessor_count * (BFLY_TEAM_THREADS / threads);
    int32_t group_count = (arguments->batch + BFLY_TEAM_LANES - 1) / BFLY_TEAM_LANES;
    arguments->team_count = BFLY_MIN(BFLY_MIN(group_count, block_count), MAX_TEAM_POSITIONS / n);

    size_t size = buffers_size(arguments);
    bool in_shared =
        !takes_frames(stepper) && size + SHARED_RESERVE <= (size_t)gpu->max_shared_bytes;
    int32_t useful_blocks = in_shared ? 1 : BFLY_MAX(n / threads, 1);
    arguments->team_blocks = BFLY_MIN(block_count / arguments->team_count, useful_blocks);
    stepper->grid = (bfly_gpu_grid){(unsigned)(arguments->team_count * arguments->team_blocks), 1,
                                    (unsigned)threads, in_shared ? (unsigned)size : 0};
}

static size_t tensor_size(const bfly_cuda_stepper *stepper, bfly_tensor tensor)
{
    return (size_t)stepper->arguments.lengths[tensor] * sizeof(float);
}

static size_t exact_size(const bfly_cuda_stepper *stepper)
{
    const bfly_team_arguments *arguments = &stepper->arguments;
    size_t length = (size_t)arguments->n_fft * (size_t)arguments->stage_count;
    return takes_frames(stepper) ? 0 : length * sizeof(float);
}

/* Returns the size of the block. */
static size_t lay_out_device(bfly_cuda_stepper *stepper)
{
    bfly_team_arguments *arguments = &stepper->arguments;
    size_t team_count = (size_t)arguments->team_count;
    uint64_t next = stepper->memory;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        size_t size = tensor_size(stepper, tensor);
        arguments->values[tensor] = size ? take(&next, size) : 0;
        arguments->slabs[tensor] = take(&next, team_count * size);
    }
    arguments->exact = take(&next, exact_size(stepper));
    arguments->rows = take(&next, stepper->rows_size);
    arguments->spectra_gradient = take(&next, stepper->spectra_size);
    if (!stepper->grid.shared_bytes)
        arguments->buffers = take(&next, team_count * buffers_size(arguments));
    return next - stepper->memory;
}

/* Pinned memory has the same address on the device. */
static bfly_status allocate_results(bfly_cuda_stepper *stepper, bfly_gpu *gpu, bfly_error *error)
{
    uint64_t size = 0;
    uint64_t gradients[BFLY_TENSOR_COUNT];
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        gradients[tensor] = take(&size, tensor_size(stepper, tensor));
    uint64_t spectra = take(&size, stepper->spectra_size);
    uint64_t losses = take(&size, stepper->grid.columns * sizeof(double));
    BFLY_TRY(BFLY_GPU_CALL(gpu, error, cuMemAllocHost, &stepper->pinned, size));

    char *bytes = memset(stepper->pinned, 0, size);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        stepper->gradients[tensor] = (float *)(bytes + gradients[tensor]);
    stepper->spectra = (bfly_complex *)(bytes + spectra);
    stepper->losses = (double *)(bytes + losses);
    stepper->arguments.spectra = (uintptr_t)stepper->spectra;
    stepper->arguments.losses = (uintptr_t)stepper->losses;
    return BFLY_OK;
}

static bfly_status upload_exact(const bfly_cuda_stepper *stepper, bfly_error *error)
{
    size_t size = exact_size(stepper);
    if (!size)
        return BFLY_OK;
    float *twiddles = malloc(size);
    if (!twiddles)
        return BFLY_FAIL_MEMORY(error);
    bfly_exact_twiddles(stepper->arguments.n_fft, twiddles);
    bfly_status status = bfly_cuda_upload(stepper, stepper->arguments.exact, twiddles, size, error);
    free(twiddles);
    return status;
}

static bfly_status set_up(bfly_cuda_stepper *stepper, bfly_error *error)
{
    bfly_cuda_step_device *device = bfly_cuda_device_of(&stepper->base);
    bfly_gpu *gpu = &device->gpu;
    BFLY_TRY(bfly_gpu_enter(gpu, error));
    measure(stepper);
    form_teams(stepper, gpu);
    BFLY_TRY(
        bfly_gpu_allocate(gpu, device->stream, lay_out_device(stepper), &stepper->memory, error));
    lay_out_device(stepper);
    BFLY_TRY(allocate_results(stepper, gpu, error));
    return upload_exact(stepper, error);
}

bfly_status bfly_cuda_upload(const bfly_cuda_stepper *stepper, CUdeviceptr address,
                             const void *bytes, size_t size, bfly_error *error)
{
    bfly_cuda_step_device *device = bfly_cuda_device_of(&stepper->base);
    BFLY_TRY(bfly_gpu_enter(&device->gpu, error));
    return BFLY_GPU_CALL(&device->gpu, error, cuMemcpyHtoDAsync, address, bytes, size,
                         device->stream);
}

bfly_status bfly_cuda_stepper_create(bfly_step_device *device, const bfly_step_shape *shape,
                                     bfly_stepper **created, bfly_error *error)
{
    bfly_cuda_stepper *stepper = calloc(1, sizeof *stepper);
    if (!stepper)
        return BFLY_FAIL_MEMORY(error);
    stepper->base = (bfly_stepper){device, *shape};
    bfly_status status = set_up(stepper, error);
    if (status == BFLY_OK)
        *created = &stepper->base;
    else
        bfly_cuda_stepper_destroy(&stepper->base);
    return status;
}

void bfly_cuda_stepper_destroy(bfly_stepper *base)
{
    if (!base)
        return;
    bfly_cuda_stepper *stepper = (bfly_cuda_stepper *)base;
    bfly_cuda_step_device *device = bfly_cuda_device_of(base);
    bfly_gpu *gpu = &device->gpu;
    /* After a failure, a kernel may still be writing its results. */
    if (bfly_gpu_enter(gpu, NULL) == BFLY_OK &&
        bfly_gpu_wait_for_stream(gpu, device->stream, NULL) == BFLY_OK) {
        bfly_gpu_free(gpu, device->stream, stepper->memory);
        if (stepper->pinned)
            gpu->driver.cuMemFreeHost(stepper->pinned);
    }
    free(stepper);
}
