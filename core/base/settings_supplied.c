#include "core/base/settings_supplied.h"

#include <string.h>

#include "core/base/limits.h"

bool bfly_bank_is_transposed(const bfly_settings *settings, const bfly_table_sizes *sizes)
{
    return sizes->bank_rows == bfly_settings_bin_count(settings) &&
           sizes->bank_rows > sizes->bank_columns;
}

static int32_t band_count(const bfly_settings *settings, const bfly_table_sizes *sizes)
{
    return bfly_bank_is_transposed(settings, sizes) ? sizes->bank_columns : sizes->bank_rows;
}

static bfly_status check_bank(const bfly_settings *settings, const bfly_table_sizes *sizes,
                              bfly_error *error)
{
    int32_t bins = bfly_settings_bin_count(settings);
    int32_t bands = band_count(settings, sizes);
    if (sizes->bank_columns != bins && !bfly_bank_is_transposed(settings, sizes))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the supplied bank has shape [%d,%d], but n-fft=%d needs [n-mels,%d]%s",
                         sizes->bank_rows, sizes->bank_columns, settings->n_fft, bins,
                         BFLY_MAX(sizes->bank_rows, sizes->bank_columns) == bins - 1
                             ? "; if it leaves out the last bin, as Kaldi's does, add zeros for it"
                             : "");
    if (bands > BFLY_MAX_MELS)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "the supplied bank has %d bands, over the limit of %d", bands,
                         BFLY_MAX_MELS);
    if (bands != settings->n_mels)
        return BFLY_FAIL(error, BFLY_INVALID, "the supplied bank has %d bands, but n-mels is %d",
                         bands, settings->n_mels);
    return BFLY_OK;
}

bfly_status bfly_settings_check_shapes(const bfly_settings *settings, const bfly_table_sizes *sizes,
                                       bfly_error *error)
{
    if (settings->window == BFLY_WINDOW_SUPPLIED && sizes->window && sizes->window != settings->win)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the supplied window has %d values, but win is %d; set %s to match",
                         sizes->window, settings->win,
                         sizes->window > settings->n_fft ? "win and n-fft" : "win");
    if (settings->bank == BFLY_BANK_SUPPLIED && sizes->bank_rows)
        BFLY_TRY(check_bank(settings, sizes, error));
    if (settings->equalize && sizes->equalizer && sizes->equalizer != settings->n_mels)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the model's equaliser is for %d bands, but n-mels is %d; train one for "
                         "these settings, or set equalize=off",
                         sizes->equalizer, settings->n_mels);
    return BFLY_OK;
}

static bfly_status refuse_missing(const char *setting, bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID,
                     "%s=supplied needs that table: give its file, or a model that has it",
                     setting);
}

bfly_status bfly_settings_check_supplied(const bfly_settings *settings,
                                         const bfly_table_sizes *sizes, bfly_error *error)
{
    if (settings->window == BFLY_WINDOW_SUPPLIED && !sizes->window)
        return refuse_missing("window", error);
    if (settings->bank == BFLY_BANK_SUPPLIED && !sizes->bank_rows)
        return refuse_missing("bank", error);
    if (settings->statistics == BFLY_STATISTICS_SUPPLIED && !sizes->statistics)
        return refuse_missing("statistics", error);
    return BFLY_OK;
}

static bfly_status take_bank(bfly_draft *draft, const bfly_table_sizes *sizes, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    void *const of_triangles[] = {&settings->fmin, &settings->fmax, &settings->mel_scale,
                                  &settings->mel_sides, &settings->mel_norm};
    for (size_t i = 0; i < BFLY_COUNT(of_triangles); i++)
        BFLY_TRY(bfly_draft_drop(draft, of_triangles[i], "with a supplied bank", error));
    if (!sizes->bank_rows)
        return BFLY_OK;
    if (!bfly_draft_gave(draft, &settings->n_mels))
        settings->n_mels = band_count(settings, sizes);
    return check_bank(settings, sizes, error);
}

static bool applies(const char *name, int32_t outputs)
{
    const bfly_setting *setting = bfly_setting_table;
    while (strcmp(setting->name, name) != 0)
        setting++;
    return setting->outputs & outputs;
}

bfly_status bfly_draft_take_tables(bfly_draft *draft, const bfly_table_sizes *sizes,
                                   bool is_recorded, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    const struct {
        const char *name;
        int32_t *field;
        int32_t supplied;
        int32_t size;
    } choices[] = {
        {"window", &settings->window, BFLY_WINDOW_SUPPLIED, sizes->window},
        {"bank", &settings->bank, BFLY_BANK_SUPPLIED, sizes->bank_rows},
        {"statistics", &settings->statistics, BFLY_STATISTICS_SUPPLIED, sizes->statistics},
    };
    for (size_t i = 0; i < BFLY_COUNT(choices); i++) {
        bool given = bfly_draft_gave(draft, choices[i].field);
        if (choices[i].size && !given && applies(choices[i].name, settings->outputs))
            *choices[i].field = choices[i].supplied;
        if (*choices[i].field == choices[i].supplied && !choices[i].size && (given || !is_recorded))
            return refuse_missing(choices[i].name, error);
    }
    bool chose = bfly_draft_gave(draft, &settings->equalize);
    if (chose && settings->equalize && !sizes->equalizer)
        return BFLY_FAIL(error, BFLY_INVALID, "equalize needs a model from bfly train equalize");
    if (!chose && sizes->equalizer && applies("equalize", settings->outputs))
        settings->equalize = true;
    return settings->bank == BFLY_BANK_SUPPLIED ? take_bank(draft, sizes, error) : BFLY_OK;
}

bfly_status bfly_settings_settle_tables(bfly_settings *settings, const bfly_table_sizes *sizes,
                                        bfly_error *error)
{
    if (settings->bank == BFLY_BANK_SUPPLIED)
        settings->fmax = 0; /* which has been derived as if for triangles */
    return bfly_settings_check_shapes(settings, sizes, error);
}
