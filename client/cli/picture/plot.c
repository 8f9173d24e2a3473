#include "client/cli/picture/plot.h"

#include <math.h>
#include <string.h>

#include "core/base/mel_scale.h"

/* Pixels */
enum {
    TICK_LENGTH = 5,
    TICK_GAP = 5,
    SPACING_ACROSS = 80, /* the least between ticks */
    SPACING_UP = 36,
    BAR_LEFT = PLOT_RIGHT + 16,
    BAR_WIDTH = 16,
    MARGIN = 18,
};

enum {
    MOST_TICKS = 16,
    LABEL_SIZE = 160,
};

typedef struct ticks {
    double values[MOST_TICKS];
    size_t count;
} ticks;

double axis_share(const plot_axis *axis, double value)
{
    if (!axis->in_mel)
        return (value - axis->low) / (axis->high - axis->low);
    double low = bfly_mel_from_hz(axis->in_mel, axis->low);
    return (bfly_mel_from_hz(axis->in_mel, value) - low) /
           (bfly_mel_from_hz(axis->in_mel, axis->high) - low);
}

/* The least of 1, 2 and 5 times a power of ten that is at least `least`. */
static double round_step(double least)
{
    double decade = pow(10, floor(log10(least)));
    double digit = least / decade;
    return decade * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
}

/* `spacing` is the least between ticks, as a share of the axis. */
static ticks even_ticks(const plot_axis *axis, double spacing)
{
    ticks chosen = {0};
    double step = round_step((axis->high - axis->low) * spacing);
    double first = ceil(axis->low / step);
    for (; chosen.count < MOST_TICKS; chosen.count++) {
        chosen.values[chosen.count] = (first + (double)chosen.count) * step;
        if (chosen.values[chosen.count] > axis->high + 1e-9 * step)
            break;
    }
    return chosen;
}

static void add_if_room(const plot_axis *axis, double value, double spacing, ticks *chosen)
{
    double share = axis_share(axis, value);
    bool has_room = share >= 0 && share <= 1 && chosen->count < MOST_TICKS;
    for (size_t i = 0; i < MOST_TICKS; i++) {
        double distance = fabs(share - axis_share(axis, chosen->values[i]));
        has_room &= i >= chosen->count || distance >= spacing;
    }
    if (has_room)
        chosen->values[chosen->count++] = value;
}

/* The roundest frequencies have first choice of the room. A narrow band has few such, but over one
 * the scale is nearly even. */
static ticks mel_ticks(const plot_axis *axis, double spacing)
{
    static const double digits[] = {1, 2, 5, 3, 7, 1.5};
    ticks chosen = {0};
    for (size_t i = 0; i < BFLY_COUNT(digits); i++)
        for (int decade = 100000; decade >= 100; decade /= 10)
            add_if_room(axis, digits[i] * decade, spacing, &chosen);
    if (chosen.count <= 3)
        chosen = even_ticks(axis, spacing);
    return chosen;
}

static int column_of(const plot_axis *across, double value)
{
    return PLOT_LEFT - 1 + (int)lround(axis_share(across, value) * (PLOT_WIDTH + 1));
}

static int row_of(const plot_axis *up, double value)
{
    return PLOT_BOTTOM - (int)lround(axis_share(up, value) * (PLOT_HEIGHT + 1));
}

static ticks ticks_across(const plot_axis *across)
{
    return even_ticks(across, (double)SPACING_ACROSS / PLOT_WIDTH);
}

static ticks ticks_up(const plot_axis *up)
{
    double spacing = (double)SPACING_UP / PLOT_HEIGHT;
    return up->in_mel ? mel_ticks(up, 0.75 * spacing) : even_ticks(up, spacing);
}

static void trace_number(canvas *picture, point at, text_anchor anchor, double value)
{
    char text[LABEL_SIZE];
    snprintf(text, sizeof text, "%.7g", value);
    text_trace(picture, at, anchor, text);
}

static void outline(canvas *picture, int left, int width)
{
    canvas_fill(picture, left - 1, PLOT_TOP - 1, width + 2, 1, TEXT_INK);
    canvas_fill(picture, left - 1, PLOT_BOTTOM, width + 2, 1, TEXT_INK);
    canvas_fill(picture, left - 1, PLOT_TOP, 1, PLOT_HEIGHT, TEXT_INK);
    canvas_fill(picture, left + width, PLOT_TOP, 1, PLOT_HEIGHT, TEXT_INK);
}

