/* Small forward DFTs of real points in registers, one per lane. Sizes must be constants at the
 * call. The bins at DC and Nyquist are real, and their imaginary parts are left unwritten. */
#ifndef BFLY_CORE_CPU_KERNELS_REAL_DFT_H
#define BFLY_CORE_CPU_KERNELS_REAL_DFT_H

#include <stdbool.h>

#include "core/base/status.h"
#include "core/cpu/kernels/dft.h"

typedef enum points_kind {
    PLAIN_POINTS,    /* vectors, which need no window */
    STRIP_POINTS,    /* a quad of samples from each of a strip's frames */
    WIDE_POINTS,     /* neighbouring samples of one long frame */
    FRAME_POINTS,    /* the same for a frame whose stride is a constant */
    SHORT_POINTS,    /* FRAME_POINTS whose padding is not read */
    FILTERED_POINTS, /* the same, detrended and pre-emphasised as they are read */
} points_kind;

/* The points of a DFT. Their kind must be a constant at the call. */
typedef struct points {
    points_kind kind;
    const char *const *rows; /* one, or as quads_gather() reads them */
    size_t offset, stride;   /* in bytes */
    const float *window;     /* each point's weights in turn */

    /* Where there is padding, the row has `count` samples, and point 0 starts at sample `first`,
     * which may be negative. These and the stride must be constants too. */
    int first, count;
    float mean, emphasis;
} points;

INLINE int first_sample(points x, size_t index)
{
    return x.first + (int)(index * x.stride / sizeof(float));
}

INLINE bool is_padding(points x, size_t index)
{
    int first = first_sample(x, index);
    return x.kind >= SHORT_POINTS && (first <= -LANES || first >= x.count);
}

/* From sample `first` on, with zeros for the padding. The address may lie before the samples, but
 * nothing outside them is read. */
INLINE vector load_padded(points x, int first)
{
    const float *source = (const float *)x.rows[0] + first;
    if (first >= 0 && first + LANES <= x.count)
        return vector_load(source);
    return vector_load_lanes(source, BFLY_MAX(-first, 0), BFLY_MIN(x.count - first, LANES));
}

/* With the bits that bfly_filter_frame() gives. The first sample is its own predecessor. */
INLINE vector load_filtered(points x, int first)
{
    vector now = load_padded(x, first) - x.mean;
    vector filtered = vector_fnma(vector_of(x.emphasis), load_padded(x, first - 1) - x.mean, now);
    if (first == 0)
        filtered[0] = now[0] - x.emphasis * now[0];
    return filtered;
}

INLINE vector point_at(points x, size_t index)
{
    if (x.kind == FILTERED_POINTS)
        return load_filtered(x, first_sample(x, index));
    if (x.kind == SHORT_POINTS)
        return load_padded(x, first_sample(x, index));
    size_t offset = x.offset + index * x.stride;
    return x.kind == STRIP_POINTS ? quads_gather(x.rows, offset) : vector_load(x.rows[0] + offset);
}

INLINE vector weight_at(points x, size_t index)
{
    return x.kind == STRIP_POINTS ? quads_of(x.window + index * QUAD)
                                  : vector_load(x.window + index * LANES);
}

/* The Nyquist bin of the odd points becomes an imaginary part, with its sign turned. The functions
 * below give it that sign at once if they are told that their points are the `odd` ones. */
INLINE vector difference(bool odd, vector a, vector b)
{
    return odd ? b - a : a - b;
}

/* The DFT of two points. A window costs it one operation more, rather than two. */
INLINE void real_dft2(points x, size_t first, size_t second, bool odd, complex_vector *bins)
{
    if (x.kind == PLAIN_POINTS) {
        vector a = point_at(x, first);
        vector b = point_at(x, second);
        bins[0].re = a + b;
        bins[1].re = difference(odd, a, b);
    } else if (is_padding(x, first)) {
        bins[0].re = point_at(x, second) * weight_at(x, second);
        bins[1].re = odd ? bins[0].re : -bins[0].re;
    } else if (is_padding(x, second)) {
        bins[0].re = point_at(x, first) * weight_at(x, first);
        bins[1].re = odd ? -bins[0].re : bins[0].re;
    } else {
        vector a = point_at(x, first) * weight_at(x, first);
        vector b = point_at(x, second);
        /* A copy is cheaper than a second unaligned load. WIDE_POINTS would be slower. */
        if (x.kind == FRAME_POINTS || x.kind == SHORT_POINTS)
            b = vector_in_register(b);
        vector weight = weight_at(x, second);
        bins[0].re = vector_fma(b, weight, a);
        bins[1].re = odd ? vector_fma(b, weight, -a) : vector_fnma(b, weight, a);
    }
}

