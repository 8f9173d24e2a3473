#include "core/frontend/mel_bank.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/mel_scale.h"

/* Row r rises from edge r to edge r + 1, and falls to edge r + 2. */
static double edge_hz(const bfly_settings *settings, int32_t edge)
{
    /* The outer edges often lie on a bin, which rounding must not bring into the triangle. */
    if (edge == 0)
        return settings->fmin;
    if (edge == settings->n_mels + 1)
        return settings->fmax;
    double low = bfly_mel_from_hz(settings, settings->fmin);
    double high = bfly_mel_from_hz(settings, settings->fmax);
    return bfly_hz_from_mel(settings, low + (high - low) * edge / (settings->n_mels + 1));
}

static double bin_hz(const bfly_settings *settings, int32_t bin)
{
    return (double)bin * settings->rate / settings->n_fft;
}

/* A frequency on the axis along which the triangles' sides are straight. */
static double along_sides(const bfly_settings *settings, double hz)
{
    return settings->mel_sides == BFLY_SIDES_MEL ? bfly_mel_from_hz(settings, hz) : hz;
}

static void place_rows(const bfly_settings *settings, bfly_mel_bank *bank)
{
    int32_t bin_count = bfly_settings_bin_count(settings);
    int32_t first = 0;
    for (int32_t row = 0; row < bank->row_count; row++) {
        double lower = edge_hz(settings, row);
        double upper = edge_hz(settings, row + 2);
        while (first < bin_count && bin_hz(settings, first) <= lower)
            first++;
        int32_t end = first;
        while (end < bin_count && bin_hz(settings, end) < upper)
            end++;
        bank->rows[row] = (bfly_mel_row){end > first ? first : 0, end - first, bank->weight_count};
        bank->weight_count += end - first;
    }
}

static void weigh_row(const bfly_settings *settings, const double *bin_gains, int32_t row,
                      bfly_mel_bank *bank)
{
    double lower_hz = edge_hz(settings, row);
    double upper_hz = edge_hz(settings, row + 2);
    double height = settings->mel_norm == BFLY_NORM_AREA ? 2 / (upper_hz - lower_hz) : 1;
    double lower = along_sides(settings, lower_hz);
    double centre = along_sides(settings, edge_hz(settings, row + 1));
    double upper = along_sides(settings, upper_hz);

    const bfly_mel_row *run = &bank->rows[row];
    for (int32_t i = 0; i < run->bin_count; i++) {
        int32_t bin = run->first_bin + i;
        double at = along_sides(settings, bin_hz(settings, bin));
        double side = fmin((at - lower) / (centre - lower), (upper - at) / (upper - centre));
        double gain = bin_gains ? bin_gains[bin] : 1;
        bank->weights[run->first_weight + i] = (float)(fmax(side, 0) * height * gain);
    }
}

bfly_status bfly_mel_bank_build(const bfly_settings *settings, const double *bin_gains,
                                bfly_mel_bank *bank, bfly_error *error)
{
    *bank = (bfly_mel_bank){.row_count = settings->n_mels};
    bank->rows = calloc((size_t)bank->row_count, sizeof *bank->rows);
    if (!bank->rows)
        return BFLY_FAIL_MEMORY(error);
    place_rows(settings, bank);

    bank->weights = calloc((size_t)BFLY_MAX(bank->weight_count, 1), sizeof *bank->weights);
    if (!bank->weights)
        return BFLY_FAIL_MEMORY(error);
    for (int32_t row = 0; row < bank->row_count; row++)
        weigh_row(settings, bin_gains, row, bank);
    return BFLY_OK;
}

void bfly_mel_bank_clear(bfly_mel_bank *bank)
{
    free(bank->rows);
    free(bank->weights);
    *bank = (bfly_mel_bank){0};
}
