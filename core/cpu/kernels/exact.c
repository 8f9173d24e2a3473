/* The real-input FFT, with one transform in each lane and so no shuffle anywhere.
 *
 * It is Cooley and Tukey's decimation in time, in place. The leaves are real DFTs of up to 16
 * points. Each pass then merges `radix` spectra of m points: bin k of each is turned by a twiddle,
 * and a small complex DFT across that column gives bins k, k + m, k + 2m, ... of the result.
 *
 * The spectrum of real points is conjugate-symmetric, so column m - k would only give the mirrors
 * of what column k gives. Half of the columns are therefore never computed, and no pass is spent on
 * untangling a half-length complex transform. Nor are results moved to the lower half: a bin serves
 * as well as its mirror, and fft_tables.c keeps track of which one each slot holds. The last pass
 * corrects its results and takes their power while they are in registers, and stores them in order.
 *
 * Passes run depth first, so that all but the last few find their inputs in the L1 cache. */
#include "core/cpu/kernels/dft.h"
#include "core/cpu/kernels/tile.h"

typedef enum destination {
    IN_PLACE,
    TO_POWERS,
    TO_CORRECTED_POWERS,
    TO_COMPLEX_BINS,
} destination;

/* The 2-point DFT of inputs `first` and `second` of a column, each times its twiddle. */
INLINE void twiddled_pair(const complex_vector *column, size_t stride, const bfly_complex *twiddles,
                          int first, int second, complex_vector bins[2])
{
    bins[0] = column[first * stride];
    if (first > 0)
        bins[0] = complex_multiply(bins[0], complex_of(twiddles[first - 1]));
    bins[1] = column[second * stride];
    complex_butterfly(&bins[0], &bins[1], complex_of(twiddles[second - 1]));
}

INLINE void twiddled_dft4(const complex_vector *column, size_t stride, const bfly_complex *twiddles,
                          int first, int step, complex_vector bins[4])
{
    complex_vector even[2], odd[2];
    twiddled_pair(column, stride, twiddles, first, first + 2 * step, even);
    twiddled_pair(column, stride, twiddles, first + step, first + 3 * step, odd);
    merge(4, even, odd, bins);
}

/* Input 0 has no twiddle. Radices 4 and 8 fold half of the others into their first additions. */
INLINE void twiddled_dft(int radix, const complex_vector *column, size_t stride,
                         const bfly_complex *twiddles, complex_vector *bins)
{
    complex_vector parts[MAX_DFT_SIZE];
    if (radix == 8) {
        twiddled_dft4(column, stride, twiddles, 0, 2, parts);
        twiddled_dft4(column, stride, twiddles, 1, 2, parts + 4);
        merge(8, parts, parts + 4, bins);
    } else if (radix == 4) {
        twiddled_dft4(column, stride, twiddles, 0, 1, bins);
    } else {
        parts[0] = column[0];
        UNROLL
        for (int i = 1; i < radix; i++)
            parts[i] = complex_multiply(column[i * stride], complex_of(twiddles[i - 1]));
        dft(radix, parts, bins);
    }
}

INLINE void run_columns(int radix, destination to, const bfly_fft_tables *fft,
                        const bfly_fft_pass *pass, complex_vector *work, vector *bins)
{
    const bfly_complex *twiddles = pass->twiddles;
    const uint32_t *routes = fft->routes;
    const bfly_correction *corrections = fft->corrections;
    const uint32_t *end = pass->columns + pass->column_count;
    size_t stride = pass->stride;

    for (const uint32_t *slot = pass->columns; slot < end; slot++) {
        complex_vector *column = work + *slot;
        complex_vector results[MAX_DFT_SIZE];
        twiddled_dft(radix, column, stride, twiddles, results);
        twiddles += radix - 1;
        UNROLL
        for (int i = 0; i < radix; i++) {
            if (to == IN_PLACE)
                column[i * stride] = results[i];
            else if (to == TO_POWERS)
                *vector_at(bins, *routes++) = complex_power(results[i]);
            else if (to == TO_CORRECTED_POWERS)
                *vector_at(bins, *routes++) =
                    complex_power(complex_correct(results[i], corrections++));
            else
                *(complex_vector *)vector_at(bins, 2 * (size_t)*routes++) =
                    complex_correct(results[i], corrections++);
        }
    }
}

