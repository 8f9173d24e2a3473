/* Lanes are neighbouring outputs, and each step multiplies one input by their taps. So no sum
 * crosses lanes, and every width adds in the same order. */
#include "core/cpu/kernels/resample.h"

#include <stdbool.h>

#include "core/plan/arena.h"

enum {
    PARTS = BFLY_ROW_OUTPUTS / LANES,
    /* Eight sums hide the latency of two FMA units. With taps of their own, loads are the limit. */
    SHARED_ROWS = 8 / PARTS,
    SEPARATE_ROWS = 4 / PARTS,
};

/* The compiler would rather keep one index for all rows, but x86 then splits each FMA from its
 * load. */
INLINE const float *advanced(const float *values, int count)
{
    values += count;
    __asm__("" : "+r"(values));
    return values;
}

INLINE void sum_rows(const bfly_resampling_tile *tile, int first, int count, bool shares_taps)
{
    vector sums[SHARED_ROWS][PARTS] = {0};
    const float *taps[SHARED_ROWS], *in[SHARED_ROWS], *ahead = (const float *)tile->ahead;
    UNROLL
    for (int row = 0; row < count; row++) {
        taps[row] = tile->taps[first + row];
        in[row] = tile->in[first + row];
    }
    for (int32_t left = tile->span; left > 0; left -= BFLY_SPAN_STEP) {
        __builtin_prefetch(ahead, 0, 2);
        ahead = advanced(ahead, BFLY_CACHE_LINE / sizeof *ahead);
        UNROLL
        for (ptrdiff_t step = 0; step < BFLY_SPAN_STEP; step++) {
            UNROLL
            for (int row = 0; row < count; row++) {
                const float *weights = taps[shares_taps ? 0 : row] + step * BFLY_ROW_OUTPUTS;
                UNROLL
                for (ptrdiff_t part = 0; part < PARTS; part++)
                    sums[row][part] = vector_fma(vector_load(weights + part * LANES),
                                                 vector_of(in[row][step]), sums[row][part]);
            }
        }
        UNROLL
        for (int row = 0; row < count; row++) {
            in[row] = advanced(in[row], BFLY_SPAN_STEP);
            if (row == 0 || !shares_taps)
                taps[row] = advanced(taps[row], BFLY_SPAN_STEP * BFLY_ROW_OUTPUTS);
        }
    }
    UNROLL
    for (int row = 0; row < count; row++) {
        UNROLL
        for (ptrdiff_t part = 0; part < PARTS; part++)
            vector_store(tile->out[first + row] + part * LANES, sums[row][part]);
    }
}

void bfly_resample(const bfly_resampling_tile *tile)
{
    for (int first = 0; first < tile->row_count;) {
        int last = first + SHARED_ROWS - 1;
        if (last < tile->row_count && tile->taps[first] == tile->taps[last]) {
            sum_rows(tile, first, SHARED_ROWS, true);
            first += SHARED_ROWS;
        } else {
            sum_rows(tile, first, SEPARATE_ROWS, false);
            first += SEPARATE_ROWS;
        }
    }
}
