#include "gpu/backend/compile.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/frontend/framing.h"
#include "gpu/backend/learned_key.h"
#include "gpu/backend/program.h"
#include "gpu/backend/rows.h"
#include "gpu/backend/stage_tables.h"
#include "gpu/backend/synthesis_tables.h"
#include "gpu/backend/tables.h"
#include "gpu/backend/tile_key.h"
#include "gpu/missing_step.h"

enum {
    POINTS_PER_THREAD = 8,     /* where a block has one frame */
    STATIC_SHARED_BYTES = 2048 /* more than any kernel declares */
};

static unsigned frame_threads(int32_t point_count)
{
    int32_t warps = bfly_divide_up(point_count, (int64_t)POINTS_PER_THREAD * BFLY_GPU_WARP);
    return (unsigned)BFLY_MIN(warps * BFLY_GPU_WARP, BFLY_GPU_MAX_FRAME_THREADS);
}

static bool fits_in_shared_memory(const bfly_cuda_program *program, size_t size)
{
    return size + STATIC_SHARED_BYTES <= (size_t)program->device->gpu.max_shared_bytes;
}

static bool choose_tiles(bfly_cuda_program *program)
{
    const bfly_plan *plan = program->base.plan;
    bfly_cuda_device *device = program->device;
    bfly_gpu_tile_key key;
    bfly_error cause;
    int32_t limit = device->gpu.max_shared_bytes;
    if (!bfly_exact_key(plan, limit, &key) && !bfly_learned_key(plan, limit, &key))
        return false;
    if (bfly_kernels_acquire(device->kernels, plan->twiddles ? "learned" : "exact", &key,
                             sizeof key, &program->specialised, &cause) != BFLY_OK) {
        bfly_cuda_note_fallback(program, &cause);
        return false;
    }
    program->tile = key;
    if (plan->twiddles)
        program->row_shape = (bfly_gpu_row_shape)BFLY_GPU_TILE_NETWORK(key);
    program->tile_frames = key.frames;
    program->grid.threads = (unsigned)key.threads;
    program->grid.shared_bytes = (unsigned)bfly_tile_shared_bytes(plan, &key);
    return true;
}

static bfly_status count_resident_blocks(bfly_cuda_program *program, bfly_error *error)
{
    bfly_gpu *gpu = &program->device->gpu;
    int each = 0;
    BFLY_TRY(BFLY_GPU_CALL(gpu, error, cuOccupancyMaxActiveBlocksPerMultiprocessor, &each,
                           program->specialised->function, (int)program->grid.threads,
                           program->grid.shared_bytes));
    program->resident_blocks = BFLY_MAX(each, 1) * gpu->multiprocessor_count;
    return BFLY_OK;
}

/* False if the size is odd, or has a prime factor above 5. */
static bool choose_passes(bfly_gpu_tables *tables)
{
    static const int32_t radices[] = {5, 3, 8, 4, 2};
    int32_t size = tables->settings.n_fft;
    bool paired = !tables->learned && !bfly_outputs_have(tables->settings.outputs, BFLY_TAKES_ROWS);
    int32_t left = tables->point_count = paired ? size / 2 : size;
    for (size_t i = 0; i < BFLY_COUNT(radices); i++)
        for (; left % radices[i] == 0; left /= radices[i])
            tables->radices[tables->pass_count++] = radices[i];
    return left == 1 && size % 2 == 0;
}

static bool choose_general(bfly_cuda_program *program)
{
    if (!program->device->general || !choose_passes(&program->tables))
        return false;
    int32_t point_count = program->tables.point_count;
    int32_t shift = program->tables.skew_shift = point_count & (point_count - 1) ? 31 : 4;
    size_t frame_bytes = ((size_t)BFLY_GPU_SKEW(point_count, shift) + 1) * sizeof(bfly_complex);
    program->grid.threads = frame_threads(point_count);
    if (fits_in_shared_memory(program, frame_bytes)) {
        program->grid.shared_bytes = (unsigned)frame_bytes;
    } else {
        program->grid.columns = (unsigned)(BFLY_GPU_WORK_BYTES / frame_bytes);
        program->work_bytes = program->grid.columns * frame_bytes;
    }
    return true;
}

