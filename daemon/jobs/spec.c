#include "daemon/jobs/spec.h"

#include <stdio.h>
#include <string.h>

#include "core/base/model_name.h"
#include "core/stages/supplied.h"
#include "core/train/audio/features.h"

bool spec_is_evaluation(const bfly_v1_DraftJob *spec)
{
    return strcmp(spec->kind, "eval") == 0;
}

bfly_status spec_options(const bfly_v1_DraftJob *spec, const bfly_checkpoint *start,
                         bfly_train_options *options, bfly_error *error)
{
    bfly_train_request request = {
        .kind = spec->kind,
        .options = spec->options,
        .start_n_fft = start ? start->n_fft : 0,
        .start_front_end = start ? start->front_end : NULL,
        .start_tables = start ? start->tables.sizes : (bfly_table_sizes){0},
    };
    BFLY_TRY(bfly_train_options_resolve(&request, options, error));
    if (options->kind == BFLY_TRAIN_CMVN) /* before any audio is uploaded */
        BFLY_TRY(bfly_feature_reader_check(&options->front_end, error));
    if (!bfly_train_kind_takes_audio(options->kind) || options->kind == BFLY_TRAIN_EQUALIZE)
        return BFLY_OK;
    return bfly_equalizer_carries_over(&options->front_end, start, error);
}

bfly_status spec_model_name(const bfly_v1_DraftJob *spec, const char *suffix,
                            char name[BFLY_MAX_MODEL_NAME + 1], bfly_error *error)
{
    char whole[2 * sizeof spec->name];
    snprintf(whole, sizeof whole, "%s%s", spec->name, suffix);
    BFLY_TRY(bfly_model_name_check(whole, error));
    bfly_text_copy(name, BFLY_MAX_MODEL_NAME + 1, whole);
    return BFLY_OK;
}
