/* Lets measure_gpu.py drive the CUDA backend inside PyTorch's process, where the two can take
 * turns. Any failure ends the process. */
#include <err.h>
#include <stdlib.h>

#include "core/engine/batch.h"
#include "core/engine/clips.h"
#include "gpu/backend/program.h"
#include "gpu/cuda.h"

#define EXPORTED __attribute__((visibility("default")))

/* Equal clips, one after another in memory, as are their frames. */
typedef struct bench_clips {
    void *samples;
    float *frames;
    int64_t count, length;
    int32_t format;
} bench_clips;

EXPORTED bfly_device *bench_open(void);
EXPORTED bfly_executor *bench_executor(bfly_device *device);
EXPORTED void bench_pin(bfly_device *device, void *bytes, size_t size);

/* A mel extractor. `twiddles` may be NULL. */
EXPORTED bfly_extractor *bench_compile(bfly_device *device, const char *preset,
                                       const char *overrides, float *twiddles, int32_t n_fft);

/* Host to host, `repeats` times. */
EXPORTED void bench_run(bfly_executor *executor, const bfly_extractor *extractor,
                        const bench_clips *clips, int repeats);

/* For clips that are on the GPU, and stay there. bench_launch() uses the default stream. */
EXPORTED bfly_cuda_batch *bench_batch(const bfly_extractor *extractor, const bench_clips *clips);
EXPORTED void bench_launch(const bfly_extractor *extractor, const bfly_cuda_batch *batch);

#define REQUIRE(call)                                                                              \
    do {                                                                                           \
        bfly_error error;                                                                          \
        if ((call) != BFLY_OK)                                                                     \
            errx(EXIT_FAILURE, "%s", error.message);                                               \
    } while (0)

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

bfly_device *bench_open(void)
{
    bfly_device *device = NULL;
    REQUIRE(bfly_cuda_open(0, &device, &error));
    return device;
}

bfly_executor *bench_executor(bfly_device *device)
{
    bfly_executor *executor = NULL;
    REQUIRE(device->backend->create_executor(device, &executor, &error));
    return executor;
}

void bench_pin(bfly_device *device, void *bytes, size_t size)
{
    REQUIRE(device->backend->pin(device, bytes, size, &error));
}

bfly_extractor *bench_compile(bfly_device *device, const char *preset, const char *overrides,
                              float *twiddles, int32_t n_fft)
{
    bfly_settings_request request = {BFLY_MEL, preset, overrides, .input_rate = 16000};
    bfly_checkpoint model = {.n_fft = n_fft, .tensors[BFLY_TENSOR_TWIDDLES] = twiddles};
    bfly_settings settings;
    bfly_extractor *extractor = allocate(1, sizeof *extractor);
    REQUIRE(bfly_settings_resolve(&request, &settings, &error));
    REQUIRE(bfly_extractor_open(extractor, &settings, 0, twiddles ? &model : NULL, device, &error));
    return extractor;
}

/* One slice with all the clips. Nothing reads them yet, so they may be on the GPU. */
static bfly_slice start_pass(bfly_clip_pass *pass, const bfly_extractor *extractor,
                             const bench_clips *clips)
{
    bfly_pcm pcm = {(bfly_format)clips->format, extractor->plan->settings.rate, .channels = 1};
    bfly_clips all = {
        {pcm, pcm.rate, NULL}, clips->samples, clips->count, clips->length, .has_axis = true};
    bfly_clip_pass_start(pass, extractor, &all, clips->frames);
    while (!pass->base.prepared)
        REQUIRE(bfly_pass_prepare(&pass->base, &error));
    return bfly_pass_slice(&pass->base, INT64_MAX);
}

void bench_run(bfly_executor *executor, const bfly_extractor *extractor, const bench_clips *clips,
               int repeats)
{
    while (repeats-- > 0) {
        bfly_clip_pass pass;
        bfly_slice slice = start_pass(&pass, extractor, clips);
        bfly_batch batch;
        bfly_batch_begin(&batch, extractor, executor);
        bfly_batch_add(&batch, &slice);
        bfly_batch_end(&batch);
        if (slice.failed)
            errx(EXIT_FAILURE, "%s", batch.error.message);
        bfly_pass_return(&slice);
        REQUIRE(bfly_pass_finish(&pass.base, &error));
        bfly_clip_pass_clear(&pass);
    }
}

static CUdeviceptr upload(bfly_gpu *gpu, const void *bytes, size_t size)
{
    CUdeviceptr address = 0;
    REQUIRE(bfly_gpu_allocate(gpu, NULL, size, &address, &error));
    REQUIRE(BFLY_GPU_CALL(gpu, &error, cuMemcpyHtoDAsync, address, bytes, size, NULL));
    return address;
}

bfly_cuda_batch *bench_batch(const bfly_extractor *extractor, const bench_clips *clips)
{
    const bfly_cuda_program *program = (const bfly_cuda_program *)extractor->program;
    const bfly_settings *settings = &program->tables.settings;
    bfly_gpu *gpu = &program->device->gpu;
    size_t count = (size_t)clips->count;
    if (count > BFLY_GPU_MAX_SLICES || program->work_bytes > 0)
        errx(EXIT_FAILURE, "this case needs more than one plain launch");

    bfly_cuda_batch *batch = allocate(1, sizeof *batch);
    bfly_gpu_slice *slices = allocate(count, sizeof *slices);
    int32_t first_tiles[BFLY_GPU_MAX_SLICES];
    const int32_t not_finite[BFLY_GPU_MAX_SLICES] = {0};
    bfly_clip_pass pass;
    bfly_slice all = start_pass(&pass, extractor, clips);
    for (size_t i = 0; i < count; i++) {
        bfly_task task;
        float *converted = NULL; /* and stays so, since these clips are not resampled */
        REQUIRE(
            bfly_slice_task(&all, (int64_t)i * pass.base.clip_frames, &task, &converted, &error));
        slices[i] = (bfly_gpu_slice){
            .samples = (uintptr_t)task.signal.samples,
            .end = clips->length,
            .length = clips->length,
            .start = bfly_frame_start(settings, 0),
            .format = clips->format,
            .frame_count = (int32_t)task.frame_count,
            .frames = (uintptr_t)task.frames,
            .finishes = extractor->plan->chain.sole != NULL,
            .maximum = INT32_MIN,
        };
        first_tiles[i] = batch->tile_count;
        batch->tile_count += bfly_divide_up(task.frame_count, program->tile_frames);
        batch->longest_clip = slices[i].finishes ? slices[i].frame_count : 0;
    }
    batch->slice_count = (int32_t)count;
    batch->slices = upload(gpu, slices, count * sizeof *slices);
    batch->first_tiles = upload(gpu, first_tiles, count * sizeof *first_tiles);
    batch->not_finite = upload(gpu, not_finite, sizeof not_finite);
    free(slices);
    bfly_clip_pass_clear(&pass);
    return batch;
}

void bench_launch(const bfly_extractor *extractor, const bfly_cuda_batch *batch)
{
    REQUIRE(bfly_cuda_launch((const bfly_cuda_program *)extractor->program, batch, NULL, &error));
}
