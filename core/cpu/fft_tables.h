/* The tables that drive the real-input FFT of kernels/exact.c, which explains the algorithm.
 * Once built, any thread may read them. */
#ifndef BFLY_CORE_CPU_FFT_TABLES_H
#define BFLY_CORE_CPU_FFT_TABLES_H

#include <stdbool.h>
#include <stdint.h>

#include "core/plan/plan.h"

enum {
    BFLY_MAX_FFT_PASSES = 12, /* 2 x 3^10 needs the most */
    BFLY_STRIP_COUNT = 4,     /* in a tile, and so the radix of the pass that merges them */
    /* Vectors between the halves of a halfcomplex work area. The first is for the last bin, and
     * the rest keep a column's inputs from sharing one set of the cache. */
    BFLY_HALFCOMPLEX_GAP = 10,
};

typedef enum bfly_fft_layout {
    BFLY_FFT_LANES,       /* one transform in each lane */
    BFLY_FFT_STRIPS,      /* strips if the size allows, and otherwise the same */
    BFLY_FFT_HALFCOMPLEX, /* strips as kernels/hybrid.c stores them */
} bfly_fft_layout;

/* Merges `radix` spectra into one, in place. A slot is one complex vector of the work area. */
typedef struct bfly_fft_pass {
    int32_t radix;
    uint32_t stride; /* slots from one spectrum to the next */
    int32_t column_count;
    /* Where one spectrum holds distinct bins, in floats; DC and Nyquist first. A zero follows them,
     * for a loop that reads ahead. In halfcomplex order, these are the real parts. */
    uint32_t *columns;
    bfly_complex *twiddles; /* radix - 1 per column */
} bfly_fft_pass;

typedef struct bfly_fft_tables {
    int32_t size;
    uint32_t lanes;
    int32_t leaf_size; /* of the real transforms that come before the passes */
    int32_t pass_count;
    bfly_fft_pass passes[BFLY_MAX_FFT_PASSES];
    uint32_t slot_count;
    size_t column_count; /* the complex ones that a transform computes, over all its passes */

    /* Leaf i is the DFT of points i, i + leaf_count, ... With `strips`, a point is a quad of
     * samples, the last pass has radix 4, and the leaves are those of one strip. A halfcomplex
     * layout has the same leaves, but reads several as one vector and works out their places. */
    bool strips, halfcomplex;
    size_t leaf_count;
    uint32_t *leaf_places; /* where each one's bins start in the work area, in floats */

    /* For each result of the last pass, in the order computed */
    uint32_t *routes; /* its bin, times the number of lanes; hybrid.c works this out itself */
    bfly_correction *corrections; /* these also conjugate a result that is its bin's mirror */
} bfly_fft_tables;

/* Whether `size` is even, at least 4, and has no prime factor above 5. */
bool bfly_fft_supports(int32_t size);

/* `corrections` is NULL, or one per bin. False if there is no memory. */
bool bfly_fft_tables_build(bfly_fft_tables *fft, int32_t size, int32_t lanes,
                           bfly_fft_layout layout, const bfly_correction *corrections,
                           bfly_arena *arena);

/* The turn in which the leaves read a sample, if each of their points has `width` samples. */
size_t bfly_fft_reading_order(const bfly_fft_tables *fft, size_t width, size_t sample);

#endif
