/* The learned network, with one frame in each lane.
 *
 * Every twiddle is broadcast from a table, so learned ones cost no more than exact ones. What they
 * do cost is symmetry: all n complex values have to be carried through every stage. To spare loads
 * and stores, two or three stages run together on a group of values held in registers. schedule.c
 * lists the groups that an output depends on, with their twiddles in the order of use. */
#include "core/cpu/kernels/tile.h"
#include "core/plan/network.h"

enum {
    MAX_GROUP_SIZE = 8
};

/* (p, q) -> (p + w q, p - w q) */
INLINE void butterfly(complex_vector *p, complex_vector *q, bfly_complex twiddle, bool real)
{
    complex_vector w = complex_of(twiddle);
    if (real) {
        vector im = q->re * w.im;
        complex_vector top = {vector_fma(q->re, w.re, p->re), im};
        *q = (complex_vector){vector_fnma(q->re, w.re, p->re), -im};
        *p = top;
    } else {
        complex_vector turned = complex_multiply(*q, w);
        *q = complex_subtract(*p, turned);
        *p = complex_add(*p, turned);
    }
}

INLINE void run_group(int depth, bool real, uint32_t open, const bfly_complex *twiddles,
                      size_t stride, complex_vector *first)
{
    complex_vector values[MAX_GROUP_SIZE];
    int size = 1 << depth;
    UNROLL
    for (int i = 0; i < size; i++)
        values[i] = real ? (complex_vector){.re = first[i * stride].re} : first[i * stride];
    UNROLL
    for (int i = 0; i < depth * size / 2; i++) {
        int level = i / (size / 2);
        complex_vector *top = &values[bfly_butterfly_top(level, (size_t)(i % (size / 2)))];
        if (open >> i & 1)
            butterfly(top, top + (1 << level), twiddles[i], real && level == 0);
    }
    UNROLL
    for (int i = 0; i < size; i++)
        first[i * stride] = values[i];
}

INLINE void run_sweep(int depth, bool real, size_t stride, const bfly_group *groups,
                      int32_t group_count, const bfly_complex *twiddles, complex_vector *work)
{
    int butterflies = depth << (depth - 1);
    uint32_t all_open = (1U << butterflies) - 1;
    for (int32_t i = 0; i < group_count; i++, twiddles += butterflies) {
        /* The usual case gets a copy without branches. */
        if (groups[i].open == all_open)
            run_group(depth, real, all_open, twiddles, stride, work + groups[i].first);
        else
            run_group(depth, real, groups[i].open, twiddles, stride, work + groups[i].first);
    }
}

static void run_schedule(const bfly_schedule *schedule, bool complex_input, complex_vector *work)
{
    const bfly_group *groups = schedule->groups;
    const bfly_complex *twiddles = schedule->twiddles;
    for (int32_t i = 0; i < schedule->sweep_count; i++) {
        bfly_sweep sweep = schedule->sweeps[i];
        bool real = sweep.stage == 0 && !complex_input;
        if (sweep.depth == 3 && real)
            run_sweep(3, true, 1, groups, sweep.group_count, twiddles, work);
        else if (sweep.depth == 3)
            run_sweep(3, false, 1, groups, sweep.group_count, twiddles, work);
        else if (real)
            run_sweep(2, true, 1, groups, sweep.group_count, twiddles, work);
        else
            run_sweep(2, false, (size_t)1 << sweep.stage, groups, sweep.group_count, twiddles,
                      work);
        groups += sweep.group_count;
        twiddles += (ptrdiff_t)sweep.group_count * (sweep.depth << (sweep.depth - 1));
    }
}

vector *bfly_butterfly_tile(bfly_tile *tile)
{
    const bfly_cpu_program *program = tile->program;
    complex_vector *work = tile_area(tile, BFLY_AREA_WORK);
    vector *bins = (vector *)work;
    bfly_load_tile(tile, BFLY_REAL_PART, program->schedule.places, bins);
    if (tile->complex_input)
        bfly_load_tile(tile, BFLY_IMAGINARY_PART, program->schedule.places, bins + 1);
    run_schedule(&program->schedule, tile->complex_input, work);

    const bfly_correction *corrections = tile->plan->corrections;
    int32_t count = program->bin_count;
    if (program->complex_bins) {
        for (int32_t bin = 0; corrections && bin < count; bin++)
            work[bin] = complex_correct(work[bin], &corrections[bin]);
    } else {
        for (int32_t bin = 0; bin < count; bin++)
            bins[bin] = complex_power(corrections ? complex_correct(work[bin], &corrections[bin])
                                                  : work[bin]);
    }
    return bins;
}
