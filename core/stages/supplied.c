#include "core/stages/supplied.h"

#include "core/base/settings_supplied.h"
#include "core/base/sized.h"
#include "core/base/table_sources.h"
#include "core/stages/chain.h"

bfly_status bfly_tables_fit(const bfly_settings *settings, const bfly_table_sizes *sizes,
                            bfly_error *error)
{
    BFLY_TRY(bfly_settings_check_supplied(settings, sizes, error));
    BFLY_TRY(bfly_settings_check_shapes(settings, sizes, error));
    if (settings->statistics != BFLY_STATISTICS_SUPPLIED)
        return BFLY_OK;
    int32_t width = (int32_t)bfly_result_frame(settings).columns;
    if (sizes->statistics != width)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the supplied statistics are for %d columns, but these settings give %d",
                         sizes->statistics, width);
    return BFLY_OK;
}

/* A band that is empty at one spacing of the bins, and not at another, would be far off. */
static bool has_other_bins(const bfly_settings *settings, const bfly_settings *trained)
{
    return (int64_t)settings->rate * trained->n_fft != (int64_t)trained->rate * settings->n_fft;
}

/* Names a setting that makes the bands other than those of the model's equaliser, or gives NULL. */
static bfly_status find_difference(const bfly_settings *settings, const bfly_checkpoint *model,
                                   const char **name, bfly_error *error)
{
    *name = NULL;
    if (!model || !model->tables.sizes.equalizer || !model->front_end[0])
        return BFLY_OK;
    bfly_settings_request request = {BFLY_MEL, .model_front_end = model->front_end};
    bfly_settings trained;
    BFLY_TRY(bfly_settings_resolve(&request, &trained, error));
    *name = settings->bank != trained.bank                 ? "bank"
            : settings->n_mels != trained.n_mels           ? "n-mels"
            : settings->fmin != trained.fmin               ? "fmin"
            : settings->fmax != trained.fmax               ? "fmax"
            : settings->mel_scale != trained.mel_scale     ? "mel-scale"
            : settings->mel_sides != trained.mel_sides     ? "mel-sides"
            : settings->mel_norm != trained.mel_norm       ? "mel-norm"
            : settings->kind != trained.kind               ? "kind"
            : settings->preemphasis != trained.preemphasis ? "preemphasis"
            : has_other_bins(settings, &trained)           ? "ratio of n-fft to feature-rate"
                                                           : NULL;
    return BFLY_OK;
}

bfly_status bfly_equalizer_fits(const bfly_settings *settings, const bfly_checkpoint *model,
                                bfly_error *error)
{
    const char *differing = NULL;
    if (settings->equalize)
        BFLY_TRY(find_difference(settings, model, &differing, error));
    if (!differing)
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "the model's equaliser was trained with another %s, and would take that for a "
                     "bad microphone; train one for these settings, or set equalize=off",
                     differing);
}

bfly_status bfly_equalizer_carries_over(const bfly_settings *front_end,
                                        const bfly_checkpoint *model, bfly_error *error)
{
    const char *differing = NULL;
    BFLY_TRY(find_difference(front_end, model, &differing, error));
    if (!differing)
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "the new model would keep an equaliser that was trained with another %s; keep "
                     "its front end, or start from a model without one",
                     differing);
}

static bfly_status record_front_end(bfly_checkpoint *model, const bfly_table_sources *sources,
                                    bfly_error *error)
{
    bfly_settings_request request = {BFLY_MEL,          sources->preset,
                                     sources->settings, model->front_end,
                                     model->n_fft,      .model_tables = model->tables.sizes};
    bfly_settings settings;
    BFLY_TRY(bfly_settings_resolve(&request, &settings, error));
    BFLY_TRY(bfly_tables_fit(&settings, &model->tables.sizes, error));
    BFLY_TRY(bfly_equalizer_carries_over(&settings, model, error));
    bfly_settings_format(&settings, model->front_end);
    return BFLY_OK;
}

bfly_status bfly_checkpoint_add_tables(bfly_checkpoint *model, const bfly_table_sources *sources,
                                       bfly_error *error)
{
    if (!bfly_checkpoint_exists(model))
        model->gate_threshold = 0.5;
    BFLY_TRY(bfly_tables_read(&model->tables, sources, error));
    if ((sources->preset && *sources->preset) || (sources->settings && *sources->settings))
        return record_front_end(model, sources, error);
    return BFLY_OK;
}

bfly_status bfly_tables_pack(const bfly_table_sources *sources, void **bytes, size_t *size,
                             bfly_error *error)
{
    *bytes = NULL;
    bfly_table_sources own;
    BFLY_TRY(BFLY_SIZED_COPY(&own, sources, settings, error));
    bfly_checkpoint model = {0};
    if (own.checkpoint)
        BFLY_TRY(bfly_checkpoint_decode(own.checkpoint, own.checkpoint_size,
                                        BFLY_MAX_CHECKPOINT_HEADER, &model, error));
    bfly_status status = bfly_checkpoint_add_tables(&model, &own, error);
    if (status == BFLY_OK)
        status = bfly_checkpoint_encode(&model, BFLY_LAYOUT_PACKED, bytes, size, error);
    bfly_checkpoint_clear(&model);
    return status;
}
