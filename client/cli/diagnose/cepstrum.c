/* With the right bands, each MFCC of the features is a multiple of the candidate's. The multiples
 * give the logarithm and the lifter, and what is left over in term 0 gives the input scale. */
#include <math.h>

#include "client/cli/diagnose/diagnose.h"

enum {
    LONGEST_LIFTER = 256
};

typedef struct term_line {
    double slope, mean_ours, mean_theirs;
} term_line;

static term_line fit_term(const comparison *pair, int32_t term)
{
    const feature_view *view = pair->front->view;
    int64_t frames = BFLY_MIN(pair->frames, view->live_frames);
    const float *ours = pair->logs + term;
    const float *theirs = view->values + term;
    term_line line = {0};
    for (int64_t i = 0; i < frames * view->width; i += view->width) {
        line.mean_ours += ours[i] / (double)frames;
        line.mean_theirs += theirs[i] / (double)frames;
    }
    double xx = 0;
    double xy = 0;
    for (int64_t i = 0; i < frames * view->width; i += view->width) {
        xx += pow(ours[i] - line.mean_ours, 2);
        xy += (ours[i] - line.mean_ours) * (theirs[i] - line.mean_theirs);
    }
    line.slope = xx > 0 ? xy / xx : 0;
    return line;
}

static double term_weight(const bfly_settings *settings, int32_t term)
{
    bool is_energy = term == 0 && settings->energy != BFLY_ENERGY_NONE;
    return is_energy ? 1 : feature_slope(settings) * lifter_weight(settings, term);
}

static void fit_weights(const comparison *pair, bfly_settings *fitted)
{
    const bfly_settings *now = &pair->front->settings;
    double wanted[BFLY_MAX_MELS];
    for (int32_t term = 0; term < now->n_mfcc; term++)
        wanted[term] = fit_term(pair, term).slope * term_weight(now, term);
    double least = INFINITY;
    bfly_settings tried = *now;
    for (tried.log = BFLY_LOG_LN; tried.log <= BFLY_LOG_DB; tried.log++) {
        for (int32_t choice = 0; choice <= 2 * LONGEST_LIFTER; choice++) {
            tried.lifter = choice >> 1;
            tried.lifter_from = choice & 1;
            double distance = 0;
            for (int32_t term = 0; term < now->n_mfcc; term++)
                distance += fabs(term_weight(&tried, term) - wanted[term]);
            if (distance < 0.99 * least) {
                least = distance;
                *fitted = tried;
            }
        }
    }
    double range = now->clamp_range * log_unit(fitted->log) / log_unit(now->log);
    fitted->clamp_range = snap(range, 1e-9, 0);
}

static void fit_scale(const comparison *pair, bfly_settings *fitted)
{
    const bfly_settings *now = &pair->front->settings;
    term_line line = fit_term(pair, 0);
    double rise = line.mean_theirs / term_weight(fitted, 0) - line.mean_ours / term_weight(now, 0);
    double exponent = now->energy ? 2 : scale_exponent(now) * sqrt(now->n_mels);
    double scale = now->input_scale * exp(rise / exponent);
    if (isfinite(scale))
        fitted->input_scale = snap(scale, 2e-5 * scale, now->input_scale);
}

bfly_settings fit_cepstrum(const comparison *pair)
{
    bfly_settings fitted = pair->front->settings;
    int32_t normalize = pair->front->view->normalize;
    if (normalize != BFLY_NORMALIZE_PER_MEL)
        fit_weights(pair, &fitted);
    if (normalize == BFLY_NORMALIZE_NONE)
        fit_scale(pair, &fitted);
    return fitted;
}
