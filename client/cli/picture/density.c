/* A power spectral density as a curve in dB, with its peaks marked. */
#include <math.h>
#include <stdlib.h>

#include "client/cli/picture/plot.h"

enum {
    DEPTH_DB = 160, /* float32 has only rounding noise further down */
    LEAST_DEPTH_DB = 10,
    MOST_LABELS = 16,
    MARK_SIZE = 8,   /* pixels */
    LABEL_RISE = 16, /* pixels above the mark */
};

typedef struct chart {
    canvas *picture;
    const float *powers;
    size_t bin_count;
    double bin_width; /* along the axis */
    plot_axis across, up;
} chart;

static point point_at(const chart *plot, double bin, float power)
{
    double height = fmax(axis_share(&plot->up, decibels(power)), 0);
    return (point){PLOT_LEFT + axis_share(&plot->across, bin * plot->bin_width) * PLOT_WIDTH,
                   PLOT_BOTTOM - height * PLOT_HEIGHT};
}

static point point_of(const chart *plot, size_t bin)
{
    return point_at(plot, (double)bin, plot->powers[bin]);
}

/* False if there is no power at all. */
static bool fit_scale(chart *plot)
{
    /* Not fmin and fmax: GCC 12 for AArch64 crashes on such a loop over floats. */
    float least = INFINITY;
    float most = 0;
    for (size_t bin = 0; bin < plot->bin_count; bin++) {
        least = BFLY_MIN(least, plot->powers[bin]);
        most = BFLY_MAX(most, plot->powers[bin]);
    }
    double top = most > 0 ? decibels(most) : 0;
    double depth = fmax(fmin(top - decibels(least), DEPTH_DB), LEAST_DEPTH_DB);
    plot->up.low = top - 1.03 * depth;
    plot->up.high = top + 0.12 * depth; /* leaves room for a label */
    return most > 0;
}

/* A peak's frequency is written above it, unless a stronger peak's is in the way. */
static void mark_peaks(const chart *plot, const array_notes *notes)
{
    point labels[MOST_LABELS];
    size_t label_count = 0;
    for (size_t i = 0; i < (size_t)notes->settings.peak_count; i++) {
        float bin = notes->peaks[2 * i];
        if (!(bin >= 0 && bin < (float)plot->bin_count))
            continue;
        point at = point_at(plot, bin, notes->peaks[2 * i + 1]);
        canvas_trace(plot->picture, at, at, MARK_SIZE);

        char text[32];
        double step = plot->bin_width / (notes->settings.interpolate ? 100 : 1);
        snprintf(text, sizeof text, "%.*f%s", step < 1 ? 2 : step < 10, bin * plot->bin_width,
                 notes->settings.rate ? " Hz" : "");
        double width = text_width(text) + MARK_SIZE;
        at.x = fmin(fmax(at.x, PLOT_LEFT + width / 2), PLOT_RIGHT - width / 2);
        at.y -= LABEL_RISE;
        bool has_room = label_count < MOST_LABELS;
        for (size_t j = 0; j < label_count; j++)
            has_room &= fabs(labels[j].x - at.x) > width || labels[j].y > at.y + LABEL_RISE;
        if (has_room) {
            labels[label_count++] = at;
            text_trace(plot->picture, at, TEXT_AROUND, text);
        }
    }
    canvas_ink(plot->picture, (colour){200, 56, 32});
}

static void draw(chart *plot, const array_notes *notes)
{
    if (fit_scale(plot)) {
        plot_grid(plot->picture, &plot->across, &plot->up);
        double thickness = plot->bin_count > PLOT_WIDTH ? 1 : 1.7;
        for (size_t bin = 1; bin < plot->bin_count; bin++)
            canvas_trace(plot->picture, point_of(plot, bin - 1), point_of(plot, bin), thickness);
        canvas_ink(plot->picture, (colour){48, 88, 168});
        if (notes->peaks)
            mark_peaks(plot, notes);
    } else {
        plot_notice(plot->picture, "No power at any frequency, as for silence", TEXT_INK);
    }
    plot_axes(plot->picture, &plot->across, &plot->up);
}

bfly_status draw_density(canvas *picture, const finished_array *array, bfly_error *error)
{
    const bfly_settings *settings = &array->notes->settings;
    size_t bin_count = finished_array_width(array);
    float *powers = calloc(bin_count, sizeof *powers);
    if (!powers)
        return BFLY_FAIL_MEMORY(error);
    double bin_width = settings->rate ? (double)settings->rate / settings->n_fft : 1;
    chart plot = {
        .picture = picture,
        .powers = powers,
        .bin_count = bin_count,
        .bin_width = bin_width,
        .across = {.label = settings->rate ? "Frequency (Hz)" : "Bin",
                   .high = bin_width * settings->n_fft / 2},
        .up = {.label = density_label(settings)},
    };
    bfly_status status = finished_array_read(array, 0, powers, error);
    if (status == BFLY_OK)
        draw(&plot, array->notes);
    free(powers);
    return status;
}
