/* The exact transform of one frame of any size n, by Bluestein's algorithm.
 *
 * With the chirp w[j] = exp(-pi i j^2 / n), bin k is w[k] times the convolution of x w with conj w.
 * A convolution can be padded to a size that the wide transform takes. That transform is real, so
 * the two parts of x w go through it separately, and the way back is a Hartley transform: the
 * sequence with spectrum C is re F - im F, where F is the spectrum of re C - im C. */
#include "core/cpu/kernels/transforms.h"

INLINE bfly_complex product(bfly_complex a, bfly_complex b)
{
    return (bfly_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* Writes re C - im C at every bin, for C = a p + sign b q, all of them half spectra. */
static void multiply(const bfly_complex *a, const bfly_complex *p, float sign,
                     const bfly_complex *b, const bfly_complex *q, size_t size,
                     float *restrict hartley)
{
    float *restrict upper = hartley + size / 2;
    for (size_t bin = 1; bin < size / 2; bin++) {
        bfly_complex first = product(a[bin], p[bin]);
        bfly_complex second = product(b[bin], q[bin]);
        float re = first.re + sign * second.re;
        float im = first.im + sign * second.im;
        hartley[bin] = re - im;
        upper[size / 2 - bin] = re + im;
    }
    for (size_t bin = 0; bin < size; bin += size / 2)
        hartley[bin] = a[bin].re * p[bin].re + sign * (b[bin].re * q[bin].re);
}

void bfly_bluestein_row(const bfly_tile *tile, const float *frame, bfly_complex *spectrum)
{
    const bfly_bluestein_tables *tables = &tile->program->bluestein;
    size_t n_fft = (size_t)tile->plan->settings.n_fft;
    size_t size = (size_t)tables->size;
    float *rows = tile_area(tile, BFLY_AREA_CONVOLUTION);
    float *sequences[2] = {rows, rows + tables->row_stride};
    bfly_complex *real = (bfly_complex *)(rows + 2 * tables->row_stride);
    bfly_complex *imaginary = (bfly_complex *)(rows + 3 * tables->row_stride);

    memcpy(sequences[0], frame, n_fft * sizeof *frame);
    memset(sequences[0] + n_fft, 0, (size - n_fft) * sizeof *frame);
    bfly_wide_row(tile, tables->chirped_window[0], sequences[0], true, (float *)real);
    bfly_wide_row(tile, tables->chirped_window[1], sequences[0], true, (float *)imaginary);

    multiply(real, tables->response[0], -1, imaginary, tables->response[1], size, sequences[0]);
    multiply(real, tables->response[1], 1, imaginary, tables->response[0], size, sequences[1]);
    bfly_wide_row(tile, tables->no_window, sequences[0], true, (float *)real);
    bfly_wide_row(tile, tables->no_window, sequences[1], true, (float *)imaginary);

    for (size_t bin = 0; bin <= n_fft / 2; bin++) {
        bfly_complex value = {real[bin].re - real[bin].im, imaginary[bin].re - imaginary[bin].im};
        spectrum[bin] = product(value, tables->chirp[bin]);
    }
    /* These are real, but for rounding. */
    spectrum[0].im = 0;
    if (n_fft % 2 == 0)
        spectrum[n_fft / 2].im = 0;
}
