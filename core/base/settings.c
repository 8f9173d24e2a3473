/* From what a request says to concrete, valid settings. */
#include "core/base/settings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/base/limits.h"
#include "core/base/outputs.h"
#include "core/base/settings_draft.h"
#include "core/base/settings_stages.h"
#include "core/base/settings_supplied.h"
#include "core/base/settings_text.h"

enum {
    PAD_HALF = -1,
    PAD_SAME = -2,
};

static bool is_empty(const char *text)
{
    return !text || !text[0];
}

static bool preset_fits(const bfly_preset *preset, int32_t outputs)
{
    /* A spectrum that comes with Welch's outputs is framed as they are. */
    if (bfly_outputs_have(outputs, BFLY_SUMS_POWERS))
        return bfly_outputs_have(preset->outputs, BFLY_SUMS_POWERS);
    return preset->outputs & outputs;
}

static bfly_status refuse_preset(const char *name, int32_t outputs, bfly_error *error)
{
    char names[256] = "";
    size_t length = 0;
    for (size_t i = 0; i < bfly_preset_count && length < sizeof names; i++)
        if (preset_fits(&bfly_preset_table[i], outputs))
            length += (size_t)snprintf(names + length, sizeof names - length, "%s%s",
                                       length ? ", " : "", bfly_preset_table[i].name);
    if (is_empty(name))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "mel needs a preset, or a model that records one; the presets are %s",
                         names);
    return BFLY_FAIL(error, BFLY_INVALID, "there is no preset \"%.64s\" for %s%s%s", name,
                     bfly_output_kind_of(outputs)->noun, length ? "; the presets are " : "", names);
}

static bool takes_model_front_end(const bfly_settings_request *request)
{
    return is_empty(request->preset) && !is_empty(request->model_front_end) &&
           bfly_outputs_have(request->outputs, BFLY_TAKES_FRONT_END) &&
           !bfly_outputs_have(request->outputs, BFLY_SUMS_POWERS);
}

const bfly_preset *bfly_settings_preset(const bfly_settings_request *request)
{
    if (takes_model_front_end(request))
        return NULL;
    for (size_t i = 0; i < bfly_preset_count; i++) {
        const bfly_preset *preset = &bfly_preset_table[i];
        if (preset_fits(preset, request->outputs) &&
            (is_empty(request->preset) ? !bfly_outputs_have(request->outputs, BFLY_USES_BANK)
                                       : strcasecmp(preset->name, request->preset) == 0))
            return preset;
    }
    return NULL;
}

/* The text that the overrides are laid over. */
static bfly_status find_base(const bfly_settings_request *request, const char **base,
                             bfly_error *error)
{
    const bfly_preset *preset = bfly_settings_preset(request);
    if (!preset && !is_empty(request->preset))
        return refuse_preset(request->preset, request->outputs, error);
    *base = preset                           ? preset->settings
            : takes_model_front_end(request) ? request->model_front_end
                                             : NULL;
    return BFLY_OK;
}

static bfly_status gather(const bfly_settings_request *request, bfly_draft *draft,
                          bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    *settings = bfly_settings_neutral(request->outputs);
    const char *base = NULL;
    bfly_setting_rows from_base = 0;
    BFLY_TRY(find_base(request, &base, error));
    BFLY_TRY(bfly_settings_parse(base, settings, &from_base, error));
    if (!bfly_outputs_have(request->outputs, BFLY_USES_BANK))
        settings->rate = 0;
    if (is_empty(request->preset) && !takes_model_front_end(request) &&
        (request->model_n_fft || request->row_length))
        settings->n_fft = request->model_n_fft ? request->model_n_fft : request->row_length;
    BFLY_TRY(bfly_settings_parse(request->overrides, settings, &draft->given, error));

    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (setting->outputs & request->outputs)
            continue;
        if (draft->given >> row & 1)
            return BFLY_FAIL(error, BFLY_INVALID, "%s is not a setting of %s", setting->name,
                             bfly_output_kind_of(request->outputs)->noun);
        bfly_setting_set(setting, settings, setting->neutral);
    }
    BFLY_TRY(bfly_draft_take_tables(draft, &request->model_tables, takes_model_front_end(request),
                                    error));
    if (bfly_outputs_have(request->outputs, BFLY_USES_BANK) && settings->n_mels == 0)
        return refuse_preset(NULL, BFLY_MEL, error);
    return BFLY_OK;
}