static bfly_status choose_kernel(bfly_cuda_program *program, bfly_error *error)
{
    bfly_cuda_device *device = program->device;
    int32_t size = program->tables.settings.n_fft;
    program->tile_frames = 1;
    program->grid = (bfly_gpu_grid){.columns = INT32_MAX, .rows = 1};
    program->base.kernel = program->tables.learned ? "butterfly" : "exact";
    if (choose_tiles(program))
        return count_resident_blocks(program, error);
    if (bfly_cuda_choose_rows(program) || choose_general(program))
        return BFLY_OK;
    if (program->tables.learned)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the kernel for learned twiddles could not be loaded: %s",
                         device->load_error.message);

    BFLY_TRY(bfly_cufft_acquire(device->cufft, size, &program->native, error));
    program->base.kernel = "native";
    program->grid.columns = (unsigned)bfly_cufft_row_count(program->native);
    program->grid.threads = frame_threads(size);
    program->work_bytes = bfly_cufft_work_bytes(program->native);
    return BFLY_OK;
}

static bfly_gpu_tables scalars_of(const bfly_plan *plan)
{
    const bfly_settings *settings = &plan->settings;
    return (bfly_gpu_tables){
        .settings = *settings,
        .compression = plan->compression,
        .bin_count = plan->bin_count,
        .frame_floats = bfly_settings_frame_floats(settings),
        .window_offset = bfly_window_offset(settings),
        .frame_emphasis = bfly_frame_preemphasis(settings),
        .clip_emphasis = bfly_clip_preemphasis(settings),
        .magnitude_epsilon = (float)settings->magnitude_epsilon,
        .dither = bfly_dither_of(settings),
        .clip_gain = (float)(1 / settings->divisor),
        .mean_scale = 1.0 / settings->win,
        .learned = plan->twiddles != NULL,
    };
}

static bfly_status compile_transform(bfly_cuda_program *program, bfly_error *error)
{
    BFLY_TRY(choose_kernel(program, error));
    return bfly_cuda_upload_tables(program, error);
}

/* `plan` may be NULL. */
static bfly_status compile_part(bfly_cuda_program *whole, const bfly_plan *plan,
                                bfly_cuda_program **part, bfly_error *error)
{
    if (!plan)
        return BFLY_OK;
    bfly_program *compiled = NULL;
    BFLY_TRY(bfly_cuda_compile(whole->base.device, plan, &compiled, error));
    *part = (bfly_cuda_program *)compiled;
    whole->base.memory += compiled->memory;
    if (compiled->note)
        whole->base.note = compiled->note;
    if (strcmp(whole->base.kernel, "butterfly") != 0)
        whole->base.kernel = compiled->kernel;
    return BFLY_OK;
}

static bfly_status compile_audio(bfly_cuda_program *program, bfly_error *error)
{
    const bfly_plan *encoder = NULL, *decoder = NULL;
    BFLY_TRY(bfly_cuda_compile_synthesis(program, &encoder, &decoder, error));
    BFLY_TRY(compile_part(program, encoder, &program->encoder, error));
    return compile_part(program, decoder, &program->decoder, error);
}

bfly_status bfly_cuda_compile(bfly_device *device, const bfly_plan *plan, bfly_program **program,
                              bfly_error *error)
{
    bfly_cuda_device *cuda = (bfly_cuda_device *)device;
    const char *missing = bfly_gpu_missing_step(&plan->settings);
    if (missing)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "the GPU's kernels do not have %s", missing);
    BFLY_TRY(bfly_gpu_enter(&cuda->gpu, error));
    bfly_cuda_program *built = malloc(sizeof *built);
    if (!built)
        return BFLY_FAIL_MEMORY(error);
    *built = (bfly_cuda_program){
        .base = {.device = device, .plan = plan, .memory = sizeof *built},
        .device = cuda,
        .tables = scalars_of(plan),
    };
    bfly_status status =
        plan->synthesis.decoder ? compile_audio(built, error) : compile_transform(built, error);
    if (status == BFLY_OK)
        status = bfly_cuda_upload_stage_tables(built, error);
    if (status == BFLY_OK)
        *program = &built->base;
    else
        bfly_cuda_destroy_program(&built->base);
    return status;
}

void bfly_cuda_destroy_program(bfly_program *program)
{
    bfly_cuda_program *own = (bfly_cuda_program *)program;
    if (!own)
        return;
    bfly_cuda_device *device = own->device;
    if (bfly_gpu_enter(&device->gpu, NULL) == BFLY_OK) {
        bfly_gpu_free(&device->gpu, device->table_stream, own->table_memory);
        bfly_gpu_free(&device->gpu, device->table_stream, own->resampler.taps);
        bfly_gpu_free(&device->gpu, device->table_stream, own->stage_tables[0]);
    }
    bfly_kernels_release(own->specialised);
    bfly_cuda_destroy_program((bfly_program *)own->encoder);
    bfly_cuda_destroy_program((bfly_program *)own->decoder);
    bfly_cufft_release(own->native);
    free(own);
}
