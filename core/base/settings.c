/* From what a request says to concrete, valid settings. */
#include "core/base/settings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "core/base/limits.h"
#include "core/base/outputs.h"
#include "core/base/settings_audio.h"
#include "core/base/settings_draft.h"
#include "core/base/settings_stages.h"
#include "core/base/settings_supplied.h"
#include "core/base/settings_text.h"
#include "core/base/suggest.h"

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
    return preset->outputs &
           (bfly_outputs_have(outputs, BFLY_GIVES_AUDIO) ? BFLY_SPECTRUM : outputs);
}

/* There are too many for a message to list. */
static bfly_status refuse_preset(const char *name, int32_t outputs, bfly_error *error)
{
    if (is_empty(name))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "mel needs a preset, such as whisper or kaldi, or a model that records "
                         "one; `bfly presets` lists them");
    bfly_suggestion best = {.typed = name, .prefix = ""};
    for (size_t i = 0; i < bfly_preset_count; i++)
        if (preset_fits(&bfly_preset_table[i], outputs))
            bfly_suggestion_consider(&best, bfly_preset_table[i].name);
    return BFLY_FAIL(error, BFLY_INVALID,
                     "there is no preset \"%.64s\" for %s%s `bfly presets` lists them", name,
                     bfly_output_kind_of(outputs)->noun, *best.text ? best.text : ";");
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

/* `*original` is what the settings are without the overrides. */
static bfly_status gather(const bfly_settings_request *request, bfly_draft *draft,
                          bfly_settings *original, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    *settings = bfly_settings_neutral(request->outputs);
    const char *base = NULL;
    bfly_setting_rows from_base = 0;
    BFLY_TRY(find_base(request, &base, error));
    BFLY_TRY(bfly_settings_parse(base, settings, &from_base, error));
    *original = *settings;
    /* A bank and a filter's mask belong to their frequencies. */
    if (!bfly_outputs_have(request->outputs, BFLY_USES_BANK) && request->outputs != BFLY_FILTER)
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
    return BFLY_OK;
}

/* Rounded down, as in Kaldi. */
static int64_t samples_in(int32_t length, int32_t rate)
{
    int32_t microseconds = bfly_length_duration(length);
    return microseconds < 0 ? length : (int64_t)microseconds * rate / 1000000;
}

static bfly_status resolve_length(const bfly_setting *setting, int32_t rate,
                                  bfly_settings *settings, bfly_error *error)
{
    int32_t length = (int32_t)bfly_setting_get(setting, settings);
    if (bfly_length_duration(length) < 0)
        return BFLY_OK;
    if (rate == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "%s is a duration, which needs the audio's rate",
                         setting->name);
    double samples = (double)samples_in(length, rate);
    bool vanishes = samples == 0 && bfly_length_duration(length) > 0;
    if (vanishes || samples < setting->minimum || samples > setting->maximum)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s=%.10gms is %.10g samples at %d Hz, but must be from %.10g to %.10g",
                         setting->name, bfly_length_duration(length) / 1e3, samples, rate,
                         fmax(setting->minimum, 1), setting->maximum);
    bfly_setting_set(setting, settings, samples);
    return BFLY_OK;
}

static int64_t power_of_two_from(int64_t least)
{
    int64_t power = 1;
    while (power < least)
        power *= 2;
    return power;
}

/* The transform that is to `win` as the original's is to its own window: as long, or the next power
 * of two, or a multiple of that. */
static int32_t size_for_window(const bfly_settings *original, int32_t win)
{
    int64_t own_size = samples_in(original->n_fft, original->rate);
    int64_t own_win = samples_in(original->win, original->rate);
    int64_t size = win;
    if (own_win > 0 && own_win != own_size)
        size = power_of_two_from(win) * BFLY_MAX(own_size / power_of_two_from(own_win), 1);
    return (int32_t)BFLY_MIN(BFLY_MAX(size, BFLY_MIN_N_FFT), BFLY_MAX_N_FFT);
}

