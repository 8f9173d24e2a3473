/* Frames as colour over time and frequency. Where several values share a pixel, the largest is
 * shown, so that a click in an hour or a thin line among many bins is not averaged away. */
#include <math.h>
#include <stdlib.h>

#include "client/cli/picture/plot.h"
#include "core/base/mel_scale.h"
#include "core/base/outputs.h"

enum {
    DEPTH_DB = 90,       /* the most that the colours span */
    DARKEST_PERCENT = 1, /* of the pixels may lie below the scale */
    PALETTE_SIZE = 256,
    PIXEL_COUNT = PLOT_WIDTH * PLOT_HEIGHT,
};

typedef struct heat_map {
    const finished_array *array;
    const bfly_settings *settings;
    uint64_t frame_count;
    size_t width;                          /* values in a frame */
    float levels[PLOT_WIDTH][PLOT_HEIGHT]; /* from the lowest frequency up */
    float sorted[PIXEL_COUNT];
    float *frame, *largest;
} heat_map;

/* The items that pixel `index` of `pixels` covers, of `count`: at least one. */
static void covered_by(uint64_t index, uint64_t pixels, uint64_t count, uint64_t *first,
                       uint64_t *end)
{
    *first = count < pixels ? (2 * index + 1) * count / (2 * pixels) : index * count / pixels;
    *end = count < pixels ? *first + 1 : (index + 1) * count / pixels;
}

/* Whether the values are still powers, or their logarithms. */
static bool holds_levels(const bfly_settings *settings)
{
    bool has_signs = settings->normalize || settings->moving_mean || settings->statistics;
    return settings->pcen == 0 && !settings->n_mfcc && !settings->deltas &&
           !(has_signs && settings->log == BFLY_LOG_NONE);
}

static float level_of(const heat_map *map, float value)
{
    if (map->settings->log != BFLY_LOG_NONE || !holds_levels(map->settings))
        return value;
    return (float)decibels(value) * (map->settings->kind == BFLY_KIND_POWER ? 1.0F : 2.0F);
}

static bfly_status find_largest(heat_map *map, uint64_t first, uint64_t end, bfly_error *error)
{
    bool is_complex = map->array->shape.format == BFLY_C64;
    for (uint64_t frame = first; frame < end; frame++) {
        BFLY_TRY(finished_array_read(map->array, frame, map->frame, error));
        for (size_t i = 0; i < map->width; i++) {
            float value =
                is_complex ? hypotf(map->frame[2 * i], map->frame[2 * i + 1]) : map->frame[i];
            if (frame == first || value > map->largest[i])
                map->largest[i] = value;
        }
    }
    return BFLY_OK;
}

static bfly_status reduce(heat_map *map, bfly_error *error)
{
    for (size_t column = 0; column < PLOT_WIDTH; column++) {
        uint64_t first = 0;
        uint64_t end = 0;
        covered_by(column, PLOT_WIDTH, map->frame_count, &first, &end);
        BFLY_TRY(find_largest(map, first, end, error));
        for (size_t row = 0; row < PLOT_HEIGHT; row++) {
            covered_by(row, PLOT_HEIGHT, map->width, &first, &end);
            float largest = -INFINITY;
            for (uint64_t i = first; i < end; i++)
                largest = fmaxf(largest, map->largest[i]);
            map->sorted[column * PLOT_HEIGHT + row] = map->levels[column][row] =
                level_of(map, largest);
        }
    }
    return BFLY_OK;
}

static int compare_floats(const void *left, const void *right)
{
    float a = *(const float *)left;
    float b = *(const float *)right;
    return (a > b) - (a < b);
}

/* DEPTH_DB, in the units of the levels. */
static double depth(const bfly_settings *settings)
{
    if (!holds_levels(settings))
        return INFINITY;
    if (settings->log == BFLY_LOG_NONE)
        return DEPTH_DB;
    double per_decade = settings->log == BFLY_LOG_LN   ? M_LN10
                        : settings->log == BFLY_LOG_DB ? 10
                                                       : 1;
    double decades = DEPTH_DB / (settings->kind == BFLY_KIND_POWER ? 10.0 : 20.0);
    return decades * per_decade / settings->divisor;
}

static const char *level_label(const bfly_settings *settings)
{
    if (bfly_outputs_have(settings->outputs, BFLY_SUMS_POWERS))
        return density_label(settings);
    if (!holds_levels(settings))
        return "Value";
    if (settings->normalize == BFLY_NORMALIZE_MEAN || settings->moving_mean)
        return "Difference from the band's mean";
    if (settings->normalize != BFLY_NORMALIZE_NONE)
        return "Deviations from the band's mean";
    if (settings->log == BFLY_LOG_NONE)
        return "Power (dB)";
    if (settings->shift != 0 || settings->divisor != 1)
        return "Scaled log-mel";
    return settings->log == BFLY_LOG_DB   ? "Log-mel (dB)"
           : settings->log == BFLY_LOG_LN ? "Log-mel (ln)"
                                          : "Log-mel (log10)";
}

