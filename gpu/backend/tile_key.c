#include "gpu/backend/tile_key.h"

#include <math.h>

#include "core/frontend/framing.h"
#include "gpu/backend/mel_table.h"
#include "gpu/kernels/arguments.h"

enum {
    MAX_SIZE = 8192,
    MAX_UNROLLED = 192, /* floats in a thread's straight code, which takes time to compile */
    MAX_COLUMNS = 64,
    MIN_FRAMES = 4,
    MAX_FRAMES = 128,
    MAX_THREADS = 512,
    MAX_REGISTERS = 255,
    SPARE_REGISTERS = 32,           /* beside those that hold a row or a strip */
    FULL_WARPS = 20,                /* keep a multiprocessor as busy as more would */
    USUAL_SHARED_BYTES = 228 << 10, /* of a multiprocessor */
};

typedef struct tile_shape {
    int32_t size, columns, frames, turns;
} tile_shape;

/* The quickest that were measured. Other sizes go by estimate_time(). */
static const tile_shape measured_shapes[] = {
    {256, 16, 16, 2}, {400, 20, 16, 2}, {512, 32, 16, 4},
    {1024, 32, 8, 2}, {2048, 32, 8, 1}, {8192, 64, 4, 1},
};

bool bfly_tile_key_of_plan(const bfly_plan *plan, bfly_gpu_tile_key *key)
{
    const bfly_settings *settings = &plan->settings;
    bool filters = bfly_outputs_have(settings->outputs, BFLY_USES_BANK);
    *key = (bfly_gpu_tile_key){
        .size = settings->n_fft,
        .hop = settings->hop,
        .window_first = bfly_window_offset(settings),
        .window_end = bfly_window_offset(settings) + settings->win,
        .detrends = settings->detrend == BFLY_DETREND_MEAN,
        .emphasis = settings->preemphasis_span,
        .dithers = settings->dither > 0,
        .repeats = settings->pad_with == BFLY_PAD_WITH_REPEATS,
        .corrects = filters && plan->corrections,
        .filters = filters,
        .takes_magnitudes = filters && settings->kind == BFLY_KIND_MAGNITUDE,
        .clamps = filters && settings->clamp != BFLY_SPAN_NONE,
        .rescales = filters && (settings->shift != 0 || settings->divisor != 1),
        .takes_logarithms = filters && plan->compression.log_scale != 0,
        .floors = filters && !plan->twiddles && plan->compression.log_scale != 0 &&
                  plan->chain.sole == &bfly_clamp_stage,
    };
    return key->size <= MAX_SIZE && bfly_has_small_factors(key->size) &&
           settings->detrend != BFLY_DETREND_LINEAR &&
           !bfly_outputs_have(settings->outputs, BFLY_TAKES_ROWS | BFLY_GIVES_AUDIO);
}

int32_t bfly_tile_output_bytes(const bfly_gpu_tile_key *key)
{
    int32_t bins = key->size / 2 + 1;
    int32_t floats = key->filters ? bins + BFLY_GPU_MEL_STEP - 1 : 2 * (bins | 1);
    return floats * key->frames * (int32_t)sizeof(float);
}

int32_t bfly_tile_shared_bytes(const bfly_plan *plan, const bfly_gpu_tile_key *key)
{
    return key->area_bytes + key->twiddle_bytes + bfly_cuda_mel_bytes(plan, key->frames);
}

/* It declares its tiles' notes, a maximum for each warp and frame, and perhaps columns' sums. */
static int32_t static_bytes(const bfly_gpu_tile_key *key)
{
    int32_t for_frame = key->threads / BFLY_GPU_WARP + (key->detrends ? key->columns : 0);
    return 1024 + for_frame * key->frames * (int32_t)sizeof(float);
}

bool bfly_tile_fits(const bfly_plan *plan, const bfly_gpu_tile_key *key, int32_t limit)
{
    return bfly_tile_shared_bytes(plan, key) + static_bytes(key) <= limit;
}

static int32_t kept_rows(const bfly_gpu_tile_key *key)
{
    return (key->size / key->columns + 1) / 2;
}

static int32_t warps_for(int32_t threads)
{
    return (threads + BFLY_GPU_WARP - 1) / BFLY_GPU_WARP;
}

static int32_t strip_count(const bfly_gpu_tile_key *key)
{
    return key->columns * key->frames / key->turns;
}

/* The samples that a thread loads: see tile_load.cuh. */
static int32_t strip_length(const bfly_gpu_tile_key *key)
{
    int32_t rows = (key->window_end - 1) / key->columns + 1 - key->window_first / key->columns;
    bool overlaps = key->hop % key->columns == 0 && key->hop / key->columns < rows - 1;
    int32_t length = rows + (key->turns - 1) * (overlaps ? key->hop / key->columns : rows);
    return key->emphasis == BFLY_SPAN_NONE ? length : 2 * length;
}

