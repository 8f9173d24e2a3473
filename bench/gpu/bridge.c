/* Lets measure_gpu.py drive the CUDA backend inside PyTorch's process, where the two can take
 * turns. Any failure ends the process. */
#include <err.h>
#include <stdlib.h>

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

/* A mel program. `twiddles` may be NULL. */
EXPORTED bfly_program *bench_compile(bfly_device *device, const char *preset, const char *overrides,
                                     float *twiddles, int32_t n_fft);

/* Host to host, `repeats` times. */
EXPORTED void bench_run(bfly_executor *executor, const bfly_program *program,
                        const bench_clips *clips, int repeats);

/* For clips that are on the GPU, and stay there. bench_launch() uses the default stream. */
EXPORTED bfly_cuda_batch *bench_batch(const bfly_cuda_program *program, const bench_clips *clips);
EXPORTED void bench_launch(const bfly_cuda_program *program, const bfly_cuda_batch *batch);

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

bfly_program *bench_compile(bfly_device *device, const char *preset, const char *overrides,
                            float *twiddles, int32_t n_fft)
{
    bfly_settings_request request = {BFLY_MEL, preset, overrides, .input_rate = 16000};
    bfly_checkpoint model = {.n_fft = n_fft, .tensors[BFLY_TENSOR_TWIDDLES] = twiddles};
    bfly_settings settings;
    bfly_plan *plan = NULL;
    bfly_program *program = NULL;
    REQUIRE(bfly_settings_resolve(&request, &settings, &error));
    REQUIRE(bfly_plan_compile(&settings, twiddles ? &model : NULL, &plan, &error));
    REQUIRE(device->backend->compile(device, plan, &program, &error));
    return program;
}

static bfly_task task_of(const bfly_settings *settings, const bench_clips *clips, int64_t index)
{
    int64_t width = clips->format == BFLY_S16 ? sizeof(int16_t) : sizeof(float);
    int64_t frame_count = bfly_frame_count(settings, clips->length);
    return (bfly_task){
        .signal = {(char *)clips->samples + index * clips->length * width,
                   (bfly_format)clips->format, 0, clips->length, clips->length},
        .frame_count = frame_count,
        .whole = true,
        .frames = clips->frames + index * frame_count * settings->n_mels,
    };
}

void bench_run(bfly_executor *executor, const bfly_program *program, const bench_clips *clips,
               int repeats)
{
    bfly_task *tasks = allocate((size_t)clips->count, sizeof *tasks);
    for (int64_t i = 0; i < clips->count; i++)
        tasks[i] = task_of(&program->plan->settings, clips, i);
    while (repeats-- > 0)
        REQUIRE(
            program->device->backend->run(executor, program, tasks, (size_t)clips->count, &error));
    free(tasks);
}

static CUdeviceptr upload(bfly_gpu *gpu, const void *bytes, size_t size)
{
    CUdeviceptr address = 0;
    REQUIRE(bfly_gpu_allocate(gpu, NULL, size, &address, &error));
    REQUIRE(BFLY_GPU_CALL(gpu, &error, cuMemcpyHtoDAsync, address, bytes, size, NULL));
    return address;
}

bfly_cuda_batch *bench_batch(const bfly_cuda_program *program, const bench_clips *clips)
{
    const bfly_settings *settings = &program->tables.settings;
    bfly_gpu *gpu = &program->device->gpu;
    size_t count = (size_t)clips->count;
    if (count > BFLY_GPU_MAX_SLICES || program->work_bytes > 0)
        errx(EXIT_FAILURE, "this case needs more than one plain launch");

    bfly_cuda_batch *batch = allocate(1, sizeof *batch);
    bfly_gpu_slice *slices = allocate(count, sizeof *slices);
    int32_t first_tiles[BFLY_GPU_MAX_SLICES];
    const int32_t not_finite[BFLY_GPU_MAX_SLICES] = {0};
    for (size_t i = 0; i < count; i++) {
        bfly_task task = task_of(settings, clips, (int64_t)i);
        slices[i] = (bfly_gpu_slice){
            .samples = (uintptr_t)task.signal.samples,
            .end = clips->length,
            .length = clips->length,
            .start = bfly_frame_start(settings, 0),
            .format = clips->format,
            .frame_count = (int32_t)task.frame_count,
            .frames = (uintptr_t)task.frames,
            .finishes = bfly_settings_clip_wide(settings),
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
    return batch;
}

void bench_launch(const bfly_cuda_program *program, const bfly_cuda_batch *batch)
{
    REQUIRE(bfly_cuda_launch(program, batch, NULL, &error));
}