static bfly_status derive_hop(bfly_draft *draft, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (!bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS)) {
        if (settings->hop < 0)
            settings->hop = BFLY_MAX(settings->win / 4, 1);
        return BFLY_OK;
    }
    int32_t overlap = settings->overlap;
    if (overlap < 0)
        overlap = settings->hop < 0 ? settings->win / 2 : settings->win - settings->hop;
    if (settings->hop < 0)
        settings->hop = settings->win - overlap;
    settings->overlap = overlap;
    if (overlap < 0 || settings->hop < 1 || overlap + settings->hop != settings->win)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "overlap (%d) and hop (%d) must add up to the window's %d samples, with "
                         "a hop from 1 to that length",
                         overlap, settings->hop, settings->win);
    return BFLY_OK;
}

static bfly_status derive_frames(bfly_draft *draft, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (settings->n_fft < BFLY_MIN_N_FFT || settings->n_fft > BFLY_MAX_N_FFT)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "n-fft must be from %d to %d, but rows hold %d values", BFLY_MIN_N_FFT,
                         BFLY_MAX_N_FFT, settings->n_fft);
    if (settings->win < 0)
        settings->win = settings->n_fft;
    if (settings->win > settings->n_fft)
        return BFLY_FAIL(error, BFLY_INVALID, "win (%d) is longer than n-fft (%d); set both",
                         settings->win, settings->n_fft);
    BFLY_TRY(derive_hop(draft, error));

    if (settings->edges == BFLY_EDGES_NONE || settings->edges == BFLY_EDGES_MIRROR)
        BFLY_TRY(bfly_draft_zero(draft, &settings->pad, "unless edges is zeros or reflect", error));
    else if (settings->pad == PAD_HALF)
        settings->pad = settings->n_fft / 2;
    else if (settings->pad == PAD_SAME)
        settings->pad = BFLY_MAX(settings->n_fft - settings->hop, 0) / 2;

    if (settings->preemphasis_span == BFLY_SPAN_NONE &&
        bfly_draft_gave(draft, &settings->preemphasis_span))
        BFLY_TRY(
            bfly_draft_zero(draft, &settings->preemphasis, "with preemphasis-span none", error));
    if (settings->preemphasis == 0)
        BFLY_TRY(bfly_draft_zero(draft, &settings->preemphasis_span, "without preemphasis", error));
    else if (settings->preemphasis_span == BFLY_SPAN_NONE)
        settings->preemphasis_span = BFLY_SPAN_FRAME;

    if (settings->kind != BFLY_KIND_MAGNITUDE)
        BFLY_TRY(bfly_draft_zero(draft, &settings->magnitude_epsilon, "unless kind is magnitude",
                                 error));
    return BFLY_OK;
}

/* Ready-made frames are a clip whose frames neither overlap nor reach past its ends. */
static bfly_status adapt_to_rows(bfly_draft *draft, int32_t row_length, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    bool short_rows = settings->align == BFLY_ALIGN_LEFT && row_length == settings->win;
    if (row_length != settings->n_fft && !short_rows)
        return BFLY_FAIL(
            error, BFLY_INVALID, "ready-made frames hold %d samples, but these settings take %d",
            row_length, settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft);

    void *const clip_fields[] = {&settings->edges, &settings->pad, &settings->drop_last,
                                 &settings->pad_to, &settings->segment};
    for (size_t i = 0; i < BFLY_COUNT(clip_fields); i++)
        BFLY_TRY(bfly_draft_zero(draft, clip_fields[i], "on ready-made frames", error));
    settings->hop = row_length;
    if (bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS))
        settings->overlap = 0;
    if (settings->preemphasis_span == BFLY_SPAN_CLIP)
        settings->preemphasis_span = BFLY_SPAN_FRAME;
    return BFLY_OK;
}

static bfly_status derive_clip(const bfly_settings_request *request, bfly_settings *settings,
                               bfly_error *error)
{
    if (settings->rate == 0)
        settings->rate = request->input_rate;
    bool needs_rate = !request->row_length ||
                      bfly_outputs_have(settings->outputs, BFLY_USES_BANK) ||
                      settings->scaling == BFLY_SCALING_DENSITY;
    if (settings->rate == 0 && needs_rate)
        return BFLY_FAIL(error, BFLY_INVALID, "the audio's rate is missing");

    if (settings->pad_to && settings->segment > 0)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "give pad-to or segment, not both: segment pads the last stretch itself");
    int64_t length = bfly_settings_clip_length(settings);
    if (settings->segment > 0 && (length < 1 || length > BFLY_MAX_CLIP_SAMPLES))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a segment must hold from 1 to %d samples, not %g s at %d Hz",
                         BFLY_MAX_CLIP_SAMPLES, settings->segment, settings->rate);
    return BFLY_OK;
}