static void paint(canvas *picture, heat_map *map)
{
    qsort(map->sorted, PIXEL_COUNT, sizeof map->sorted[0], compare_floats);
    plot_axis scale = {.label = level_label(map->settings), .high = map->sorted[PIXEL_COUNT - 1]};
    if (map->sorted[0] == scale.high) {
        canvas_fill(picture, PLOT_LEFT, PLOT_TOP, PLOT_WIDTH, PLOT_HEIGHT, colour_of_level(0));
        plot_notice(picture, "Every value is the same, as for silence", colour_of_level(1));
        return;
    }
    double dark = map->sorted[PIXEL_COUNT * DARKEST_PERCENT / 100];
    scale.low = fmax(dark < scale.high ? dark : map->sorted[0], scale.high - depth(map->settings));

    colour palette[PALETTE_SIZE];
    for (int i = 0; i < PALETTE_SIZE; i++)
        palette[i] = colour_of_level(i / (PALETTE_SIZE - 1.0));
    for (int column = 0; column < PLOT_WIDTH; column++) {
        for (int row = 0; row < PLOT_HEIGHT; row++) {
            double share = fmin(fmax(axis_share(&scale, map->levels[column][row]), 0), 1);
            picture->pixels[PLOT_BOTTOM - 1 - row][PLOT_LEFT + column] =
                palette[lround(share * (PALETTE_SIZE - 1))];
        }
    }
    plot_colour_bar(picture, &scale);
}

static plot_axis time_axis(const heat_map *map)
{
    const bfly_settings *settings = map->settings;
    double frames = (double)BFLY_MAX(map->frame_count, 1);
    if (settings->segment > 0)
        return (plot_axis){.label = "Time (s)",
                           .high = fmax((double)map->array->shape.shape[0], 1) * settings->segment};
    if (!settings->rate || map->array->notes->of_rows)
        return (plot_axis){.label = "Row", .high = frames};
    frames *= settings->stack_hop ? settings->stack_hop : settings->stack;
    return (plot_axis){.label = "Time (s)", .high = frames * settings->hop / settings->rate};
}

/* Each band or bin is centred on its own frequency. */
static plot_axis frequency_axis(const heat_map *map)
{
    const bfly_settings *settings = map->settings;
    if (settings->n_mfcc || (settings->n_mels && map->width != (size_t)settings->n_mels))
        return (plot_axis){"Column", -0.5, (double)map->width - 0.5, NULL};
    if (settings->bank == BFLY_BANK_SUPPLIED)
        return (plot_axis){"Band", -0.5, (double)map->width - 0.5, NULL};
    if (bfly_outputs_have(settings->outputs, BFLY_USES_BANK)) {
        double low = bfly_mel_from_hz(settings, settings->fmin);
        double high = bfly_mel_from_hz(settings, settings->fmax);
        double half_band = (high - low) / (settings->n_mels + 1) / 2;
        return (plot_axis){"Frequency (Hz, mel scale)", bfly_hz_from_mel(settings, low + half_band),
                           bfly_hz_from_mel(settings, high - half_band), settings};
    }
    double bin = settings->rate ? (double)settings->rate / settings->n_fft : 1;
    return (plot_axis){settings->rate ? "Frequency (Hz)" : "Bin", -bin / 2,
                       ((double)map->width - 0.5) * bin, NULL};
}

static bfly_status draw(canvas *picture, heat_map *map, bfly_error *error)
{
    if (map->frame_count == 0) {
        plot_notice(picture, "No frames: the audio is too short", TEXT_INK);
    } else {
        BFLY_TRY(reduce(map, error));
        paint(picture, map);
    }
    plot_axis across = time_axis(map);
    plot_axis up = frequency_axis(map);
    plot_axes(picture, &across, &up);
    return BFLY_OK;
}

bfly_status draw_spectrogram(canvas *picture, const finished_array *array, bfly_error *error)
{
    size_t width = finished_array_width(array);
    heat_map *map = calloc(1, sizeof *map);
    float *rows = calloc(3 * width, sizeof *rows);
    bfly_status status = map && rows ? BFLY_OK : BFLY_FAIL_MEMORY(error);
    if (status == BFLY_OK) {
        map->array = array;
        map->settings = &array->notes->settings;
        map->frame_count = finished_array_rows(array);
        map->width = width;
        map->largest = rows;
        map->frame = rows + width;
        status = draw(picture, map, error);
    }
    free(rows);
    free(map);
    return status;
}
