/* Any learned network, with one frame in each lane. dense.c is faster for those that it takes.
 *
 * Every twiddle is broadcast from a table, so learned ones cost no more than exact ones. What they
 * do cost is symmetry: all n complex values have to be carried through every stage. To spare loads
 * and stores, two or three stages run together on a group of values held in registers. schedule.c
 * lists the groups that an output depends on, with their twiddles in the order of use. */
#include "core/cpu/kernels/transforms.h"
#include "core/plan/network.h"

enum {
    MAX_GROUP_SIZE = 8
};

/* The input, in bit-reversed order. `im` is NULL if it is real. */
typedef struct input {
    const vector *re, *im;
} input;

/* Levels alternate between the form with the fewest operations and one that leaves half of its
 * work to the adders, which many processors have beside their FMA units. */
INLINE void butterfly(int level, bool real, complex_vector *p, complex_vector *q, complex_vector w)
{
    if (real && level == 0) {
        vector im = q->re * w.im;
        complex_vector sum = {vector_fma(q->re, w.re, p->re), im};
        *q = (complex_vector){vector_fnma(q->re, w.re, p->re), -im};
        *p = sum;
    } else if (level % 2 == 0) {
        complex_butterfly(p, q, w);
    } else {
        complex_vector turned = complex_multiply(*q, w);
        *q = complex_subtract(*p, turned);
        *p = complex_add(*p, turned);
    }
}

INLINE int butterflies_at(int depth)
{
    return depth << (depth - 1);
}

INLINE void run_butterflies(int depth, bool real, uint32_t open, const bfly_complex *twiddles,
                            complex_vector *values)
{
    int width = 1 << (depth - 1);
    UNROLL
    for (int i = 0; i < butterflies_at(depth); i++) {
        int level = i / width;
        complex_vector *top = &values[bfly_butterfly_top(level, (size_t)(i % width))];
        if (open >> i & 1)
            butterfly(level, real, top, top + (1 << level), complex_of(twiddles[i]));
    }
}

INLINE void run_first_group(int depth, bool real, uint32_t open, const bfly_complex *twiddles,
                            input from, size_t first, complex_vector *work)
{
    complex_vector values[MAX_GROUP_SIZE];
    UNROLL
    for (int i = 0; i < 1 << depth; i++)
        values[i] = (complex_vector){from.re[first + i], real ? vector_of(0) : from.im[first + i]};
    run_butterflies(depth, real, open, twiddles, values);
    UNROLL
    for (int i = 0; i < 1 << depth; i++)
        work[first + i] = values[i];
}

/* Here and below, the usual group, with no closed gate, gets a copy of the code with no branch. */
INLINE void run_first_sweep(int depth, bool real, const bfly_sweep *sweep, input from,
                            complex_vector *work)
{
    uint32_t all_open = (1U << butterflies_at(depth)) - 1;
    const bfly_complex *twiddles = sweep->twiddles;
    const bfly_group_span *end = sweep->spans + sweep->span_count;
    for (const bfly_group_span *span = sweep->spans; span < end; span++) {
        if (span->open == all_open)
            run_first_group(depth, real, all_open, twiddles, from, span->first, work);
        else
            run_first_group(depth, real, span->open, twiddles, from, span->first, work);
        twiddles += butterflies_at(depth);
    }
}

/* Groups of four values, of which only the first `kept` are stored, and so computed. */
INLINE void run_span(uint32_t open, int kept, size_t count, const bfly_complex *twiddles,
                     size_t stride, complex_vector *first)
{
    for (complex_vector *end = first + count; first < end; first++) {
        complex_vector values[] = {first[0], first[stride], first[2 * stride], first[3 * stride]};
        run_butterflies(2, false, open, twiddles, values);
        twiddles += butterflies_at(2);
        UNROLL
        for (int i = 0; i < kept; i++)
            first[i * stride] = values[i];
    }
}

static void run_sweep(const bfly_sweep *sweep, complex_vector *work)
{
    uint32_t all_open = (1U << butterflies_at(2)) - 1;
    size_t stride = (size_t)1 << sweep->stage;
    const bfly_complex *twiddles = sweep->twiddles;
    const bfly_group_span *end = sweep->spans + sweep->span_count;
    for (const bfly_group_span *span = sweep->spans; span < end; span++) {
        if (span->open != all_open)
            run_span(span->open, 4, span->count, twiddles, stride, work + span->first);
        else if (span->lower_half)
            run_span(all_open, 2, span->count, twiddles, stride, work + span->first);
        else
            run_span(all_open, 4, span->count, twiddles, stride, work + span->first);
        twiddles += (ptrdiff_t)span->count * butterflies_at(2);
    }
}

static void run_schedule(const bfly_schedule *schedule, input from, complex_vector *work)
{
    const bfly_sweep *end = schedule->sweeps + schedule->sweep_count;
    for (const bfly_sweep *sweep = schedule->sweeps; sweep < end; sweep++) {
        if (sweep->stage > 0)
            run_sweep(sweep, work);
        else if (sweep->depth == 3 && from.im)
            run_first_sweep(3, false, sweep, from, work);
        else if (sweep->depth == 3)
            run_first_sweep(3, true, sweep, from, work);
        else if (from.im)
            run_first_sweep(2, false, sweep, from, work);
        else
            run_first_sweep(2, true, sweep, from, work);
    }
}

static void load_part(bfly_tile *tile, bfly_part part, vector *values)
{
    const bfly_schedule *schedule = &tile->program->schedule;
    bfly_load_tile(tile, part, schedule->places, values);
    if (!schedule->hides_samples)
        return;
    vector witness = tile->witness;
    for (const vector *x = values; x < values + tile->plan->settings.n_fft; x += 4)
        witness = vector_witness(witness, (x[0] + x[1]) + (x[2] + x[3]));
    tile->witness = witness;
}

vector *bfly_butterfly_tile(bfly_tile *tile)
{
    const bfly_cpu_program *program = tile->program;
    complex_vector *work = tile_area(tile, BFLY_AREA_WORK);
    vector *bins = (vector *)work;

    /* The real parts wait in the upper half of the work area, which saves cache. The first sweeps
     * go from the lowest position to the highest, so none is overwritten before it is read. */
    vector *re = bins + tile->plan->settings.n_fft;
    vector *im = tile->complex_input ? tile_area(tile, BFLY_AREA_BINS) : NULL;
    load_part(tile, BFLY_REAL_PART, re);
    if (im)
        load_part(tile, BFLY_IMAGINARY_PART, im);
    run_schedule(&program->schedule, (input){re, im}, work);

    const bfly_correction *corrections = tile->plan->corrections;
    int32_t count = program->bin_count;
    if (program->complex_bins) {
        for (int32_t bin = 0; corrections && bin < count; bin++)
            work[bin] = complex_correct(work[bin], &corrections[bin]);
    } else if (corrections) {
        for (int32_t bin = 0; bin < count; bin++)
            bins[bin] = complex_power(complex_correct(work[bin], &corrections[bin]));
    } else {
#pragma GCC unroll 4
        for (int32_t bin = 0; bin < count; bin++)
            bins[bin] = complex_power(work[bin]);
    }
    return bins;
}
