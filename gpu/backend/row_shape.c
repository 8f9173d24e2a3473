#include "gpu/backend/row_shape.h"

#include "gpu/kernels/arguments.h"

enum {
    MAX_SIZE = 4096,
    USUAL_RADIX = 16, /* a larger one takes too many registers to be worth a pass less */
    HELD_POINTS = 32,
    USUAL_THREADS = 256,
};

static int32_t size_of(const bfly_gpu_row_shape *shape)
{
    return shape->radices[0] * shape->radices[1] * shape->radices[2];
}

/* Finds radices that are as nearly equal as can be, from the largest down. */
static bool split(int32_t size, int32_t pass_count, int32_t largest, int32_t *radices)
{
    if (pass_count == 0)
        return size == 1;
    for (*radices = 1; *radices <= largest; ++*radices)
        if (size % *radices == 0 && split(size / *radices, pass_count - 1, *radices, radices + 1))
            return true;
    return false;
}

bool bfly_cuda_choose_row_shape(const bfly_plan *plan, size_t most_bytes, bfly_gpu_row_shape *shape)
{
    int32_t size = plan->settings.n_fft;
    if (size > MAX_SIZE || !bfly_has_small_factors(size))
        return false;
    *shape = (bfly_gpu_row_shape){.radices = {1, 1, 1}, .rows = 1, .woven = 1, .held = HELD_POINTS};
    if (!split(size, 2, USUAL_RADIX, shape->radices) &&
        !split(size, 3, HELD_POINTS, shape->radices))
        return false;
    int32_t most_rows = (int32_t)(most_bytes / bfly_cuda_row_bytes(shape));
    if (plan->twiddles) {
        shape->learned = true;
        shape->woven = most_rows > 1 ? 2 : 1;
    }

    /* A thread has one job of the first pass, so all of a block's loads are in flight at once. */
    int32_t jobs = size / shape->radices[0];
    int32_t groups = BFLY_MIN(BFLY_MAX(USUAL_THREADS / jobs, 1), most_rows / shape->woven);
    shape->rows = groups * shape->woven;
    shape->threads = (int32_t)bfly_round_up((size_t)groups * (size_t)jobs, BFLY_GPU_WARP);
    return groups > 0;
}

size_t bfly_cuda_row_bytes(const bfly_gpu_row_shape *shape)
{
    return (size_t)shape->rows * (size_t)BFLY_GPU_ROW_STRIDE(*shape) * sizeof(bfly_complex);
}

static int32_t butterflies_of(int32_t radix)
{
    return __builtin_ctz((unsigned)radix) * radix / 2;
}

static size_t pass_twiddle_count(int32_t size, int32_t radix)
{
    return bfly_round_up((size_t)butterflies_of(radix), 2) * (size_t)(size / radix);
}

size_t bfly_cuda_row_twiddle_count(const bfly_gpu_row_shape *shape)
{
    if (!shape->learned)
        return (size_t)size_of(shape);
    size_t count = 0;
    for (int pass = 0; pass < BFLY_GPU_ROW_PASSES; pass++)
        count += pass_twiddle_count(size_of(shape), shape->radices[pass]);
    return count;
}

/* Adding 0 turns -0 into 0. */
bfly_complex bfly_cuda_gated_twiddle(const bfly_plan *plan, int32_t stage, int32_t butterfly)
{
    size_t index = (size_t)stage * (size_t)(plan->settings.n_fft / 2) + (size_t)butterfly;
    if (plan->gates[index] != BFLY_GATE_LIVE)
        return (bfly_complex){-0.0F, 0};
    return (bfly_complex){plan->twiddles[index].re + 0.0F, plan->twiddles[index].im};
}

/* A job has one bin of the transforms of `span` points, and the inputs that are equal modulo what
 * is left of the size after this pass. In the network's order those have their bits reversed. */
static void fill_learned_pass(const bfly_plan *plan, int32_t span, int32_t radix,
                              bfly_complex *table)
{
    int32_t jobs = plan->settings.n_fft / radix;
    int32_t first_stage = __builtin_ctz((unsigned)span);
    int32_t later_stages = __builtin_ctz((unsigned)(jobs / span));
    for (int32_t job = 0; job < jobs; job++) {
        int32_t group = (int32_t)bfly_bit_reverse((uint32_t)(job / span), later_stages);
        for (int32_t i = 0; i < butterflies_of(radix); i++) {
            int32_t butterfly = (group * radix / 2 + i % (radix / 2)) * span + job % span;
            table[(i / 2 * jobs + job) * 2 + i % 2] =
                bfly_cuda_gated_twiddle(plan, first_stage + i / (radix / 2), butterfly);
        }
    }
}

void bfly_cuda_fill_row_twiddles(const bfly_gpu_row_shape *shape, const bfly_plan *plan,
                                 bfly_complex *table)
{
    for (int32_t pass = 0, span = 1; pass < BFLY_GPU_ROW_PASSES; span *= shape->radices[pass++]) {
        int32_t radix = shape->radices[pass];
        if (shape->learned) {
            fill_learned_pass(plan, span, radix, table);
            table += pass_twiddle_count(size_of(shape), radix);
        } else {
            for (int64_t leg = 1; leg < radix; leg++)
                for (int32_t bin = 0; bin < span; bin++)
                    *table++ = bfly_unit_root(leg * bin, (int64_t)span * radix);
        }
    }
}
