#include "client/cli/diagnose/line.h"

#include <math.h>
#include <stdlib.h>

enum {
    SAMPLE_FRAMES = 24,
    OFFSET_RANGE = 40, /* in e-fold steps below the largest energy */
    OFFSET_HALVINGS = 18,
};

static const double usual_noise = 1e-4;

typedef struct value_range {
    double least, most;
} value_range;

static value_range range_of(const float *values, size_t count)
{
    value_range range = {values[0], values[0]};
    for (size_t i = 1; i < count; i++)
        range = (value_range){BFLY_MIN(range.least, values[i]), BFLY_MAX(range.most, values[i])};
    return range;
}

static void take_frame(const comparison *pair, int64_t frame, line_sample *sample)
{
    const float *logs = pair->logs + frame * sample->mels;
    const float *wanted = pair->front->view->values + frame * sample->mels;
    double peak = range_of(logs, sample->mels).most;
    double least = range_of(wanted, sample->mels).least;
    for (size_t mel = 0; mel < sample->mels; mel++) {
        double noise = rounding_noise(&pair->front->settings, logs[mel], peak);
        sample->points[sample->frames * sample->mels + mel] = (sample_point){
            .energy = exp((double)logs[mel]),
            .frame_energy = exp(peak),
            .noise = noise,
            .wanted = wanted[mel],
            .weight = wanted[mel] > least ? 1 / (1 + pow(noise / usual_noise, 2)) : 0,
        };
    }
    sample->frames++;
}

static void ignore_band_floors(line_sample *sample)
{
    size_t count = sample->frames * sample->mels;
    for (size_t mel = 0; mel < sample->mels; mel++) {
        double least = INFINITY;
        for (size_t i = mel; i < count; i += sample->mels)
            least = fmin(least, sample->points[i].wanted);
        for (size_t i = mel; i < count; i += sample->mels)
            if (sample->points[i].wanted == least)
                sample->points[i].weight = 0;
    }
}

/* Evenly spaced frames, after those in which a floor is most likely to show. */
bfly_status sample_take(const comparison *pair, line_sample *sample, bfly_error *error)
{
    const feature_view *view = pair->front->view;
    *sample = (line_sample){.mels = (size_t)view->width,
                            .per_band = view->normalize != BFLY_NORMALIZE_NONE,
                            .lowest = INFINITY,
                            .highest = -INFINITY};
    value_range logs = {INFINITY, -INFINITY};
    double deepest = 0;
    int64_t telling[3] = {0};
    for (int64_t frame = 0; frame < pair->frames; frame++) {
        value_range own = range_of(pair->logs + frame * view->width, sample->mels);
        value_range wanted = range_of(view->values + frame * view->width, sample->mels);
        telling[0] = own.least < logs.least ? frame : telling[0];
        telling[1] = own.most - own.least > deepest ? frame : telling[1];
        telling[2] = wanted.least < sample->lowest ? frame : telling[2];
        logs = (value_range){fmin(logs.least, own.least), fmax(logs.most, own.most)};
        deepest = fmax(deepest, own.most - own.least);
        sample->lowest = fmin(sample->lowest, wanted.least);
        sample->highest = fmax(sample->highest, wanted.most);
        sample->widest_frame = fmax(sample->widest_frame, wanted.most - wanted.least);
    }
    sample->most_energy = exp(logs.most);

    sample->points =
        calloc((SAMPLE_FRAMES + BFLY_COUNT(telling)) * sample->mels, sizeof *sample->points);
    if (!sample->points)
        return BFLY_FAIL_MEMORY(error);
    for (size_t i = 0; i < BFLY_COUNT(telling); i++)
        take_frame(pair, telling[i], sample);
    int64_t live = BFLY_MIN(pair->frames, view->live_frames);
    for (int64_t i = 0; i < SAMPLE_FRAMES; i++)
        take_frame(pair, (2 * i + 1) * live / SAMPLE_FRAMES / 2, sample);
    if (sample->per_band)
        ignore_band_floors(sample);
    return BFLY_OK;
}

fitted_line fit_points(const line_sample *sample, size_t first, size_t stride)
{
    const sample_point *points = sample->points;
    size_t count = sample->frames * sample->mels;
    fitted_line line = {.residual = INFINITY};
    double total = 0;
    for (size_t i = first; i < count; i += stride) {
        total += points[i].weight;
        line.mean_x += points[i].weight * points[i].x;
        line.mean_y += points[i].weight * points[i].y;
    }
    if (total == 0)
        return line;
    line.mean_x /= total;
    line.mean_y /= total;
    double xx = 0;
    double xy = 0;
    double yy = 0;
    for (size_t i = first; i < count; i += stride) {
        double x = points[i].x - line.mean_x;
        double y = points[i].y - line.mean_y;
        xx += points[i].weight * x * x;
        xy += points[i].weight * x * y;
        yy += points[i].weight * y * y;
    }
    if (xy > 0) {
        line.slope = xy / xx;
        line.residual = sqrt(fmax(yy - line.slope * xy, 0) / xx) / line.slope;
    }
    return line;
}

static fitted_line fit_with_offset(line_sample *sample, double offset)
{
    for (size_t i = 0; i < sample->frames * sample->mels; i++)
        sample->points[i].x = log(sample->points[i].energy + offset);
    fitted_line line = fit_points(sample, 0, 1);
    if (sample->per_band) {
        line.residual = line.slope = 0;
        for (size_t mel = 0; mel < sample->mels; mel++) {
            fitted_line band = fit_points(sample, mel, sample->mels);
            line.residual += fmin(band.residual, 1) / (double)sample->mels;
            line.slope += band.slope / (double)sample->mels;
        }
    }
    line.offset = offset;
    return line;
}

static void try_offset(line_sample *sample, double offset, fitted_line *best)
{
    fitted_line line = fit_with_offset(sample, offset);
    if (line.residual < best->residual)
        *best = line;
}

static fitted_line fit_logarithm(line_sample *sample)
{
    for (size_t i = 0; i < sample->frames * sample->mels; i++)
        sample->points[i].y = sample->points[i].wanted;
    fitted_line plain = fit_with_offset(sample, 0);
    fitted_line best = plain;
    for (int step = 0; step < OFFSET_RANGE; step++)
        try_offset(sample, sample->most_energy * exp(-step), &best);
    for (int halving = 1; halving < OFFSET_HALVINGS; halving++) {
        double middle = best.offset;
        try_offset(sample, middle * exp(ldexp(1, -halving)), &best);
        try_offset(sample, middle * exp(-ldexp(1, -halving)), &best);
    }
    return best.residual < 0.8 * plain.residual ? best : plain;
}

fitted_line fit_line(line_sample *sample)
{
    fitted_line linear = {.residual = INFINITY};
    if (sample->lowest >= 0) {
        for (size_t i = 0; i < sample->frames * sample->mels; i++)
            sample->points[i].y = sample->points[i].wanted > 0 ? log(sample->points[i].wanted) : 0;
        linear = fit_with_offset(sample, 0);
        linear.is_linear = true;
    }
    fitted_line logarithmic = fit_logarithm(sample);
    return linear.residual < logarithmic.residual && fabs(linear.slope - 1) < 0.3 ? linear
                                                                                  : logarithmic;
}
