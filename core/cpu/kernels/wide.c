/* The exact transform of one long frame, spread across the lanes.
 *
 * Read as vectors, a frame of n samples is already LANES interleaved sequences of m = n / LANES:
 * lane l holds samples l, l + LANES, l + 2 LANES, ... exact.c transforms them all at once. One more
 * pass, of radix LANES, merges their spectra. It runs across the lanes, so each block of bins is
 * first transposed, and from then on a vector holds neighbouring bins.
 *
 * This touches LANES times less memory than a tile, and wastes nothing on a batch of one frame. */
#include "core/cpu/kernels/dft.h"
#include "core/cpu/kernels/transforms.h"

/* Lane k of spectra[l] becomes lane l of block[k]. */
INLINE void transpose_block(const complex_vector *block, complex_vector spectra[LANES])
{
    const char *rows[LANES];
    UNROLL
    for (int k = 0; k < LANES; k++)
        rows[k] = (const char *)&block[k];
    UNROLL
    for (size_t lane = 0; lane < LANES; lane += QUAD) {
        vector re[QUAD], im[QUAD];
        load_columns(rows, lane * sizeof(float), re);
        load_columns(rows, lane * sizeof(float) + sizeof(vector), im);
        UNROLL
        for (size_t i = 0; i < QUAD; i++)
            spectra[lane + i] = (complex_vector){re[i], im[i]};
    }
}

/* Results past Nyquist are stored as their mirrors: backwards, and conjugated. */
INLINE void store_bins(complex_vector value, bool mirrored, bool complex_bins, size_t first,
                       float *bins)
{
    if (!complex_bins) {
        vector power = complex_power(value);
        vector_store(bins + first, mirrored ? vector_reverse(power) : power);
    } else if (mirrored) {
        vector_store_pairs(bins + 2 * first, vector_reverse(value.re), vector_reverse(-value.im));
    } else {
        vector_store_pairs(bins + 2 * first, value.re, value.im);
    }
}

INLINE void merge_lanes(const bfly_cpu_program *program, const complex_vector *lane_bins,
                        bool complex_bins, float *bins)
{
    const bfly_fft_tables *inner = &program->fft;
    const complex_vector *twiddles = (const complex_vector *)program->lane_twiddles;
    size_t length = (size_t)inner->size;
    int32_t block_count = bfly_wide_block_count(inner, LANES);

    for (int32_t block = 0; block < block_count; block++) {
        size_t first = (size_t)bfly_wide_first_bin(inner, LANES, block);
        complex_vector spectra[MAX_DFT_SIZE], results[MAX_DFT_SIZE];
        transpose_block(lane_bins + first, spectra);
        UNROLL
        for (int lane = 1; lane < LANES; lane++)
            spectra[lane] = complex_multiply(spectra[lane], *twiddles++);
        dft(LANES, spectra, results);
        UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            size_t mirror = (i + 1) * length - first - (LANES - 1);
            store_bins(results[i], false, complex_bins, i * length + first, bins);
            store_bins(results[LANES - 1 - i], true, complex_bins, mirror, bins);
        }
    }
}

void bfly_wide_row(const bfly_tile *tile, const float *window, const float *frame,
                   bool complex_bins, float *bins)
{
    const bfly_cpu_program *program = tile->program;
    complex_vector *lane_bins = tile_area(tile, BFLY_AREA_FRAME);
    bfly_exact_lanes(tile, window, frame, lane_bins);
    if (complex_bins)
        merge_lanes(program, lane_bins, true, bins);
    else
        merge_lanes(program, lane_bins, false, bins);
}
