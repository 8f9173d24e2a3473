/* The errors of whole settings over the whole clip, and how much of them is only rounding. */
#include <math.h>
#include <stdlib.h>

#include "client/cli/diagnose/diagnose.h"

/* These are natural logarithms of energy: 1e-4 is 0.0004 dB. */
static const double most_misfit = 1e-4, most_excess = 0.02; /* of a match: mean, and any one */
static const double beyond_noise = 1.5; /* a misfit that no allowance could mend */

/* How far float32 may be off in each value before the deltas. */
typedef struct noise_map {
    float *values; /* [frames, width]; NULL allows nothing */
    int64_t frames;
    int32_t width;
} noise_map;

static float highest_of(const float *values, int64_t count)
{
    float highest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        highest = BFLY_MAX(highest, values[i]);
    return highest;
}

/* A DCT spreads each band's noise over all the terms, so bands that a floor hides must add none. */
static void map_noise(const comparison *pair, const bfly_settings *settings, noise_map *noise)
{
    int32_t mels = settings->n_mels;
    double floor = log(settings->log_floor + settings->log_offset) - 1 -
                   scale_exponent(settings) * log(settings->input_scale);
    if (settings->clamp == BFLY_SPAN_CLIP)
        floor = fmax(floor, highest_of(pair->logs, pair->frames * mels) - 1 -
                                settings->clamp_range / log_unit(settings->log));
    for (int64_t frame = 0; frame < pair->frames; frame++) {
        const float *logs = pair->logs + frame * mels;
        float *row = noise->values + frame * noise->width;
        float peak = highest_of(logs, mels);
        double squares = 0;
        for (int32_t mel = 0; mel < mels; mel++) {
            double band = rounding_noise(&pair->front->settings, logs[mel], peak);
            if (!settings->n_mfcc)
                row[noise->width - mels + mel] = (float)band;
            squares += logs[mel] > floor ? band * band : 0;
        }
        for (int32_t term = 0; term < settings->n_mfcc; term++)
            row[term] = (float)sqrt(2 * squares / mels);
    }
}

static double noise_at(const noise_map *noise, const bfly_settings *settings, int64_t row,
                       int32_t column)
{
    if (!noise->values)
        return 0;
    int32_t block = column / noise->width;
    int64_t frame = row * (settings->stack_hop ? settings->stack_hop : settings->stack) +
                    block / (1 + settings->deltas) -
                    (settings->stack_edges == BFLY_STACK_REPEAT ? (settings->stack - 1) / 2 : 0);
    int32_t reach = block % (1 + settings->deltas) * (settings->delta_window / 2);
    double most = 0;
    for (int64_t near = frame - reach; near <= frame + reach; near++) {
        int64_t within = BFLY_MIN(BFLY_MAX(near, 0), noise->frames - 1);
        most = BFLY_MAX(most, noise->values[within * noise->width + column % noise->width]);
    }
    return most;
}

static void add_up(const evidence *given, const float *got, const noise_map *noise, finding *result)
{
    const feature_matrix *matrix = result->found.view->matrix;
    const bfly_settings *settings = &result->found.settings;
    bool is_scaled = settings->normalize && settings->normalize != BFLY_NORMALIZE_MEAN;
    double weights[BFLY_MAX_MELS + 1] = {0};
    for (int32_t i = 0; i < noise->width; i++)
        weights[i] = is_scaled ? 1 : fmax(fabs(lifter_weight(settings, i)), 1);
    double errors = 0;
    double excesses = 0;
    double worst = 0;
    result->largest_error = 0;
    for (int64_t row = 0, i = 0; row < result->rows; row++) {
        for (int32_t column = 0; column < matrix->columns; column++, i++) {
            double error = fabs((double)got[i] - matrix->values[i]);
            if (error == 0)
                continue;
            double weight = weights[column % noise->width];
            double excess = excess_error(given, settings, got[i], matrix->values[i],
                                         weight * noise_at(noise, settings, row, column)) /
                            weight;
            errors += error;
            excesses += excess;
            worst = BFLY_MAX(worst, excess);
            result->largest_error = BFLY_MAX(result->largest_error, error);
        }
    }
    result->highest = highest_of(matrix->values, result->rows * matrix->columns);
    result->mean_error = errors / (double)(result->rows * matrix->columns);
    result->misfit = excesses / (double)(matrix->live_rows * matrix->columns);
    result->matches = result->misfit <= most_misfit && worst <= most_excess;
}

static bfly_status compare(evidence *given, const float *got, finding *result, bfly_error *error)
{
    noise_map noise = {.width = own_width(&result->found.settings)};
    add_up(given, got, &noise, result);
    if (result->misfit == 0 || result->misfit > beyond_noise)
        return BFLY_OK;
    candidate front = result->found;
    strip_compression(&front.settings);
    comparison pair;
    BFLY_TRY(trial_logs(given, &front, &pair, error));
    if (!pair.logs)
        return BFLY_OK;
    noise.frames = pair.frames;
    noise.values = calloc((size_t)(noise.frames * noise.width), sizeof *noise.values);
    if (!noise.values)
        return BFLY_FAIL_MEMORY(error);
    map_noise(&pair, &result->found.settings, &noise);
    add_up(given, got, &noise, result);
    free(noise.values);
    return BFLY_OK;
}

bfly_status measure(evidence *given, finding *tried, bfly_error *error)
{
    const feature_matrix *matrix = tried->found.view->matrix;
    const bfly_settings *settings = &tried->found.settings;
    int64_t rows = row_count(given, settings);
    tried->rows = 0;
    tried->matches = false;
    if (rows < matrix->live_rows || rows > matrix->rows || matrix->live_rows == 0 ||
        row_width(settings) != matrix->columns)
        return BFLY_OK;
    bfly_reply *reply = NULL;
    bfly_status status = trial_compute(given, &tried->found, given->sample_count, &reply, error);
    const bfly_array *got = reply ? bfly_reply_array(reply, BFLY_MEL) : NULL;
    if (got && got->shape[0] == (uint64_t)rows && got->shape[1] == (uint64_t)matrix->columns) {
        tried->rows = rows;
        status = compare(given, got->values, tried, error);
    }
    bfly_reply_free(reply);
    return status;
}