/* Bins k and size / 2 - k, from bin k of the even and of the odd points. */
INLINE void merge_bin(int size, int k, complex_vector even, complex_vector odd,
                      complex_vector *bins)
{
    complex_vector turned;
    float scale = turn(odd, 16 * k / size, &turned);
    bins[k] = add_scaled(even, scale, turned);
    bins[size / 2 - k] = (complex_vector){vector_fnma(vector_of(scale), turned.re, even.re),
                                          vector_fma(vector_of(scale), turned.im, -even.im)};
}

/* Bins 0, size / 4 and size / 2, from the real bins of the even and of the odd points. */
INLINE void merge_real_bins(int size, bool odd, const complex_vector *of_even,
                            const complex_vector *of_odd, complex_vector *bins)
{
    bins[size / 4] = (complex_vector){of_even[size / 4].re, of_odd[size / 4].re};
    bins[0].re = of_even[0].re + of_odd[0].re;
    bins[size / 2].re = difference(odd, of_even[0].re, of_odd[0].re);
}

/* Of points first, first + step, ... modulo `size`. */
INLINE void real_dft4(points x, size_t size, size_t first, size_t step, bool odd,
                      complex_vector *bins)
{
    complex_vector halves[2][2];
    real_dft2(x, first, (first + 2 * step) % size, false, halves[0]);
    real_dft2(x, (first + step) % size, (first + 3 * step) % size, true, halves[1]);
    merge_real_bins(4, odd, halves[0], halves[1], bins);
}

INLINE void real_dft8(points x, complex_vector *bins)
{
    complex_vector even[3], odd[3];
    real_dft4(x, 8, 0, 2, false, even);
    real_dft4(x, 8, 1, 2, true, odd);
    merge_real_bins(8, false, even, odd, bins);
    merge_bin(8, 1, even[1], odd[1], bins);
}

/* The even bins are finished first, so that sixteen registers are almost enough. */
INLINE void real_dft16(points x, complex_vector *bins)
{
    complex_vector quarters[2][2][3], halves[2][5];
    UNROLL
    for (size_t i = 0; i < 2; i++) {
        real_dft4(x, 16, i, 4, false, quarters[i][0]);
        real_dft4(x, 16, i + 2, 4, true, quarters[i][1]);
        merge_real_bins(8, i == 1, quarters[i][0], quarters[i][1], halves[i]);
    }
    merge_real_bins(16, false, halves[0], halves[1], bins);
    merge_bin(16, 2, halves[0][2], halves[1][2], bins);
    UNROLL
    for (size_t i = 0; i < 2; i++)
        merge_bin(8, 1, quarters[i][0][1], quarters[i][1][1], halves[i]);
    merge_bin(16, 1, halves[0][1], halves[1][1], bins);
    merge_bin(16, 3, halves[0][3], halves[1][3], bins);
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
        complex_vector column[3] = {0};
        real_dft4(x, 20, 4 * b, 5, false, column);
        UNROLL
        for (int a = 0; a < 3; a++)
            table[a][b] = column[a];
    }
    complex_vector row[5];
    real_dft5(table[0], row);
    bins[0].re = row[0].re;
    bins[4] = conjugate(row[1]);
    bins[8] = conjugate(row[2]);
    real_dft5(table[2], row);
    bins[10].re = row[0].re;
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
        real_dft2(x, 0, 1, false, bins);
    else if (size == 4)
        real_dft4(x, 4, 0, 1, false, bins);
    else if (size == 8)
        real_dft8(x, bins);
    else if (size == 16)
        real_dft16(x, bins);
    else
        real_dft20(x, bins);
}

#endif