static bfly_status derive_bands(bfly_settings *settings, bfly_error *error)
{
    if (settings->kind == BFLY_KIND_COMPLEX)
        return BFLY_FAIL(error, BFLY_INVALID, "for mel, kind must be power or magnitude");
    double nyquist = settings->rate / 2.0;
    if (settings->fmax <= 0)
        settings->fmax += nyquist;
    if (settings->fmax > nyquist)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "fmax (%g Hz) is above half the rate of %d Hz; lower fmax, or raise "
                         "feature-rate",
                         settings->fmax, settings->rate);
    if (settings->fmin + 1e-3 > settings->fmax)
        return BFLY_FAIL(error, BFLY_INVALID, "fmin (%g Hz) must be below fmax (%g Hz)",
                         settings->fmin, settings->fmax);
    return BFLY_OK;
}

static bfly_status derive_peaks(bfly_draft *draft, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (settings->interpolate && !settings->local_maxima &&
        bfly_draft_gave(draft, &settings->local_maxima))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "interpolate needs local-maxima, since only those lie next to a peak");
    settings->local_maxima |= settings->interpolate;
    if (settings->band_high > 0 && settings->band_low >= settings->band_high)
        return BFLY_FAIL(error, BFLY_INVALID, "band-low (%g Hz) must be below band-high (%g Hz)",
                         settings->band_low, settings->band_high);
    if (settings->rate)
        return BFLY_OK;
    BFLY_TRY(bfly_draft_drop(draft, &settings->band_low, "without the audio's rate", error));
    return bfly_draft_drop(draft, &settings->band_high, "without the audio's rate", error);
}

static bfly_status derive(const bfly_settings_request *request, bfly_settings *settings,
                          bfly_error *error)
{
    bfly_draft draft = {settings, 0};
    BFLY_TRY(bfly_outputs_check(request->outputs, error));
    BFLY_TRY(gather(request, &draft, error));

    bool rows_only = bfly_outputs_have(request->outputs, BFLY_TAKES_ROWS);
    if (rows_only && !request->row_length)
        return BFLY_FAIL(error, BFLY_INVALID, "an FFT takes rows, and needs their frame_length");
    if (rows_only)
        settings->n_fft = request->row_length;
    BFLY_TRY(derive_frames(&draft, error));
    if (request->row_length)
        BFLY_TRY(adapt_to_rows(&draft, request->row_length, error));
    if (rows_only)
        return BFLY_OK;

    BFLY_TRY(derive_clip(request, settings, error));
    BFLY_TRY(derive_peaks(&draft, error));
    if (!bfly_outputs_have(request->outputs, BFLY_USES_BANK))
        return BFLY_OK;
    BFLY_TRY(derive_bands(settings, error));
    return bfly_draft_derive_stages(&draft, error);
}

bfly_status bfly_settings_resolve(const bfly_settings_request *request, bfly_settings *settings,
                                  bfly_error *error)
{
    BFLY_TRY(derive(request, settings, error));
    BFLY_TRY(bfly_settings_settle_tables(settings, &request->model_tables, error));
    if (!bfly_settings_fit_text(settings))
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "written out in full, these settings pass the limit of %d bytes of "
                         "text; give numbers with fewer digits",
                         BFLY_SETTINGS_TEXT_SIZE - 1);
    return BFLY_OK;
}

int64_t bfly_settings_clip_length(const bfly_settings *settings)
{
    return settings->segment > 0 ? llround(settings->segment * settings->rate) : settings->pad_to;
}

int64_t bfly_frame_count(const bfly_settings *settings, int64_t length)
{
    if (length == 0)
        return 0;
    int32_t frame_length = settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft;
    int64_t slack = length + 2 * (int64_t)settings->pad - frame_length;
    int64_t count = slack < 0 ? 0 : 1 + slack / settings->hop;
    if (settings->edges == BFLY_EDGES_MIRROR)
        count = (length + settings->hop / 2) / settings->hop;
    if (settings->drop_last && count > 0)
        count--;
    return settings->max_segments ? BFLY_MIN(count, settings->max_segments) : count;
}
