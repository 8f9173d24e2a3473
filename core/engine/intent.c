#include "core/engine/intent.h"

#include "core/base/outputs.h"

static bool moves_bands(const bfly_settings_request *request, const bfly_settings *used)
{
    if (!bfly_outputs_have(used->outputs, BFLY_USES_BANK) || used->bank == BFLY_BANK_SUPPLIED ||
        !request->overrides || !*request->overrides)
        return false;
    bfly_settings_request without = *request;
    without.overrides = NULL;
    without.input_rate = without.row_length = 0;
    bfly_settings plain;
    return bfly_settings_resolve(&without, &plain, NULL) != BFLY_OK || plain.rate != used->rate ||
           plain.n_fft != used->n_fft || plain.n_mels != used->n_mels ||
           plain.mel_scale != used->mel_scale || plain.fmin != used->fmin ||
           plain.fmax != used->fmax || plain.mel_sides != used->mel_sides;
}

static bool gives(bfly_setting_rows given, size_t offset)
{
    size_t row = 0;
    while (bfly_setting_table[row].offset != offset)
        row++;
    return given >> row & 1;
}

#define GIVES(given, field) gives(given, offsetof(bfly_settings, field))

bfly_intent bfly_intent_of(const bfly_settings_request *request, const bfly_settings *used)
{
    if (bfly_outputs_have(used->outputs, BFLY_TAKES_ROWS | BFLY_TAKES_SPECTRA))
        return (bfly_intent){0};
    /* Both texts have been parsed before, so neither fails. */
    const bfly_preset *preset = bfly_settings_preset(request);
    bfly_settings base = bfly_settings_neutral(used->outputs);
    bfly_settings overridden = base;
    bfly_setting_rows given = 0;
    bfly_settings_parse(preset ? preset->settings : request->model_front_end, &base,
                        &(bfly_setting_rows){0}, NULL);
    bfly_settings_parse(request->overrides, &overridden, &given, NULL);

    /* Where the base has no win, that follows n-fft. */
    bool sets_frames = request->row_length || GIVES(given, win) || GIVES(given, hop) ||
                       (base.win < 0 && GIVES(given, n_fft));
    bool changes_rate = GIVES(given, rate) && used->rate != base.rate;
    /* A caller who sets input-scale has thought of the scale, unless it makes matters worse. */
    bool sets_scale = GIVES(given, input_scale);
    return (bfly_intent){
        .base_scale = base.input_scale,
        .frame_rate = changes_rate && !sets_frames ? base.rate : 0,
        .moves_bands = moves_bands(request, used),
        .takes_first_channel = preset && preset->channels == BFLY_FIRST_CHANNEL,
        .level = {.loud = !sets_scale || used->input_scale > 1,
                  .quiet = !sets_scale || used->input_scale < 1,
                  .any_unit = base.n_mels == 0 && used->n_mels == 0},
    };
}