INLINE void run_pass(destination to, const bfly_fft_tables *fft, int32_t level,
                     complex_vector *work, vector *bins)
{
    const bfly_fft_pass *pass = &fft->passes[level];
    if (pass->radix == 8)
        run_columns(8, to, fft, pass, work, bins);
    else if (pass->radix == 5)
        run_columns(5, to, fft, pass, work, bins);
    else if (pass->radix == 4)
        run_columns(4, to, fft, pass, work, bins);
    else if (pass->radix == 3)
        run_columns(3, to, fft, pass, work, bins);
    else
        run_columns(2, to, fft, pass, work, bins);
}

INLINE void run_leaves_of_size(int size, const bfly_fft_pass *pass, complex_vector *work)
{
    for (int32_t leaf = 0; leaf < pass->radix; leaf++, work += pass->stride)
        real_dft(size, (const vector *)work, 1, work);
}

/* The leaves under one first pass, whose samples are in their places. */
static void run_leaves(const bfly_fft_tables *fft, complex_vector *work)
{
    if (fft->leaf_size == 16)
        run_leaves_of_size(16, fft->passes, work);
    else if (fft->leaf_size == 8)
        run_leaves_of_size(8, fft->passes, work);
    else if (fft->leaf_size == 4)
        run_leaves_of_size(4, fft->passes, work);
    else
        run_leaves_of_size(2, fft->passes, work);
}

/* Computes the spectra that the pass at `level` merges. */
static void run_below(const bfly_fft_tables *fft, int32_t level, bool leaves_done,
                      complex_vector *work)
{
    if (level == 0) {
        if (!leaves_done)
            run_leaves(fft, work);
        return;
    }
    const bfly_fft_pass *pass = &fft->passes[level];
    for (int32_t i = 0; i < pass->radix; i++, work += pass->stride) {
        run_below(fft, level - 1, leaves_done, work);
        run_pass(IN_PLACE, fft, level - 1, work, NULL);
    }
}

static void run_passes(const bfly_fft_tables *fft, bool leaves_done, destination to,
                       complex_vector *work, vector *bins)
{
    int32_t last = fft->pass_count - 1;
    run_below(fft, last, leaves_done, work);
    if (to == TO_POWERS)
        run_pass(TO_POWERS, fft, last, work, bins);
    else if (to == TO_CORRECTED_POWERS)
        run_pass(TO_CORRECTED_POWERS, fft, last, work, bins);
    else
        run_pass(TO_COMPLEX_BINS, fft, last, work, bins);
}

vector *bfly_exact_tile(bfly_tile *tile, bfly_part part)
{
    const bfly_cpu_program *program = tile->program;
    complex_vector *work = tile_area(tile, BFLY_AREA_WORK);
    vector *bins = tile_area(tile, BFLY_AREA_BINS);
    destination to = program->complex_bins     ? TO_COMPLEX_BINS
                     : tile->plan->corrections ? TO_CORRECTED_POWERS
                                               : TO_POWERS;
    bfly_load_tile(tile, part, program->fft.places, (vector *)work);
    run_passes(&program->fft, false, to, work, bins);
    return bins;
}

void bfly_exact_lanes(const bfly_fft_tables *fft, const vector *samples, complex_vector *work,
                      complex_vector *bins)
{
    bool full_leaves = fft->leaf_size == MAX_DFT_SIZE;
    if (full_leaves) {
        size_t leaf_count = (size_t)fft->size / MAX_DFT_SIZE;
        for (size_t leaf = 0; leaf < leaf_count; leaf++)
            real_dft16(samples + leaf, leaf_count,
                       (complex_vector *)vector_at(work, fft->places[leaf]));
    } else {
        for (int32_t i = 0; i < fft->size; i++)
            *vector_at(work, fft->places[i]) = samples[i];
    }
    run_passes(fft, full_leaves, TO_COMPLEX_BINS, work, (vector *)bins);
}
