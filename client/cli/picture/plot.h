/* The frame around a chart: its title, axes and colour bar. Shared by the files of this folder. */
#ifndef BFLY_CLIENT_CLI_PICTURE_PLOT_H
#define BFLY_CLIENT_CLI_PICTURE_PLOT_H

#include "client/cli/output/format.h"
#include "client/cli/picture/canvas.h"

/* The area of the data, in pixels. */
enum {
    PLOT_LEFT = 100,
    PLOT_TOP = 44,
    PLOT_WIDTH = 980,
    PLOT_HEIGHT = 392,
    PLOT_RIGHT = PLOT_LEFT + PLOT_WIDTH,
    PLOT_BOTTOM = PLOT_TOP + PLOT_HEIGHT,
};

#define TEXT_INK ((colour){32, 32, 36})

typedef struct plot_axis {
    const char *label;
    double low, high;            /* at its two ends; low < high */
    const bfly_settings *in_mel; /* not NULL: it is in Hz, spaced on these settings' mel scale */
} plot_axis;

/* Where a value lies, from 0 at `low` to 1 at `high`. */
double axis_share(const plot_axis *axis, double value);

void plot_grid(canvas *picture, const plot_axis *across, const plot_axis *up);
void plot_axes(canvas *picture, const plot_axis *across, const plot_axis *up);
void plot_colour_bar(canvas *picture, const plot_axis *levels);
void plot_title(canvas *picture, const finished_array *array);

/* Says, across the middle, why there is nothing to see. */
void plot_notice(canvas *picture, const char *text, colour ink);

/* Power in dB; -infinity for none. */
double decibels(double power);

/* The unit of a PSD in dB. */
const char *density_label(const bfly_settings *settings);

bfly_status draw_spectrogram(canvas *picture, const finished_array *array, bfly_error *error);
bfly_status draw_density(canvas *picture, const finished_array *array, bfly_error *error);

#endif