void plot_grid(canvas *picture, const plot_axis *across, const plot_axis *up)
{
    static const colour faint = {228, 228, 232};
    ticks marks = ticks_across(across);
    for (size_t i = 0; i < marks.count; i++)
        canvas_fill(picture, column_of(across, marks.values[i]), PLOT_TOP, 1, PLOT_HEIGHT, faint);
    marks = ticks_up(up);
    for (size_t i = 0; i < marks.count; i++)
        canvas_fill(picture, PLOT_LEFT, row_of(up, marks.values[i]), PLOT_WIDTH, 1, faint);
}

/* Marks an upright axis at the column `edge`, outwards to the left or to the right. */
static void mark_upright(canvas *picture, const plot_axis *axis, int edge, bool leftwards)
{
    int reach = TICK_LENGTH + TICK_GAP;
    ticks marks = ticks_up(axis);
    for (size_t i = 0; i < marks.count; i++) {
        int row = row_of(axis, marks.values[i]);
        canvas_fill(picture, leftwards ? edge - TICK_LENGTH : edge + 1, row, TICK_LENGTH, 1,
                    TEXT_INK);
        trace_number(picture, (point){leftwards ? edge - reach : edge + reach, row},
                     leftwards ? TEXT_UP_TO : TEXT_FROM, marks.values[i]);
    }
    point middle = {leftwards ? MARGIN : CANVAS_WIDTH - MARGIN, PLOT_TOP + PLOT_HEIGHT / 2.0};
    text_trace(picture, middle, TEXT_UPWARDS, axis->label);
}

void plot_axes(canvas *picture, const plot_axis *across, const plot_axis *up)
{
    outline(picture, PLOT_LEFT, PLOT_WIDTH);
    ticks marks = ticks_across(across);
    for (size_t i = 0; i < marks.count; i++) {
        int column = column_of(across, marks.values[i]);
        canvas_fill(picture, column, PLOT_BOTTOM + 1, 1, TICK_LENGTH, TEXT_INK);
        trace_number(picture, (point){column, PLOT_BOTTOM + TICK_LENGTH + TEXT_HEIGHT}, TEXT_AROUND,
                     marks.values[i]);
    }
    text_trace(picture, (point){PLOT_LEFT + PLOT_WIDTH / 2.0, CANVAS_HEIGHT - MARGIN}, TEXT_AROUND,
               across->label);
    mark_upright(picture, up, PLOT_LEFT - 1, true);
    canvas_ink(picture, TEXT_INK);
}

void plot_colour_bar(canvas *picture, const plot_axis *levels)
{
    for (int row = 0; row < PLOT_HEIGHT; row++)
        canvas_fill(picture, BAR_LEFT, PLOT_BOTTOM - 1 - row, BAR_WIDTH, 1,
                    colour_of_level(row / (PLOT_HEIGHT - 1.0)));
    outline(picture, BAR_LEFT, BAR_WIDTH);
    mark_upright(picture, levels, BAR_LEFT + BAR_WIDTH, false);
    canvas_ink(picture, TEXT_INK);
}

void plot_title(canvas *picture, const finished_array *array)
{
    const bfly_settings *settings = &array->notes->settings;
    char details[LABEL_SIZE];
    int length = 0;
    if (settings->n_mels)
        length += sprintf(details, "%d mels, ", settings->n_mels);
    length += sprintf(details + length, "n-fft %d", settings->n_fft);
    if (!array->notes->of_rows)
        length += sprintf(details + length, ", hop %d", settings->hop);
    if (settings->rate)
        sprintf(details + length, ", %d Hz", settings->rate);
    text_trace(picture, (point){PLOT_RIGHT, PLOT_TOP / 2.0}, TEXT_UP_TO, details);
    canvas_ink(picture, (colour){104, 104, 112});

    /* A name that is too long keeps its end, which tells files apart. */
    const char *name = array->notes->name;
    double room = PLOT_WIDTH - text_width(details) - 3 * MARGIN;
    while (text_width(name) > room || (*name & 0xC0) == 0x80)
        name++;
    point start = {PLOT_LEFT, PLOT_TOP / 2.0};
    if (name != array->notes->name) {
        text_trace(picture, start, TEXT_FROM, "...");
        start.x += text_width("... ");
    }
    text_trace(picture, start, TEXT_FROM, name);
    canvas_ink(picture, TEXT_INK);
}

void plot_notice(canvas *picture, const char *text, colour ink)
{
    point middle = {PLOT_LEFT + PLOT_WIDTH / 2.0, PLOT_TOP + PLOT_HEIGHT / 2.0};
    text_trace(picture, middle, TEXT_AROUND, text);
    canvas_ink(picture, ink);
}

double decibels(double power)
{
    return power > 0 ? 10 * log10(power) : -INFINITY;
}

const char *density_label(const bfly_settings *settings)
{
    return settings->scaling == BFLY_SCALING_DENSITY ? "Power density (dB/Hz)" : "Power (dB)";
}
