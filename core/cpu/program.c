#include "core/cpu/program.h"

#include <stdlib.h>

#include "core/plan/network.h"

enum {
    /* From this size a tile is too large for the caches, and frames go one at a time. */
    MIN_WIDE_SIZE = 4096
};

static bfly_transform choose_transform(const bfly_cpu_program *program, int32_t lanes)
{
    const bfly_plan *plan = program->base.plan;
    int32_t size = plan->settings.n_fft;
    if (plan->twiddles)
        return bfly_dense_suits(plan) ? BFLY_TRANSFORM_DENSE : BFLY_TRANSFORM_BUTTERFLY;
    if (!bfly_fft_supports(size))
        return program->row_transforms ? BFLY_TRANSFORM_NATIVE : BFLY_TRANSFORM_BLUESTEIN;
    if (size == 256 || size == 512 || size == 1024 || size == 2048)
        return BFLY_TRANSFORM_HYBRID;
    bool wide = size >= MIN_WIDE_SIZE && size % (2 * lanes) == 0;
    return wide ? BFLY_TRANSFORM_WIDE : BFLY_TRANSFORM_EXACT;
}

static void choose_shape(bfly_cpu_program *program, int32_t lanes)
{
    static const char *const kernel_names[] = {
        [BFLY_TRANSFORM_EXACT] = "exact",         [BFLY_TRANSFORM_DENSE] = "butterfly",
        [BFLY_TRANSFORM_BUTTERFLY] = "butterfly", [BFLY_TRANSFORM_WIDE] = "exact",
        [BFLY_TRANSFORM_NATIVE] = "native",       [BFLY_TRANSFORM_BLUESTEIN] = "bluestein",
        [BFLY_TRANSFORM_HYBRID] = "exact",
    };
    const bfly_plan *plan = program->base.plan;
    const bfly_settings *settings = &plan->settings;
    bool all_bins = bfly_outputs_have(settings->outputs, BFLY_TAKES_ROWS);

    program->transform = choose_transform(program, lanes);
    program->base.kernel = kernel_names[program->transform];
    program->uses_bank = bfly_outputs_have(settings->outputs, BFLY_USES_BANK);
    program->sums_powers = bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS);
    program->tile_frames = bfly_takes_rows(program) && !program->uses_bank ? 1 : lanes;
    program->complex_bins = bfly_frame_shape(settings).format == BFLY_C64;
    program->mirrors = all_bins && !plan->twiddles;
    program->bin_count = program->mirrors ? bfly_settings_bin_count(settings) : plan->bin_count;
    program->frame_floats = bfly_settings_frame_floats(settings);
    size_t row_floats = (size_t)program->bin_count * (program->complex_bins ? 2 : 1);
    program->row_stride = bfly_round_up(row_floats, BFLY_CACHE_LINE / sizeof(float));
}

/* For each block of bins k and each lane l but the first: exp(-2 pi i l k / n), as a vector of
 * real parts and one of imaginary parts. */
static bool build_wide(bfly_cpu_program *program, int32_t size, int32_t lanes)
{
    if (!bfly_fft_tables_build(&program->fft, size / lanes, lanes, BFLY_FFT_LANES, NULL,
                               &program->tables))
        return false;
    int32_t block_count = bfly_wide_block_count(&program->fft, lanes);
    size_t pair = 2 * (size_t)lanes;
    float *next = bfly_arena_array(&program->tables, (size_t)block_count * (size_t)(lanes - 1),
                                   pair * sizeof *next);
    if (!next)
        return false;

    program->lane_twiddles = next;
    for (int32_t block = 0; block < block_count; block++) {
        int32_t first_bin = bfly_wide_first_bin(&program->fft, lanes, block);
        for (int64_t lane = 1; lane < lanes; lane++, next += pair) {
            for (int32_t i = 0; i < lanes; i++) {
                bfly_complex twiddle = bfly_unit_root(lane * (first_bin + i), size);
                next[i] = twiddle.re;
                next[lanes + i] = twiddle.im;
            }
        }
    }
    return true;
}

