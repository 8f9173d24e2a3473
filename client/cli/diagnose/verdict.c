/* Whole settings against the whole clip. */
#include <math.h>

#include "client/cli/diagnose/diagnose.h"
#include "core/base/settings_text.h"

/* These are natural logarithms of energy: 1e-4 is 0.0004 dB. */
static const double most_misfit = 1e-4, most_excess = 0.02; /* of a match: mean, and any one */

static const double padding_demerit = 1.5;

static void measure(const comparison *pair, const float *got, finding *result)
{
    const feature_view *view = pair->front->view;
    double errors = 0;
    double excesses = 0;
    double worst = 0;
    result->largest_error = 0;
    result->highest = -INFINITY;
    for (int64_t first = 0; first < pair->frames * view->mels; first += view->mels) {
        float peak = -INFINITY;
        for (int64_t i = first; i < first + view->mels; i++)
            peak = BFLY_MAX(peak, pair->logs[i]);
        for (int64_t i = first; i < first + view->mels; i++) {
            double error = fabs((double)got[i] - view->values[i]);
            double noise =
                error > 0 ? rounding_noise(&pair->front->settings, pair->logs[i], peak) : 0;
            double excess =
                excess_error(pair->given, &result->found.settings, got[i], view->values[i], noise);
            errors += error;
            excesses += excess;
            worst = BFLY_MAX(worst, excess);
            result->largest_error = BFLY_MAX(result->largest_error, error);
            result->highest = BFLY_MAX(result->highest, view->values[i]);
        }
    }
    result->frames = pair->frames;
    result->mean_error = errors / (double)(pair->frames * view->mels);
    result->misfit = excesses / (double)(BFLY_MIN(pair->frames, view->live_frames) * view->mels);
    result->matches = result->misfit <= most_misfit && worst <= most_excess;
    result->demerit = misfit_demerit(result->misfit) + (result->found.channel > 0) +
                      find_overrides(result->preset, &result->found.settings, result->overrides) +
                      (pair->frames < view->frames ? padding_demerit : 0);
}

static int64_t frame_count(const evidence *given, const bfly_settings *settings)
{
    return bfly_frame_count(settings,
                            settings->pad_to ? settings->pad_to : length_at(given, settings->rate));
}

static bool has_frames(const bfly_reply *reply, int64_t frames)
{
    return reply && bfly_reply_array(reply, BFLY_MEL)->shape[0] == (uint64_t)frames;
}

/* Without a preset, `tried` is a front end, and its compression is fitted first. */
static bfly_status judge(evidence *given, finding tried, finding *best, bfly_error *error)
{
    candidate front = tried.found;
    strip_compression(&front.settings);
    comparison pair = {given, &front, NULL, frame_count(given, &front.settings)};
    if (pair.frames < front.view->live_frames || pair.frames > front.view->frames ||
        front.view->live_frames == 0)
        return BFLY_OK;
    bfly_reply *logs = NULL;
    bfly_reply *got = NULL;
    bfly_status status = trial_compute(given, &front, given->sample_count, &logs, error);
    pair.logs = has_frames(logs, pair.frames) ? bfly_reply_array(logs, BFLY_MEL)->values : NULL;
    if (pair.logs && !tried.preset)
        status = fit_compression(&pair, &tried, error);
    if (pair.logs && tried.preset)
        status = trial_compute(given, &tried.found, given->sample_count, &got, error);
    if (pair.logs && has_frames(got, pair.frames)) {
        measure(&pair, bfly_reply_array(got, BFLY_MEL)->values, &tried);
        if (tried.matches == best->matches ? tried.demerit < best->demerit : tried.matches)
            *best = tried;
    }
    bfly_reply_free(logs);
    bfly_reply_free(got);
    return status;
}

/* As it is, and with the audio padded or cut to the roundest length that gives the features'. */
static bfly_status judge_lengths(evidence *given, finding tried, finding *best, bfly_error *error)
{
    bfly_settings *settings = &tried.found.settings;
    int64_t wanted = tried.found.view->frames;
    BFLY_TRY(judge(given, tried, best, error));
    int64_t own = frame_count(given, settings);
    bool is_padded = tried.found.view->live_frames < wanted || settings->normalize;
    if (own == wanted || (own < wanted && !is_padded && own + 1 == wanted))
        return BFLY_OK;
    int64_t length = wanted * settings->hop;
    int64_t span = settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft;
    const int64_t lengths[] = {(length + settings->rate / 2) / settings->rate * settings->rate,
                               length, length - settings->hop + span - 2 * (int64_t)settings->pad};
    for (size_t i = 0; i < BFLY_COUNT(lengths); i++) {
        settings->pad_to = (int32_t)BFLY_MIN(lengths[i], INT32_MAX);
        if (lengths[i] > 0 && frame_count(given, settings) == wanted)
            return judge(given, tried, best, error);
    }
    return BFLY_OK;
}

/* The search leaves open what its score cannot see: the bands' norm, and the clip's end. */
bfly_status judge_front_end(evidence *given, const candidate *front, finding *best,
                            bfly_error *error)
{
    bool is_padded = front->settings.pad > 0;
    for (int variant = 0; variant < (is_padded ? 8 : 4); variant++) {
        finding tried = {.found = *front};
        bfly_settings *settings = &tried.found.settings;
        settings->mel_norm ^= variant & 1;
        settings->drop_last ^= variant >> 1 & 1;
        if (variant & 4) {
            /* The other padding would have lost, unless the audio starts in silence. */
            candidate other = *front;
            other.settings.edges = settings->edges =
                BFLY_EDGES_ZEROS + BFLY_EDGES_REFLECT - settings->edges;
            BFLY_TRY(trial_disorder(given, &other, error));
            if (best->matches || other.disorder > 1.05 * front->disorder + 1e-6)
                break;
        }
        BFLY_TRY(judge_lengths(given, tried, best, error));
    }
    return BFLY_OK;
}

bfly_status judge_presets(evidence *given, finding *best, bfly_error *error)
{
    for (const feature_view *view = given->views; view < given->views + given->view_count; view++) {
        for (size_t row = 0; row < bfly_preset_count; row++) {
            finding tried = {.found.view = view, .preset = bfly_preset_table[row].name};
            if (preset_settings(row, &tried.found.settings) &&
                tried.found.settings.n_mels == view->mels)
                BFLY_TRY(judge_lengths(given, tried, best, error));
        }
    }
    return BFLY_OK;
}

static bfly_status try_without_overrides(evidence *given, const bfly_settings *preset,
                                         finding *best, bfly_error *error)
{
    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        finding tried = *best;
        double value = bfly_setting_get(setting, preset);
        if (value == bfly_setting_get(setting, &tried.found.settings))
            continue;
        bfly_setting_set(setting, &tried.found.settings, value);
        if (tried.found.settings.n_mels == tried.found.view->mels &&
            settle_settings(&tried.found.settings))
            BFLY_TRY(judge(given, tried, best, error));
    }
    return BFLY_OK;
}

bfly_status simplify(evidence *given, finding *best, bfly_error *error)
{
    for (size_t row = 0; row < bfly_preset_count; row++) {
        bfly_settings preset;
        if (bfly_preset_table[row].name == best->preset && preset_settings(row, &preset))
            return try_without_overrides(given, &preset, best, error);
    }
    return BFLY_OK;
}
