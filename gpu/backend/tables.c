#include "gpu/backend/tables.h"

#include <stdlib.h>
#include <string.h>

#include "core/plan/network.h"

enum {
    TABLE_ALIGNMENT = 128,
    WEIGHTS_PER_LANE = 8, /* of a mel row, before more threads share it */
};

/* Pads a row with zero weights to whole steps, in front where that would pass the last bin.
 * In a tuned kernel `period` bins fill the banks of shared memory, and as many neighbouring rows
 * are read at once. They never collide if each starts at its own index, modulo that period. */
static bfly_gpu_mel_row padded_row(const bfly_plan *plan, int32_t index, int32_t tile_frames)
{
    const bfly_mel_row *row = &plan->mel.rows[index];
    int32_t period = tile_frames > 1 ? BFLY_GPU_WARP / tile_frames : 1;
    int32_t end = row->first_bin + row->bin_count;
    int32_t first = BFLY_MAX(row->first_bin - ((row->first_bin - index) & (period - 1)), 0);
    int32_t step_count = row->bin_count ? bfly_divide_up(end - first, BFLY_GPU_MEL_STEP) : 0;
    int32_t latest = BFLY_MAX(plan->bin_count - step_count * BFLY_GPU_MEL_STEP, 0);
    return (bfly_gpu_mel_row){.first_bin = BFLY_MIN(first, latest), .step_count = step_count};
}

int32_t bfly_cuda_mel_bytes(const bfly_plan *plan, int32_t tile_frames)
{
    int32_t count = plan->mel.row_count;
    for (int32_t index = 0; index < plan->mel.row_count; index++)
        count += padded_row(plan, index, tile_frames).step_count;
    return count * (int32_t)sizeof(bfly_gpu_mel_row);
}

static int32_t mel_lanes_of(const bfly_mel_bank *bank)
{
    int32_t lanes = 1;
    while (lanes < BFLY_GPU_WARP && lanes * WEIGHTS_PER_LANE * bank->row_count < bank->weight_count)
        lanes *= 2;
    return lanes;
}

static void fill_window(const bfly_cuda_program *program, void *table)
{
    const bfly_plan *plan = program->base.plan;
    memcpy((float *)table + program->tables.window_offset, plan->window,
           (size_t)plan->settings.win * sizeof *plan->window);
}

static void fill_corrections(const bfly_cuda_program *program, void *table)
{
    const bfly_plan *plan = program->base.plan;
    memcpy(table, plan->corrections, (size_t)plan->bin_count * sizeof *plan->corrections);
}

static void fill_mel(const bfly_cuda_program *program, void *table)
{
    const bfly_plan *plan = program->base.plan;
    bfly_gpu_mel_row *rows = table;
    int32_t first_step = plan->mel.row_count;
    for (int32_t index = 0; index < plan->mel.row_count; index++) {
        const bfly_mel_row *row = &plan->mel.rows[index];
        rows[index] = padded_row(plan, index, program->tile_frames);
        rows[index].first_step = first_step;
        float *weights = (float *)(rows + first_step) + (row->first_bin - rows[index].first_bin);
        memcpy(weights, plan->mel.weights + row->first_weight,
               (size_t)row->bin_count * sizeof *weights);
        first_step += rows[index].step_count;
    }
}

/* A butterfly that no output depends on is treated as closed. Adding 0 turns -0 into 0. */
static bfly_complex gated_twiddle(const bfly_plan *plan, int32_t stage, int32_t butterfly)
{
    size_t index = (size_t)stage * (size_t)(plan->settings.n_fft / 2) + (size_t)butterfly;
    if (plan->gates[index] != BFLY_GATE_LIVE)
        return (bfly_complex){-0.0F, 0};
    return (bfly_complex){plan->twiddles[index].re + 0.0F, plan->twiddles[index].im};
}

/* See butterfly.cu. */
static void fill_tuned_network(const bfly_plan *plan, int32_t columns, bfly_complex *next)
{
    int32_t rows = plan->settings.n_fft / columns;
    int32_t column_bits = __builtin_ctz((unsigned)columns);
    int32_t stage = 0;
    for (; stage < plan->stage_count - column_bits; stage++) {
        for (int32_t index = 0; index < rows / 2; index++) {
            for (int32_t column = 0; column < columns; column++) {
                int32_t group = (int32_t)bfly_bit_reverse((uint32_t)column, column_bits);
                *next++ = gated_twiddle(plan, stage, group * rows / 2 + index);
            }
        }
    }
    for (; stage < plan->stage_count; stage++)
        for (int32_t butterfly = 0; butterfly < plan->settings.n_fft / 2; butterfly++)
            *next++ = gated_twiddle(plan, stage, butterfly);
}