static size_t window_place(const bfly_cpu_program *program, size_t sample)
{
    const bfly_fft_tables *fft = &program->fft;
    if (program->transform == BFLY_TRANSFORM_WIDE || program->transform == BFLY_TRANSFORM_HYBRID)
        return bfly_fft_reading_order(fft, fft->lanes, sample);
    return fft->strips ? bfly_fft_reading_order(fft, BFLY_STRIP_COUNT, sample) : sample;
}

static bool build_window(bfly_cpu_program *program)
{
    const bfly_plan *plan = program->base.plan;
    program->window =
        bfly_arena_array(&program->tables, (size_t)plan->settings.n_fft, sizeof *program->window);
    size_t offset = (size_t)bfly_window_offset(&plan->settings);
    for (size_t i = 0; program->window && i < (size_t)plan->settings.win; i++)
        program->window[window_place(program, offset + i)] = plan->window[i];
    return program->window != NULL;
}

static bool build_exact(bfly_cpu_program *program, int32_t lanes)
{
    const bfly_plan *plan = program->base.plan;
    int32_t size = plan->settings.n_fft;
    bool hybrid = program->transform == BFLY_TRANSFORM_HYBRID;
    if (!bfly_fft_tables_build(&program->fft, size, lanes,
                               hybrid ? BFLY_FFT_HALFCOMPLEX : BFLY_FFT_STRIPS,
                               program->mirrors ? NULL : plan->corrections, &program->tables))
        return false;
    program->gives_magnitudes = program->fft.strips && program->uses_bank && !plan->corrections &&
                                plan->settings.kind == BFLY_KIND_MAGNITUDE;
    program->skips_padding =
        (size == 256 || size == 512) && plan->settings.win == bfly_short_window(size);
    return build_window(program);
}

static bool build_transform(bfly_cpu_program *program, int32_t lanes)
{
    const bfly_plan *plan = program->base.plan;
    bfly_arena *arena = &program->tables;
    switch (program->transform) {
    case BFLY_TRANSFORM_EXACT:
    case BFLY_TRANSFORM_HYBRID:
        return build_exact(program, lanes);
    case BFLY_TRANSFORM_DENSE:
        return build_window(program) &&
               bfly_dense_tables_build(&program->dense, plan, program->window, arena);
    case BFLY_TRANSFORM_BUTTERFLY:
        return bfly_schedule_build(&program->schedule, plan, lanes, arena) && build_window(program);
    case BFLY_TRANSFORM_WIDE:
        return build_wide(program, plan->settings.n_fft, lanes) && build_window(program);
    case BFLY_TRANSFORM_BLUESTEIN:
        return build_wide(program, bfly_bluestein_size(plan->settings.n_fft, lanes), lanes) &&
               bfly_bluestein_tables_build(&program->bluestein, plan, &program->fft, arena);
    default:
        program->native =
            program->row_transforms->create(plan->settings.n_fft, &program->base.memory);
        return program->native && build_window(program);
    }
}

static bool build_mel_bands(bfly_cpu_program *program, int32_t lanes)
{
    const bfly_mel_bank *bank = &program->base.plan->mel;
    program->band_count = (bank->row_count + BFLY_MEL_BAND_ROWS - 1) / BFLY_MEL_BAND_ROWS;
    program->bands =
        bfly_arena_array(&program->tables, (size_t)program->band_count, sizeof *program->bands);
    if (!program->bands)
        return false;
    size_t total_length = 0;
    for (int32_t row = 0; row < bank->row_count; row++) {
        bfly_mel_band *band = &program->bands[row / BFLY_MEL_BAND_ROWS];
        int32_t growth = BFLY_MAX(bank->rows[row].bin_count - band->length, 0);
        band->length += growth;
        total_length += (size_t)growth;
    }

    float *weights =
        bfly_arena_array(&program->tables, total_length, BFLY_MEL_BAND_ROWS * sizeof *weights);
    if (!weights)
        return false;
    program->band_weights = weights;
    for (int32_t index = 0; index < bank->row_count; index++) {
        const bfly_mel_row *row = &bank->rows[index];
        bfly_mel_band *band = &program->bands[index / BFLY_MEL_BAND_ROWS];
        int32_t member = index % BFLY_MEL_BAND_ROWS;
        /* The padding goes in front if it would reach past the last bin. */
        int32_t lead = BFLY_MAX(row->first_bin + band->length - program->bin_count, 0);
        band->first_places[member] = (uint32_t)((row->first_bin - lead) * lanes);
        for (int32_t i = 0; i < row->bin_count; i++)
            weights[(lead + i) * BFLY_MEL_BAND_ROWS + member] =
                bank->weights[row->first_weight + i];
        if (member == BFLY_MEL_BAND_ROWS - 1)
            weights += (size_t)band->length * BFLY_MEL_BAND_ROWS;
    }
    return true;
}

