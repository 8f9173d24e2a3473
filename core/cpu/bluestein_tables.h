/* The tables of kernels/bluestein.c, which explains the algorithm.
 * Once built, any thread may read them. */
#ifndef BFLY_CORE_CPU_BLUESTEIN_TABLES_H
#define BFLY_CORE_CPU_BLUESTEIN_TABLES_H

#include "core/cpu/fft_tables.h"

enum {
    BFLY_BLUESTEIN_ROWS = 4 /* of scratch */
};

typedef struct bfly_bluestein_tables {
    int32_t size;      /* of the convolution */
    size_t row_stride; /* floats: room for `size` values, or for their half spectrum */

    /* Windows for the wide transform, in the order that its leaves read them */
    float *chirped_window[2]; /* the plan's, times each part of the chirp */
    float *no_window;

    bfly_complex *response[2]; /* half spectra of each part of the conjugate chirp, over `size` */
    bfly_complex *chirp;       /* one for each bin */
} bfly_bluestein_tables;

/* The size of convolution for a transform of `n_fft`: one that the wide transform takes. */
int32_t bfly_bluestein_size(int32_t n_fft, int32_t lanes);

/* `inner` is the wide transform's own FFT, at that size. False if there is no memory. */
bool bfly_bluestein_tables_build(bfly_bluestein_tables *tables, const bfly_plan *plan,
                                 const bfly_fft_tables *inner, bfly_arena *arena);

#endif
