/* The real-input FFT, with one transform in each lane.
 *
 * It is Cooley and Tukey's decimation in time, in place. The leaves are real DFTs of up to 20
 * points. Each pass then merges `radix` spectra of m points: bin k of each is turned by a twiddle,
 * and a small complex DFT across that column gives bins k, k + m, k + 2m, ... of the result.
 *
 * The spectrum of real points is conjugate-symmetric, so column m - k would only give the mirrors
 * of what column k gives. Half of the columns are therefore never computed, and no pass is spent on
 * untangling a half-length complex transform. Nor are results moved to the lower half: a bin serves
 * as well as its mirror, and fft_tables.c keeps track of which one each slot holds. The last pass
 * corrects its results and takes their power while they are in registers, and stores them in order.
 *
 * No pass is spent on turning frames into lanes either. If the last pass has radix 4, the spectra
 * that it merges are those of samples 0, 1, 2 and 3 modulo 4, and a frame read as quads already has
 * one of these sequences in each lane. So a tile goes as four strips, each with one frame in each
 * quad, whose leaves read the samples where they lie. The last pass transposes the quads of the
 * four strips as it loads them, and from there on each lane is a frame.
 *
 * Passes run depth first, so that all but the last few find their inputs in the L1 cache.
 * The usual powers of two go through hybrid.c instead. */
#include "core/cpu/kernels/columns.h"
#include "core/cpu/kernels/transforms.h"

/* Leaves do not write the imaginary parts of DC and Nyquist, but the last pass reads them. */
static void clear_real_columns(const bfly_fft_pass *pass, complex_vector *work)
{
    for (int i = 0; i < pass->radix; i++, work += pass->stride) {
        work->im = vector_of(0);
        ((complex_vector *)vector_at(work, pass->columns[1]))->im = vector_of(0);
    }
}

/* A pass that is not the last. `slots` is its stride. */
INLINE void run_pass(int radix, size_t slots, const bfly_fft_pass *pass, complex_vector *work,
                     bfly_lookahead *ahead)
{
    size_t stride = slots * sizeof *work;
    run_dc_column(radix, work, stride);
    run_nyquist_column(radix, (complex_vector *)vector_at(work, pass->columns[1]), stride,
                       pass->twiddles + radix - 1);

    const bfly_complex *twiddles = pass->twiddles + (ptrdiff_t)2 * (radix - 1);
    const uint32_t *end = pass->columns + pass->column_count;
    bfly_lookahead lookahead = *ahead;
    for (const uint32_t *slot = pass->columns + 2; slot < end; slot++, twiddles += radix - 1) {
        prefetch_step(&lookahead);
        complex_vector *column = (complex_vector *)vector_at(work, *slot);
        complex_vector results[MAX_DFT_SIZE];
        twiddled_dft(radix, inputs_at(column, stride), twiddles, results);
        UNROLL
        for (int i = 0; i < radix; i++)
            *at(column, i, stride) = results[i];
    }
    *ahead = lookahead;
}

INLINE bool run_pass_if_shaped(int radix, size_t slots, const bfly_fft_pass *pass,
                               complex_vector *work, bfly_lookahead *ahead)
{
    if (pass->radix != radix || pass->stride != slots)
        return false;
    run_pass(radix, slots, pass, work, ahead);
    return true;
}

/* From the leaves to the spectrum that the first `count` passes give. */
static void run_passes(const bfly_fft_tables *fft, int32_t count, complex_vector *work,
                       bfly_lookahead *ahead)
{
    if (count == 0)
        return;
    const bfly_fft_pass *pass = &fft->passes[count - 1];
    for (size_t i = 0; count > 1 && i < (size_t)pass->radix; i++)
        run_passes(fft, count - 1, work + i * pass->stride, ahead);

    /* A constant stride saves working out each point's address. These are the passes of 400, and
     * the first ones of wide.c's powers of two. */
    if (run_pass_if_shaped(8, 9, pass, work, ahead) ||
        run_pass_if_shaped(5, 11, pass, work, ahead) ||
        run_pass_if_shaped(4, 9, pass, work, ahead) || run_pass_if_shaped(4, 73, pass, work, ahead))
        return;
    if (pass->radix == 8)
        run_pass(8, pass->stride, pass, work, ahead);
    else if (pass->radix == 5)
        run_pass(5, pass->stride, pass, work, ahead);
    else if (pass->radix == 4)
        run_pass(4, pass->stride, pass, work, ahead);
    else if (pass->radix == 3)
        run_pass(3, pass->stride, pass, work, ahead);
    else
        run_pass(2, pass->stride, pass, work, ahead);
}

INLINE void run_last_columns(int radix, bool strips, destination to, const bfly_tile *tile,
                             complex_vector *work, vector *bins, bfly_lookahead lookahead)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    const bfly_fft_pass *pass = &fft->passes[fft->pass_count - 1];
    size_t stride = pass->stride * sizeof *work;

    const bfly_complex *twiddles = pass->twiddles;
    const uint32_t *routes = fft->routes;
    const bfly_correction *corrections = fft->corrections;
    const uint32_t *end = pass->columns + pass->column_count;
    for (const uint32_t *slot = pass->columns; slot < end; slot++, twiddles += radix - 1) {
        prefetch_step(&lookahead);
        complex_vector *column = (complex_vector *)vector_at(work, *slot);
        complex_vector results[MAX_DFT_SIZE];
        complex_vector transposed[QUAD];
        if (strips)
            transpose_strips(column, stride, transposed);
        twiddled_dft(radix,
                     strips ? inputs_at(transposed, sizeof *work) : inputs_at(column, stride),
                     twiddles, results);
        UNROLL
        for (int i = 0; i < radix; i++)
            store_bin(to, results[i], corrections++, *routes++, bins);
    }
}