static size_t twiddle_count(const bfly_cuda_program *program)
{
    const bfly_plan *plan = program->base.plan;
    size_t size = (size_t)plan->settings.n_fft;
    if (plan->twiddles)
        return (size_t)plan->stage_count * size / 2;
    return program->native ? 0 : program->tuned ? size / 2 - (size_t)program->tuned->columns : size;
}

static void fill_twiddles(const bfly_cuda_program *program, void *table)
{
    const bfly_plan *plan = program->base.plan;
    int32_t size = plan->settings.n_fft;
    int32_t columns = program->tuned ? program->tuned->columns : 0;
    bfly_complex *twiddles = table;
    if (plan->twiddles && columns) {
        fill_tuned_network(plan, columns, twiddles);
        return;
    }
    for (int32_t i = 0, count = (int32_t)twiddle_count(program); i < count; i++) {
        if (plan->twiddles)
            twiddles[i] = gated_twiddle(plan, i / (size / 2), i % (size / 2));
        else if (columns) /* [row - 1][column] */
            twiddles[i] = bfly_unit_root((int64_t)(i / columns + 1) * (i % columns), size);
        else
            twiddles[i] = bfly_unit_root(i, size);
    }
}

/* Each pass joins the transforms of the points that are equal modulo its radix. A network's passes
 * are made of radix-2 stages, however many go together. */
static void fill_places(const bfly_cuda_program *program, void *table)
{
    const bfly_gpu_tables *tables = &program->tables;
    uint32_t *places = table;
    for (uint32_t point = 0; point < (uint32_t)tables->point_count; point++) {
        if (tables->learned) {
            places[point] = bfly_bit_reverse(point, program->base.plan->stage_count);
            continue;
        }
        uint32_t rest = point;
        for (int32_t pass = tables->pass_count - 1; pass >= 0; pass--) {
            uint32_t radix = (uint32_t)tables->radices[pass];
            places[point] = places[point] * radix + rest % radix;
            rest /= radix;
        }
    }
}

bfly_status bfly_cuda_upload_tables(bfly_cuda_program *program, bfly_error *error)
{
    const bfly_plan *plan = program->base.plan;
    bfly_gpu_tables *tables = &program->tables;
    tables->mel_bytes = bfly_cuda_mel_bytes(plan, program->tile_frames);
    tables->mel_lanes = mel_lanes_of(&plan->mel);
    bool general = !program->tuned && !program->native;
    const struct {
        uint64_t *address;
        size_t size;
        void (*fill)(const bfly_cuda_program *program, void *zeroed_table);
    } parts[] = {
        {&tables->window, (size_t)plan->settings.n_fft * sizeof(float), fill_window},
        {&tables->corrections,
         plan->corrections ? (size_t)plan->bin_count * sizeof(bfly_correction) : 0,
         fill_corrections},
        {&tables->mel_rows, (size_t)tables->mel_bytes, fill_mel},
        {&tables->twiddles, twiddle_count(program) * sizeof(bfly_complex), fill_twiddles},
        {&tables->places, general ? (size_t)tables->point_count * sizeof(uint32_t) : 0,
         fill_places},
    };
    size_t total = 0;
    for (size_t i = 0; i < BFLY_COUNT(parts); i++)
        total += bfly_round_up(parts[i].size, TABLE_ALIGNMENT);
    program->base.memory += total;

    bfly_gpu *gpu = &program->device->gpu;
    CUstream stream = program->device->table_stream;
    BFLY_TRY(bfly_gpu_allocate(gpu, stream, total, &program->table_memory, error));
    char *image = calloc(1, total);
    if (!image)
        return BFLY_FAIL_MEMORY(error);
    for (size_t i = 0, offset = 0; i < BFLY_COUNT(parts); i++) {
        if (parts[i].size == 0)
            continue;
        parts[i].fill(program, image + offset);
        *parts[i].address = program->table_memory + offset;
        offset += bfly_round_up(parts[i].size, TABLE_ALIGNMENT);
    }
    /* From memory that is not pinned, the driver has taken its own copy when this returns. */
    bfly_status status =
        BFLY_GPU_CALL(gpu, error, cuMemcpyHtoDAsync, program->table_memory, image, total, stream);
    free(image);
    return status == BFLY_OK ? bfly_gpu_wait_for_stream(gpu, stream, error) : status;
}
