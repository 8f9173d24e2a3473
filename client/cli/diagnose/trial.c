/* Having the daemon compute a candidate, and scoring a front end by the order of its values. */
#include <math.h>

#include "client/cli/diagnose/diagnose.h"

enum {
    LEAST_SCORED_FRAMES = 4,
};

static const double least_energy = 1e-30;
static const double largest_step = 6; /* so that an empty band does not outweigh the rest */

int64_t length_at(const evidence *given, int32_t rate)
{
    return (given->sample_count * rate + given->audio.rate - 1) / given->audio.rate;
}

void strip_compression(bfly_settings *settings)
{
    settings->input_scale = settings->divisor = 1;
    settings->log = BFLY_LOG_LN;
    settings->log_floor = least_energy;
    settings->log_offset = settings->clamp_range = settings->shift = 0;
    settings->clamp = BFLY_SPAN_NONE;
    settings->normalize = BFLY_NORMALIZE_NONE;
}

bfly_status trial_compute(evidence *given, const candidate *tried, int64_t sample_count,
                          bfly_reply **reply, bfly_error *error)
{
    char settings[BFLY_SETTINGS_TEXT_SIZE];
    bfly_settings_format(&tried->settings, settings);
    bfly_request request = given->audio;
    request.settings = settings;
    request.channel = tried->channel;
    given->trial_count++;
    *reply = NULL;
    bfly_status status = bfly_compute(given->run->client, &request, given->samples,
                                      (size_t)sample_count * given->sample_size, reply, error);
    if (status == BFLY_OK && !bfly_reply_array(*reply, BFLY_MEL)) {
        bfly_reply_free(*reply);
        *reply = NULL;
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's reply lacks the output asked for");
    }
    /* The first trial is a preset, so a refusal of that is about the audio. */
    bool is_refusal = status == BFLY_INVALID || status == BFLY_TOO_LARGE;
    if (is_refusal && given->trial_count == 1)
        return BFLY_FAIL(error, status, "%s: %s", given->run->operands[0], error->message);
    return is_refusal ? BFLY_OK : status;
}

/* The steps down, where the features only go up, as a share of the values' spread. */
static double disorder_of(const feature_view *view, const float *logs, int64_t frames)
{
    double falls = 0;
    double spread = 0;
    for (int32_t mel = 0; mel < view->mels; mel++) {
        const int32_t *order = view->order + (size_t)mel * (view->excerpt_frames + 1);
        double last = -INFINITY;
        double sum = 0;
        double count = 0;
        for (const int32_t *frame = order; *frame >= 0; frame++) {
            if (*frame >= frames)
                continue;
            double value = logs[(size_t)*frame * view->mels + mel];
            double fall = last - value;
            falls += BFLY_MIN(BFLY_MAX(fall, 0), largest_step);
            last = value;
            sum += value;
            count++;
        }
        double band_spread = 0;
        for (const int32_t *frame = order; *frame >= 0; frame++) {
            double deviation =
                *frame < frames ? fabs(logs[(size_t)*frame * view->mels + mel] - sum / count) : 0;
            band_spread += BFLY_MIN(deviation, largest_step);
        }
        spread += band_spread;
        /* A band that is constant here, and not in the features, is as bad as an unrelated one. */
        if (band_spread == 0 && count > 1) {
            falls += count;
            spread += count;
        }
    }
    return spread > 0 ? falls / spread : INFINITY;
}

/* Frames that reach the end of the audio are left out: how it was padded is settled later. */
static bfly_status score(evidence *given, candidate *tried, bfly_error *error)
{
    const bfly_settings *settings = &tried->settings;
    const feature_view *view = tried->view;
    int64_t margin = settings->n_fft / settings->hop + 1;
    int64_t whole = bfly_frame_count(settings, length_at(given, settings->rate));
    int64_t frames = BFLY_MIN(view->excerpt_frames, whole - (margin + 1) / 2);
    if (whole + margin + 2 < view->live_frames * 9 / 10 || frames < LEAST_SCORED_FRAMES)
        return BFLY_OK;
    int64_t wanted = (frames + margin + 2) * settings->hop * given->audio.rate / settings->rate;
    bfly_reply *reply = NULL;
    BFLY_TRY(trial_compute(given, tried, BFLY_MIN(wanted, given->sample_count), &reply, error));
    const bfly_array *logs = reply ? bfly_reply_array(reply, BFLY_MEL) : NULL;
    if (logs)
        tried->disorder =
            disorder_of(view, logs->values, BFLY_MIN(frames, (int64_t)logs->shape[0]));
    bfly_reply_free(reply);
    return BFLY_OK;
}

bfly_status trial_disorder(evidence *given, candidate *tried, bfly_error *error)
{
    char key[BFLY_SETTINGS_HASH_SIZE + 32];
    bfly_settings_hash(&tried->settings, key);
    sprintf(key + BFLY_SETTINGS_HASH_SIZE - 1, " %u %d", tried->channel, tried->view->transposed);
    const json_t *known = json_object_get(given->disorders, key);
    tried->disorder = json_is_real(known) ? json_real_value(known) : INFINITY;
    if (known)
        return BFLY_OK;
    BFLY_TRY(score(given, tried, error));
    json_object_set_new(given->disorders, key,
                        isfinite(tried->disorder) ? json_real(tried->disorder) : json_null());
    return BFLY_OK;
}