static bool takes_strips(const bfly_cpu_program *program)
{
    return program->fft.strips || program->transform == BFLY_TRANSFORM_DENSE;
}

/* In vectors. */
static size_t work_length(const bfly_cpu_program *program)
{
    size_t size = (size_t)program->base.plan->settings.n_fft;
    if (program->transform == BFLY_TRANSFORM_HYBRID)
        return size + BFLY_HALFCOMPLEX_GAP;
    if (program->transform == BFLY_TRANSFORM_DENSE)
        return 2 * bfly_dense_stride(&program->dense) * BFLY_STRIP_COUNT;
    return 2 * (program->transform == BFLY_TRANSFORM_BUTTERFLY ? size : program->fft.slot_count);
}

static void choose_filtering(bfly_cpu_program *program, int32_t lanes)
{
    const bfly_settings *settings = &program->base.plan->settings;
    bool filters = settings->detrend != BFLY_DETREND_NONE || bfly_frame_preemphasis(settings) != 0;
    bool pads = settings->win < settings->n_fft && !program->skips_padding;
    program->filter_offset = program->skips_padding ? 0 : bfly_window_offset(settings);
    if (filters && program->skips_padding && settings->align != BFLY_ALIGN_CENTRE &&
        settings->detrend != BFLY_DETREND_LINEAR)
        program->filters_in_leaves = true;
    else if ((filters || pads) &&
             (bfly_takes_rows(program) || program->transform == BFLY_TRANSFORM_HYBRID))
        program->filtered_rows = 1;
    else if (filters || pads)
        program->filtered_rows = takes_strips(program) ? lanes / BFLY_STRIP_COUNT : lanes;
}

static void place_areas(bfly_cpu_program *program, const size_t floats[BFLY_AREA_COUNT])
{
    for (int area = 0; area < BFLY_AREA_COUNT; area++)
        program->areas[area + 1] =
            program->areas[area] + bfly_round_up(floats[area] * sizeof(float), BFLY_CACHE_LINE);
}