static bfly_status resolve_durations(const bfly_settings_request *request, bfly_draft *draft,
                                     const bfly_settings *original, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    bool size_follows = bfly_length_duration(settings->win) >= 0 && !request->model_n_fft &&
                        !request->row_length && !bfly_draft_gave(draft, &settings->n_fft);
    int32_t rate = settings->rate ? settings->rate : request->input_rate;
    for (size_t row = 0; row < bfly_setting_count; row++)
        if (bfly_setting_table[row].is_length)
            BFLY_TRY(resolve_length(&bfly_setting_table[row], rate, settings, error));
    if (size_follows)
        settings->n_fft = size_for_window(original, settings->win);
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

static bfly_status derive_edges(bfly_draft *draft, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (settings->edges != BFLY_EDGES_ZEROS && settings->edges != BFLY_EDGES_REFLECT)
        BFLY_TRY(bfly_draft_zero(draft, &settings->pad, "unless edges is zeros or reflect", error));
    else if (settings->pad == PAD_HALF)
        settings->pad = settings->n_fft / 2;
    else if (settings->pad == PAD_SAME)
        settings->pad = BFLY_MAX(settings->n_fft - settings->hop, 0) / 2;
    if (settings->pad == 0)
        BFLY_TRY(bfly_draft_drop(draft, &settings->pad_side,
                                 "without a pad, which needs edges zeros or reflect", error));
    if (settings->edges == BFLY_EDGES_MIRROR || settings->edges == BFLY_EDGES_COMPLETE)
        BFLY_TRY(
            bfly_draft_drop(draft, &settings->lookahead, "with edges mirror or complete", error));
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
    BFLY_TRY(derive_edges(draft, error));

    if (settings->window != BFLY_WINDOW_KAISER && settings->window != BFLY_WINDOW_KAISER_SYMMETRIC)
        BFLY_TRY(bfly_draft_drop(draft, &settings->window_beta, "without a Kaiser window", error));
    if (settings->dither == 0)
        BFLY_TRY(bfly_draft_drop(draft, &settings->dither_seed, "without dither", error));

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
    void *const newer_fields[] = {
        &settings->min_samples, &settings->pad_multiple, &settings->pad_with,     &settings->speed,
        &settings->pad_side,    &settings->lookahead,    &settings->round_frames, &settings->blank};
    for (size_t i = 0; i < BFLY_COUNT(newer_fields); i++)
        BFLY_TRY(bfly_draft_drop(draft, newer_fields[i], "on ready-made frames", error));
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

static bfly_status derive_padding(bfly_draft *draft, bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (settings->pad_multiple == 1)
        settings->pad_multiple = 0;
    if (settings->round_frames == 1)
        settings->round_frames = 0;
    if (bfly_settings_clip_length(settings)) {
        const char *reason = "with pad-to or segment, which set the length";
        BFLY_TRY(bfly_draft_drop(draft, &settings->min_samples, reason, error));
        return bfly_draft_drop(draft, &settings->pad_multiple, reason, error);
    }
    if (settings->blank == BFLY_BLANK_PADDING && !settings->min_samples &&
        !settings->pad_multiple && !settings->round_frames)
        BFLY_TRY(bfly_draft_drop(
            draft, &settings->blank,
            "without pad-to, segment, min-samples, pad-multiple or round-frames", error));
    return bfly_draft_drop(draft, &settings->pad_with, "without pad-to or segment", error);
}

/* Padding is made blank before the stages, so no stage may carry those zeros into other frames. */
static bfly_status check_blank(const bfly_settings *settings, bfly_error *error)
{
    bool mixes_frames = settings->clamp == BFLY_SPAN_CLIP || settings->pcen > 0 ||
                        settings->normalize != BFLY_NORMALIZE_NONE || settings->deltas ||
                        settings->moving_mean;
    if (settings->blank == BFLY_BLANK_PADDING && mixes_frames)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "clamp clip, normalize, pcen, deltas and moving-mean would take blank "
                         "frames for audio; set blank=none");
    if (settings->blank == BFLY_BLANK_LAST && settings->round_frames)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "blank=last would add a frame to the multiple of round-frames; use "
                         "frames-multiple, or set blank=none");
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
    /* Rows are then a spectrum's, which say nothing of the framing and are only checked. */
    bool gives_audio = bfly_outputs_have(request->outputs, BFLY_GIVES_AUDIO);
    bfly_settings_request without_rows = *request;
    without_rows.row_length = 0;
    int32_t width = request->row_length;
    request = gives_audio ? &without_rows : request;
    bfly_settings original;
    BFLY_TRY(gather(request, &draft, &original, error));
    BFLY_TRY(resolve_durations(request, &draft, &original, error));
    BFLY_TRY(bfly_draft_take_tables(&draft, &request->model_tables, takes_model_front_end(request),
                                    error));
    if (bfly_outputs_have(request->outputs, BFLY_USES_BANK) && settings->n_mels == 0)
        return refuse_preset(NULL, BFLY_MEL, error);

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

    if (gives_audio)
        BFLY_TRY(bfly_draft_derive_audio(&draft, request->input_rate, width, error));
    BFLY_TRY(derive_clip(request, settings, error));
    BFLY_TRY(derive_padding(&draft, error));
    BFLY_TRY(derive_peaks(&draft, error));
    if (!bfly_outputs_have(request->outputs, BFLY_USES_BANK))
        return BFLY_OK;
    BFLY_TRY(derive_bands(settings, error));
    BFLY_TRY(check_blank(settings, error));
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
