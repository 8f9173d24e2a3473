/* Small forward DFTs of real points in registers, one per lane. Sizes must be constants at the
 * call. */
#ifndef BFLY_CORE_CPU_KERNELS_REAL_DFT_H
#define BFLY_CORE_CPU_KERNELS_REAL_DFT_H

#include "core/cpu/kernels/dft.h"

typedef enum points_kind {
    PLAIN_POINTS, /* vectors, which need no window */
    FRAME_POINTS, /* neighbouring samples of one frame */
    STRIP_POINTS, /* a quad of samples from each of a strip's frames */
} points_kind;

/* The points of a DFT. Their kind must be a constant at the call. */
typedef struct points {
    points_kind kind;
    const char *const *rows; /* one, or as quads_gather() reads them */
    size_t offset, stride;   /* in bytes */
    const float *window;     /* each point's weights in turn */
} points;

INLINE vector point_at(points x, size_t index)
{
    size_t offset = x.offset + index * x.stride;
    return x.kind == STRIP_POINTS ? quads_gather(x.rows, offset) : vector_load(x.rows[0] + offset);
}

INLINE vector weight_at(points x, size_t index)
{
    return x.kind == STRIP_POINTS ? quads_of(x.window + index * QUAD)
                                  : vector_load(x.window + index * LANES);
}

/* The DFT of two of the points. A window costs it one operation more, rather than two. */
INLINE void real_dft2(points x, size_t first, size_t second, complex_vector *bins)
{
    vector a =
        x.kind != PLAIN_POINTS ? point_at(x, first) * weight_at(x, first) : point_at(x, first);
    vector b = point_at(x, second);
    if (x.kind != PLAIN_POINTS) {
        vector weight = weight_at(x, second);
        bins[0] = (complex_vector){.re = vector_fma(b, weight, a)};
        bins[1] = (complex_vector){.re = vector_fnma(b, weight, a)};
    } else {
        bins[0] = (complex_vector){.re = a + b};
        bins[1] = (complex_vector){.re = a - b};
    }
}

/* As merge(), for real points: each spectrum is its bins from DC to Nyquist. */
INLINE void merge_real(int size, const complex_vector *even, const complex_vector *odd,
                       complex_vector *bins)
{
    int half = size / 2;
    bins[0] = (complex_vector){.re = even[0].re + odd[0].re};
    bins[half] = (complex_vector){.re = even[0].re - odd[0].re};
    bins[half / 2] = (complex_vector){even[half / 2].re, -odd[half / 2].re};
    UNROLL
    for (int k = 1; k < half / 2; k++) {
        complex_vector turned;
        float scale = turn(odd[k], 16 * k / size, &turned);
        bins[k] = add_scaled(even[k], scale, turned);
        bins[half - k] = (complex_vector){vector_fnma(vector_of(scale), turned.re, even[k].re),
                                          vector_fma(vector_of(scale), turned.im, -even[k].im)};
    }
}

/* These take points first, first + step, ... modulo `size`. */

INLINE void real_dft4(points x, size_t size, size_t first, size_t step, complex_vector *bins)
{
    complex_vector even[2], odd[2];
    real_dft2(x, first, (first + 2 * step) % size, even);
    real_dft2(x, (first + step) % size, (first + 3 * step) % size, odd);
    merge_real(4, even, odd, bins);
}

INLINE void real_dft8(points x, size_t size, size_t first, size_t step, complex_vector *bins)
{
    complex_vector even[3], odd[3];
    real_dft4(x, size, first, 2 * step, even);
    real_dft4(x, size, first + step, 2 * step, odd);
    merge_real(8, even, odd, bins);
}

INLINE void real_dft16(points x, complex_vector *bins)
{
    complex_vector even[5], odd[5];
    real_dft8(x, 16, 0, 2, even);
    real_dft8(x, 16, 1, 2, odd);
    merge_real(16, even, odd, bins);
}

INLINE complex_vector conjugate(complex_vector value)
{
    return (complex_vector){value.re, -value.im};
}

/* Bins 0 to 2 of the real parts of five values. */
INLINE void real_dft5(const complex_vector *x, complex_vector bins[3])
{
    vector outer_sum = x[1].re + x[4].re;
    vector inner_sum = x[2].re + x[3].re;
    vector outer = x[1].re - x[4].re;
    vector inner = x[2].re - x[3].re;
    vector sum = outer_sum + inner_sum;
    vector gap = outer_sum - inner_sum;
    vector centre = vector_fnma(vector_of(0.25F), sum, x[0].re);
    bins[0] = (complex_vector){.re = x[0].re + sum};
    bins[1] = (complex_vector){vector_fma(vector_of(FIFTH_SPREAD), gap, centre),
                               vector_fma(vector_of(FIFTH_RATIO), inner, outer) * -SIN_FIFTH};
    bins[2] = (complex_vector){vector_fnma(vector_of(FIFTH_SPREAD), gap, centre),
                               vector_fnma(vector_of(FIFTH_RATIO), outer, inner) * SIN_FIFTH};
}

/* Good and Thomas's prime-factor algorithm, which needs no twiddles. With point 5 a + 4 b in row a
 * and column b of a 4 x 5 table, bin k is entry (k mod 4, k mod 5) of that table's DFT. */
INLINE void real_dft20(points x, complex_vector *bins)
{
    complex_vector table[3][5];
    UNROLL
    for (size_t b = 0; b < 5; b++) {
        complex_vector column[3];
        real_dft4(x, 20, 4 * b, 5, column);
        UNROLL
        for (int a = 0; a < 3; a++)
            table[a][b] = column[a];
    }
    complex_vector row[5];
    real_dft5(table[0], row);
    bins[0] = row[0];
    bins[4] = conjugate(row[1]);
    bins[8] = conjugate(row[2]);
    real_dft5(table[2], row);
    bins[10] = row[0];
    bins[6] = row[1];
    bins[2] = row[2];
    dft5(table[1], row);
    bins[5] = row[0];
    bins[1] = row[1];
    bins[3] = conjugate(row[2]);
    bins[7] = conjugate(row[3]);
    bins[9] = row[4];
}

/* Bins 0 to size / 2. They may overlap the points. */
INLINE void real_dft(int size, points x, complex_vector *bins)
{
    if (size == 2)
        real_dft2(x, 0, 1, bins);
    else if (size == 4)
        real_dft4(x, 4, 0, 1, bins);
    else if (size == 8)
        real_dft8(x, 8, 0, 1, bins);
    else if (size == 16)
        real_dft16(x, bins);
    else
        real_dft20(x, bins);
}

#endif