static void lay_out_scratch(bfly_cpu_program *program, size_t lanes)
{
    const bfly_settings *settings = &program->base.plan->settings;
    size_t size = (size_t)settings->n_fft;
    size_t tile_rows = (size_t)program->tile_frames * program->row_stride;
    bool by_rows = bfly_takes_rows(program);
    bool learned = program->transform == BFLY_TRANSFORM_BUTTERFLY;
    bool hybrid = program->transform == BFLY_TRANSFORM_HYBRID;
    bool mel = program->uses_bank;
    bool has_bins = hybrid ? program->complex_bins : mel || !by_rows;
    bool welch = program->sums_powers;
    size_t imaginary_parts =
        bfly_outputs_have(settings->outputs, BFLY_TAKES_ROWS) ? lanes * size : 0;
    size_t transposed = by_rows || takes_strips(program) ? 0 : lanes * size;

    size_t floats[BFLY_AREA_COUNT] = {
        [BFLY_AREA_WORK] = lanes * work_length(program),
        [BFLY_AREA_BINS] = learned    ? imaginary_parts
                           : has_bins ? BFLY_MAX(tile_rows, transposed)
                                      : 0,
        [BFLY_AREA_MELS] = lanes * (size_t)program->band_count * BFLY_MEL_BAND_ROWS,
        [BFLY_AREA_STAGED] = (by_rows ? 1 : lanes) * (size_t)settings->win,
        [BFLY_AREA_FILTERED] = (size_t)program->filtered_rows * size,
        [BFLY_AREA_FRAME] =
            by_rows ? BFLY_MAX(size, (size_t)program->bluestein.size) + 2 * lanes : 0,
        [BFLY_AREA_CONVOLUTION] = BFLY_BLUESTEIN_ROWS * program->bluestein.row_stride,
        [BFLY_AREA_ROWS] = program->mirrors            ? 2 * tile_rows
                           : welch || (mel && by_rows) ? tile_rows
                                                       : 0,
        [BFLY_AREA_SPARE] = BFLY_MAX((size_t)program->frame_floats, 2 * (size_t)program->bin_count),
        [BFLY_AREA_SUMS] = welch ? 2 * (size_t)program->bin_count : 0,
    };
    place_areas(program, floats);
}

static bool build_analysis(bfly_cpu_program *program, int32_t lanes)
{
    choose_shape(program, lanes);
    if (!build_transform(program, lanes) || !build_mel_bands(program, lanes))
        return false;
    choose_filtering(program, lanes);
    lay_out_scratch(program, (size_t)lanes);
    return true;
}

static bool build_synthesis(bfly_cpu_program *program, int32_t lanes)
{
    const bfly_synthesis *plans = &program->base.plan->synthesis;
    const bfly_row_transforms *rows = program->row_transforms;
    if (bfly_cpu_program_create(plans->decoder, lanes, rows, &program->decoder, NULL) != BFLY_OK ||
        (plans->encoder &&
         bfly_cpu_program_create(plans->encoder, lanes, rows, &program->encoder, NULL) != BFLY_OK))
        return false;

    const bfly_cpu_program *decoder = program->decoder;
    const bfly_cpu_program *first = program->encoder ? program->encoder : decoder;
    program->base.kernel = (first->base.plan->twiddles ? first : decoder)->base.kernel;
    program->base.memory = decoder->base.memory + (program->encoder ? first->base.memory : 0);
    program->tile_frames = BFLY_MAX(first->tile_frames, decoder->tile_frames);
    size_t tile_floats = (size_t)program->tile_frames * (size_t)decoder->frame_floats;
    size_t work_size = BFLY_MAX(first->areas[BFLY_AREA_COUNT], decoder->areas[BFLY_AREA_COUNT]);
    place_areas(program, (size_t[BFLY_AREA_COUNT]){[BFLY_AREA_WORK] = work_size / sizeof(float),
                                                   [BFLY_AREA_FRAME] = tile_floats,
                                                   [BFLY_AREA_ROWS] = tile_floats});
    return true;
}

bfly_status bfly_cpu_program_create(const bfly_plan *plan, int32_t lanes,
                                    const bfly_row_transforms *row_transforms,
                                    bfly_cpu_program **program, bfly_error *error)
{
    bfly_cpu_program *built = calloc(1, sizeof *built);
    if (!built)
        return BFLY_FAIL_MEMORY(error);
    built->base.plan = plan;
    built->row_transforms = row_transforms;
    if (!(plan->synthesis.decoder ? build_synthesis(built, lanes) : build_analysis(built, lanes))) {
        bfly_cpu_program_destroy(built);
        return BFLY_FAIL_MEMORY(error);
    }
    built->base.memory += sizeof *built + built->tables.size;
    *program = built;
    return BFLY_OK;
}

void bfly_cpu_program_destroy(bfly_cpu_program *program)
{
    if (!program)
        return;
    bfly_cpu_program_destroy(program->encoder);
    bfly_cpu_program_destroy(program->decoder);
    if (program->native)
        program->row_transforms->destroy(program->native);
    bfly_arena_clear(&program->tables);
    free(program);
}
