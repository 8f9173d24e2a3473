/* Taking settings apart, and putting them together. */
#include "client/cli/diagnose/diagnose.h"
#include "core/base/settings_stages.h"
#include "core/base/settings_text.h"
#include "core/stages/chain.h"

static const double least_energy = 1e-30;

const int32_t peers_resamplers[3] = {BFLY_RESAMPLER_HQ, BFLY_RESAMPLER_FFMPEG,
                                     BFLY_RESAMPLER_TORCHAUDIO};

bool has_kaiser_window(const bfly_settings *settings)
{
    return settings->window == BFLY_WINDOW_KAISER ||
           settings->window == BFLY_WINDOW_KAISER_SYMMETRIC;
}

static void settle_front_end(bfly_settings *settings)
{
    if (!has_kaiser_window(settings))
        settings->window_beta = bfly_settings_neutral(BFLY_MEL).window_beta;
    if (settings->edges != BFLY_EDGES_ZEROS && settings->edges != BFLY_EDGES_REFLECT)
        settings->pad = 0;
    if (settings->pad == 0)
        settings->pad_side = BFLY_PAD_BOTH;
    if (settings->pad_to == 0)
        settings->pad_with = BFLY_PAD_WITH_ZEROS;
    if (settings->preemphasis == 0)
        settings->preemphasis_span = BFLY_SPAN_NONE;
    if (settings->kind != BFLY_KIND_MAGNITUDE)
        settings->magnitude_epsilon = 0;
}

static void settle_stages(bfly_settings *settings)
{
    if (settings->clamp == BFLY_SPAN_NONE)
        settings->clamp_range = 0;
    if (settings->log == BFLY_LOG_NONE)
        settings->log_floor = settings->log_offset = 0;
    if (settings->energy == BFLY_ENERGY_NONE)
        settings->energy_floor = 0;
    if (settings->n_mfcc == 0)
        settings->lifter = 0;
    if (settings->lifter == 0)
        settings->lifter_from = 0;
    if (settings->deltas == 0) {
        settings->delta_window = bfly_settings_neutral(BFLY_MEL).delta_window;
        settings->delta_kind = BFLY_DELTA_REGRESSION;
    }
    if (settings->normalize < BFLY_NORMALIZE_DEVIATION)
        settings->normalize_epsilon = 0;
    if (!settings->frames_to && !settings->frames_multiple)
        settings->frame_fill = settings->shift_fill = 0;
}

bool settle_settings(bfly_settings *settings)
{
    settle_front_end(settings);
    settle_stages(settings);
    if (settings->win < 1 || settings->hop < 1)
        return false;
    char text[BFLY_SETTINGS_TEXT_SIZE];
    bfly_settings_format(settings, text);
    bfly_settings_request request = {.outputs = BFLY_MEL, .overrides = text};
    return bfly_settings_resolve(&request, settings, NULL) == BFLY_OK;
}

int32_t own_width(const bfly_settings *settings)
{
    return settings->n_mfcc ? settings->n_mfcc
                            : settings->n_mels + (settings->energy != BFLY_ENERGY_NONE);
}

int32_t row_width(const bfly_settings *settings)
{
    return own_width(settings) * (1 + settings->deltas) * settings->stack;
}

int64_t length_at(const evidence *given, int32_t rate)
{
    return (given->sample_count * rate + given->audio.rate - 1) / given->audio.rate;
}

int64_t own_frames(const evidence *given, const bfly_settings *settings)
{
    return bfly_frame_count(settings,
                            settings->pad_to ? settings->pad_to : length_at(given, settings->rate));
}

int64_t row_count(const evidence *given, const bfly_settings *settings)
{
    return bfly_chain_frames(settings, own_frames(given, settings));
}

void strip_lengths(bfly_settings *settings)
{
    settings->pad_to = settings->min_samples = settings->pad_multiple = 0;
    settings->lookahead = settings->round_frames = 0;
    settings->pad_with = BFLY_PAD_WITH_ZEROS;
}

void strip_later_stages(bfly_settings *settings)
{
    settings->blank = BFLY_BLANK_NONE;
    settings->normalize = BFLY_NORMALIZE_NONE;
    settings->moving_mean = 0;
    settings->deltas = settings->frames_to = settings->frames_multiple = settings->stack_hop = 0;
    settings->stack = 1;
    settings->stack_edges = BFLY_STACK_WHOLE;
    settle_stages(settings);
}

void strip_compression(bfly_settings *settings)
{
    settings->input_scale = settings->divisor = 1;
    settings->log = BFLY_LOG_LN;
    settings->log_floor = least_energy;
    settings->log_offset = settings->shift = 0;
    settings->clamp = BFLY_SPAN_NONE;
    bfly_settings_drop_stages(settings);
    strip_later_stages(settings);
}

void add_stages(const feature_view *view, bfly_settings *settings)
{
    bool scales = settings->normalize && settings->normalize != BFLY_NORMALIZE_MEAN;
    if (!scales || view->normalize != BFLY_NORMALIZE_PER_MEL)
        settings->normalize = view->normalize;
    settings->moving_mean = view->moving_mean;
    settings->deltas = view->deltas;
    settings->delta_window = view->delta_window;
    settings->stack = view->stack;
    settings->stack_hop = view->stack_hop;
    settings->stack_edges = view->stack_edges;
    settle_stages(settings);
}

bfly_settings with_front_end(const bfly_settings *preset, const candidate *front)
{
    const bfly_settings *from = &front->settings;
    bfly_settings to = *preset;
    to.rate = from->rate;
    to.resampler = from->resampler;
    to.n_fft = from->n_fft;
    to.win = from->win;
    to.hop = from->hop;
    to.align = from->align;
    to.edges = from->edges;
    to.pad = from->pad;
    to.pad_side = from->pad_side;
    to.detrend = from->detrend;
    to.preemphasis = from->preemphasis;
    to.preemphasis_span = from->preemphasis_span;
    to.window = from->window;
    to.window_beta = from->window_beta;
    to.kind = from->kind;
    to.magnitude_epsilon = from->magnitude_epsilon;
    to.n_mels = from->n_mels;
    to.fmin = from->fmin;
    to.fmax = from->fmax;
    to.mel_scale = from->mel_scale;
    to.mel_sides = from->mel_sides;
    to.energy = from->energy;
    to.n_mfcc = from->n_mfcc;
    add_stages(front->view, &to);
    return to;
}
