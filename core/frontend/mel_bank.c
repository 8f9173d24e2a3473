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

/* The axis along which the triangles' sides are straight is in Hz, mels or bins. */
static double edge_on_axis(const bfly_settings *settings, int32_t edge)
{
    double hz = edge_hz(settings, edge);
    if (settings->mel_sides == BFLY_SIDES_BINS) /* the 1 is python_speech_features' own */
        return floor((settings->n_fft + 1) * hz / settings->rate);
    return settings->mel_sides == BFLY_SIDES_MEL ? bfly_mel_from_hz(settings, hz) : hz;
}

static double bin_on_axis(const bfly_settings *settings, int32_t bin)
{
    if (settings->mel_sides == BFLY_SIDES_BINS)
        return bin;
    double hz = bin_hz(settings, bin);
    return settings->mel_sides == BFLY_SIDES_MEL ? bfly_mel_from_hz(settings, hz) : hz;
}

static double upper_hz(const bfly_settings *settings, int32_t row)
{
    return settings->mel_sides == BFLY_SIDES_SYMMETRIC
               ? 2 * edge_hz(settings, row + 1) - edge_hz(settings, row)
               : edge_hz(settings, row + 2);
}

static bfly_mel_row place_between_frequencies(const bfly_settings *settings, int32_t row)
{
    int32_t bin_count = bfly_settings_bin_count(settings);
    double lower = edge_hz(settings, row);
    double upper = upper_hz(settings, row);
    int32_t first = (int32_t)(lower * settings->n_fft / settings->rate);
    while (first < bin_count && bin_hz(settings, first) <= lower)
        first++;
    int32_t end = first;
    while (end < bin_count && bin_hz(settings, end) < upper)
        end++;
    return (bfly_mel_row){first, end - first, 0};
}

/* A triangle whose rising side has no width starts at its peak. */
static bfly_mel_row place_between_bins(const bfly_settings *settings, int32_t row)
{
    int32_t first = (int32_t)fmin(edge_on_axis(settings, row) + 1, edge_on_axis(settings, row + 1));
    return (bfly_mel_row){first, (int32_t)edge_on_axis(settings, row + 2) - first, 0};
}

static void place_rows(const bfly_settings *settings, bfly_mel_bank *bank)
{
    for (int32_t row = 0; row < bank->row_count; row++) {
        bfly_mel_row run = settings->mel_sides == BFLY_SIDES_BINS
                               ? place_between_bins(settings, row)
                               : place_between_frequencies(settings, row);
        bank->rows[row] =
            (bfly_mel_row){run.bin_count ? run.first_bin : 0, run.bin_count, bank->weight_count};
        bank->weight_count += run.bin_count;
    }
}

static void weigh_row(const bfly_settings *settings, const double *bin_gains, int32_t row,
                      bfly_mel_bank *bank)
{
    double width_hz = upper_hz(settings, row) - edge_hz(settings, row);
    double height = settings->mel_norm == BFLY_NORM_AREA ? 2 / width_hz : 1;
    double lower = edge_on_axis(settings, row);
    double centre = edge_on_axis(settings, row + 1);
    double upper = settings->mel_sides == BFLY_SIDES_SYMMETRIC ? upper_hz(settings, row)
                                                               : edge_on_axis(settings, row + 2);

    const bfly_mel_row *run = &bank->rows[row];
    for (int32_t i = 0; i < run->bin_count; i++) {
        int32_t bin = run->first_bin + i;
        double at = bin_on_axis(settings, bin);
        double side =
            at < centre ? (at - lower) / (centre - lower) : (upper - at) / (upper - centre);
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