/* The last pass from strips to powers or magnitudes. Those leave enough registers to load the next
 * column before they are stored, which is faster. */
INLINE void merge_strips(bool magnitudes, const bfly_tile *tile, complex_vector *work, vector *bins,
                         bfly_lookahead lookahead)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    const bfly_fft_pass *pass = &fft->passes[fft->pass_count - 1];
    size_t stride = pass->stride * sizeof *work;

    float epsilon = (float)tile->plan->settings.magnitude_epsilon;
    const bfly_complex *twiddles = pass->twiddles;
    const uint32_t *routes = fft->routes;
    const uint32_t *end = pass->columns + pass->column_count;
    complex_vector column[QUAD];
    transpose_strips(work, stride, column);
    for (const uint32_t *next = pass->columns + 1; next <= end; next++, twiddles += QUAD - 1) {
        prefetch_step(&lookahead);
        complex_vector results[QUAD];
        vector levels[QUAD];
        twiddled_dft(QUAD, inputs_at(column, sizeof *column), twiddles, results);
        UNROLL
        for (int i = 0; i < QUAD; i++)
            levels[i] = magnitudes ? magnitude_of(results[i], epsilon) : complex_power(results[i]);
        transpose_strips((complex_vector *)vector_at(work, *next), stride, column);
        UNROLL
        for (int i = 0; i < QUAD; i++)
            *vector_at(bins, *routes++) = levels[i];
    }
}

INLINE void run_last_pass_to(destination to, const bfly_tile *tile, complex_vector *work,
                             vector *bins, bfly_lookahead ahead)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    int32_t radix = fft->passes[fft->pass_count - 1].radix;
    if (fft->strips && to == TO_POWERS)
        merge_strips(false, tile, work, bins, ahead);
    else if (fft->strips)
        run_last_columns(QUAD, true, to, tile, work, bins, ahead);
    else if (radix == 8)
        run_last_columns(8, false, to, tile, work, bins, ahead);
    else if (radix == 5)
        run_last_columns(5, false, to, tile, work, bins, ahead);
    else if (radix == 4)
        run_last_columns(4, false, to, tile, work, bins, ahead);
    else if (radix == 3)
        run_last_columns(3, false, to, tile, work, bins, ahead);
    else
        run_last_columns(2, false, to, tile, work, bins, ahead);
}

static void run_last_pass(const bfly_tile *tile, destination to, complex_vector *work, vector *bins,
                          bfly_lookahead ahead)
{
    if (tile->program->fft.pass_count == 1)
        clear_real_columns(tile->program->fft.passes, work);
    if (to == TO_POWERS)
        run_last_pass_to(TO_POWERS, tile, work, bins, ahead);
    else if (to == TO_MAGNITUDES)
        merge_strips(true, tile, work, bins, ahead);
    else if (to == TO_CORRECTED_POWERS)
        run_last_pass_to(TO_CORRECTED_POWERS, tile, work, bins, ahead);
    else
        run_last_pass_to(TO_COMPLEX_BINS, tile, work, bins, ahead);
}

/* From the leaves to the spectra that the last pass merges, for one sequence in each lane. */
static void run_lanes(const bfly_fft_tables *fft, complex_vector *work, bfly_lookahead *ahead)
{
    int32_t last = fft->pass_count - 1;
    for (size_t i = 0; i < (size_t)fft->passes[last].radix; i++)
        run_passes(fft, last, work + i * fft->passes[last].stride, ahead);
}

/* The same from a tile's samples, as strips. */
static void run_strips(const bfly_tile *tile, bfly_part part, complex_vector *work,
                       bfly_lookahead *ahead)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    int32_t last = fft->pass_count - 1;
    strip_source source;
    find_strips(tile, part, &source);
    for (int strip = 0; strip < QUAD; strip++, work += fft->passes[last].stride) {
        const char *rows[LANES];
        open_strip(tile, &source, strip, rows);
        bfly_leaves_of_strip(tile->program, rows, work, ahead);
        run_passes(fft, last, work, ahead);
    }
}

vector *bfly_exact_tile(bfly_tile *tile, bfly_part part)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    complex_vector *work = tile_area(tile, BFLY_AREA_WORK);
    vector *bins = tile_area(tile, BFLY_AREA_BINS);
    size_t leaf_steps = QUAD * fft->leaf_count * (size_t)steps_per_leaf(fft->leaf_size);
    bfly_lookahead ahead = bfly_look_ahead(tile, fft->strips ? leaf_steps + fft->column_count : 0);
    if (fft->strips) {
        run_strips(tile, part, work, &ahead);
    } else {
        bfly_load_tile(tile, part, NULL, bins);
        bfly_leaves_of_vectors(fft, bins, work);
        run_lanes(fft, work, &ahead);
    }
    run_last_pass(tile, last_destination(tile), work, bins, ahead);
    return bins;
}

void bfly_exact_lanes(const bfly_tile *tile, const float *window, const float *frame,
                      complex_vector *bins)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    complex_vector *work = tile_area(tile, BFLY_AREA_WORK);
    bfly_lookahead ahead = bfly_look_ahead(tile, tile->count == 1 ? fft->column_count : 0);
    bfly_leaves_of_frame(fft, window, frame, work);
    run_lanes(fft, work, &ahead);
    run_last_pass(tile, TO_COMPLEX_BINS, work, (vector *)bins, ahead);
}