static int32_t unrolled_floats(const bfly_gpu_tile_key *key)
{
    return key->size / key->columns * key->turns + 2 * key->columns;
}

/* False if a block cannot have that shape. */
static bool take_shape(bfly_gpu_tile_key *key, tile_shape shape)
{
    int32_t rows = key->size / shape.columns;
    key->columns = shape.columns;
    key->frames = shape.frames;
    key->turns = shape.turns;
    key->threads =
        warps_for(BFLY_MAX(kept_rows(key) * shape.frames, strip_count(key))) * BFLY_GPU_WARP;
    if (key->turns > 1 && unrolled_floats(key) > MAX_UNROLLED)
        key->turns /= 2; /* so the same threads take two passes */

    int32_t held = BFLY_MAX(2 * shape.columns, BFLY_MAX(strip_length(key), rows) + rows / 2);
    key->registers =
        BFLY_MIN((int32_t)bfly_round_up((size_t)held + SPARE_REGISTERS, 8), MAX_REGISTERS);

    int32_t exchanged = kept_rows(key) * shape.frames * BFLY_GPU_TILE_ROW_STRIDE(shape.columns);
    key->area_bytes =
        BFLY_MAX(exchanged * (int32_t)sizeof(bfly_complex), bfly_tile_output_bytes(key));
    int32_t twiddles = bfly_row_twiddle_count(shape.columns);
    key->twiddle_bytes = (twiddles + 1) / 2 * kept_rows(key) * (int32_t)sizeof(bfly_complex[2]);
    return key->threads <= MAX_THREADS &&
           warps_for(key->threads) <= BFLY_GPU_WARPS_WITH(key->registers);
}

/* Instructions for each point of a complex transform in registers. */
static double transform_cost(int32_t size)
{
    static const double of_pass[] = {[2] = 3, [3] = 6.7, [5] = 9.6};
    double cost = 0;
    for (; size > 1; size /= BFLY_GPU_RADIX(size))
        cost += of_pass[BFLY_GPU_RADIX(size)];
    return cost;
}

/* Of a frame, in no unit. It counts the instructions that warps issue, and adds for a block's idle
 * warps, for too few warps on a multiprocessor, and for small or large tiles. */
static double estimate_time(const bfly_plan *plan, const bfly_gpu_tile_key *key)
{
    const double load_cost = 2, point_cost = 4, tile_cost = 150, idle_share = 0.3;
    int32_t rows = key->size / key->columns, warps = key->threads / BFLY_GPU_WARP;
    int32_t loads = strip_length(key) * (key->columns % 16 ? 2 : 1) + rows / 2;
    double column = key->turns * rows * (transform_cost(rows) / 2 + 1) + load_cost * loads;
    double row = key->columns * (transform_cost(key->columns) + point_cost);
    double issued = column * warps_for(strip_count(key)) +
                    row * warps_for(kept_rows(key) * key->frames) + tile_cost * warps;
    int32_t passes = (strip_count(key) + key->threads - 1) / key->threads;
    double held = (column * passes + row + tile_cost) * warps;

    int32_t blocks =
        BFLY_MIN(BFLY_GPU_WARPS_WITH(key->registers) / warps,
                 USUAL_SHARED_BYTES / (bfly_tile_shared_bytes(plan, key) + 2 * static_bytes(key)));
    double busy = sqrt(fmin((double)BFLY_MAX(blocks, 1) * warps / FULL_WARPS, 1));
    double overlap = 1 + idle_share / BFLY_MAX(blocks, 1) + 0.5 / key->frames;
    overlap += 0.003 * key->frames; /* a warp's bands then lie in as many frames */
    return (issued + idle_share * (held - issued)) * overlap / busy / key->frames;
}

bool bfly_exact_key(const bfly_plan *plan, int32_t shared_limit, bfly_gpu_tile_key *key)
{
    if (plan->twiddles || !bfly_tile_key_of_plan(plan, key))
        return false;
    for (size_t i = 0; i < BFLY_COUNT(measured_shapes); i++)
        if (measured_shapes[i].size == key->size && take_shape(key, measured_shapes[i]) &&
            bfly_tile_fits(plan, key, shared_limit))
            return true;

    bfly_gpu_tile_key best = *key;
    double least = INFINITY;
    for (int32_t columns = 2; columns <= MAX_COLUMNS; columns++)
        for (int32_t frames = MIN_FRAMES; frames <= MAX_FRAMES && key->size % columns == 0;
             frames *= 2)
            for (int32_t turns = 1; turns <= frames; turns *= 2) {
                bool fits = take_shape(key, (tile_shape){key->size, columns, frames, turns}) &&
                            unrolled_floats(key) <= MAX_UNROLLED &&
                            bfly_tile_fits(plan, key, shared_limit);
                double time = fits ? estimate_time(plan, key) : INFINITY;
                if (time < least)
                    best = *key;
                least = fmin(least, time);
            }
    *key = best;
    return least < INFINITY;
}
