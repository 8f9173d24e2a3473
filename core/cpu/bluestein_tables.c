#include "core/cpu/bluestein_tables.h"

#include <assert.h>
#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "core/frontend/framing.h"

enum {
    LEAF_SIZE = 16 /* of the quickest leaves */
};

int32_t bfly_bluestein_size(int32_t n_fft, int32_t lanes)
{
    /* Bins 0 to n / 2 are wanted, so the chirp reaches n - 1 back and n / 2 ahead. */
    int32_t least = BFLY_MAX((n_fft + n_fft / 2 + lanes - 1) / lanes, 2 * lanes);
    int32_t inner = (int32_t)bfly_round_up((size_t)least, LEAF_SIZE);
    while (!bfly_fft_supports(inner))
        inner += LEAF_SIZE;
    return inner * lanes;
}

/* exp(-2 pi i step / period) */
static double complex unit_root(int64_t step, int64_t period)
{
    double angle = -2 * M_PI * (double)(step % period) / (double)period;
    return cos(angle) + sin(angle) * I;
}

static double complex chirp_at(int64_t index, int64_t n_fft)
{
    return unit_root(index * index, 2 * n_fft);
}

/* A plain mixed-radix FFT of every `stride`-th input. It is in doubles, so that the response adds
 * no error of its own. `roots` has size x stride entries. */
static void transform(const double complex *in, size_t size, size_t stride,
                      const double complex *roots, double complex *out)
{
    if (size == 1) {
        *out = *in;
        return;
    }
    size_t radix = size % 2 == 0 ? 2 : size % 3 == 0 ? 3 : 5;
    size_t part = size / radix;
    for (size_t i = 0; i < radix; i++)
        transform(in + i * stride, part, stride * radix, roots, out + i * part);
    for (size_t bin = 0; bin < part; bin++) {
        double complex terms[5];
        for (size_t i = 0; i < radix; i++)
            terms[i] = out[i * part + bin] * roots[i * bin * stride];
        for (size_t k = 0; k < radix; k++) {
            double complex sum = terms[0];
            for (size_t i = 1; i < radix; i++)
                sum += terms[i] * roots[i * k % radix * part * stride];
            out[k * part + bin] = sum;
        }
    }
}

static bfly_complex rounded(double complex value)
{
    return (bfly_complex){(float)creal(value), (float)cimag(value)};
}

static bool fill_response(bfly_bluestein_tables *tables, int32_t n_fft)
{
    size_t size = (size_t)tables->size;
    assert(size > 0);
    double complex *filter = calloc(3 * size, sizeof *filter);
    if (!filter)
        return false;
    double complex *roots = filter + size;
    double complex *spectrum = roots + size;
    for (int64_t lag = 1 - n_fft; lag <= n_fft / 2; lag++)
        filter[lag < 0 ? lag + tables->size : lag] = conj(chirp_at(lag, n_fft)) / (double)size;
    for (size_t i = 0; i < size; i++)
        roots[i] = unit_root((int64_t)i, tables->size);
    transform(filter, size, 1, roots, spectrum);

    for (size_t bin = 0; bin <= size / 2; bin++) {
        double complex mirror = conj(spectrum[bin ? size - bin : 0]);
        tables->response[0][bin] = rounded((spectrum[bin] + mirror) / 2);
        tables->response[1][bin] = rounded((mirror - spectrum[bin]) / 2 * I);
    }
    free(filter);
    return true;
}

bool bfly_bluestein_tables_build(bfly_bluestein_tables *tables, const bfly_plan *plan,
                                 const bfly_fft_tables *inner, bfly_arena *arena)
{
    const bfly_settings *settings = &plan->settings;
    size_t size = (size_t)inner->size * inner->lanes;
    size_t bin_count = (size_t)bfly_settings_bin_count(settings);
    tables->size = (int32_t)size;
    tables->row_stride = bfly_round_up(size + 2, BFLY_CACHE_LINE / sizeof(float));
    for (int part = 0; part < 2; part++) {
        tables->chirped_window[part] = bfly_arena_array(arena, size, sizeof(float));
        tables->response[part] = bfly_arena_array(arena, size / 2 + 1, sizeof(bfly_complex));
        if (!tables->chirped_window[part] || !tables->response[part])
            return false;
    }
    tables->no_window = bfly_arena_array(arena, size, sizeof(float));
    tables->chirp = bfly_arena_array(arena, bin_count, sizeof(bfly_complex));
    if (!tables->no_window || !tables->chirp)
        return false;

    for (int32_t i = 0; i < settings->win; i++) {
        int32_t sample = bfly_window_offset(settings) + i;
        bfly_complex value = rounded(plan->window[i] * chirp_at(sample, settings->n_fft));
        size_t place = bfly_fft_reading_order(inner, inner->lanes, (size_t)sample);
        tables->chirped_window[0][place] = value.re;
        tables->chirped_window[1][place] = value.im;
    }
    for (size_t i = 0; i < size; i++)
        tables->no_window[i] = 1;
    for (size_t bin = 0; bin < bin_count; bin++)
        tables->chirp[bin] = rounded(chirp_at((int64_t)bin, settings->n_fft));
    return fill_response(tables, settings->n_fft);
}
