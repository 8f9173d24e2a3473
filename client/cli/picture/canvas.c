#include "client/cli/picture/canvas.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

canvas *canvas_create(void)
{
    canvas *picture = calloc(1, sizeof *picture);
    if (picture)
        memset(picture->pixels, UINT8_MAX, sizeof picture->pixels);
    return picture;
}

void canvas_fill(canvas *picture, int left, int top, int width, int height, colour fill)
{
    for (int y = top; y < top + height; y++)
        for (int x = left; x < left + width; x++)
            picture->pixels[y][x] = fill;
}

static double distance_to_line(point spot, point from, point to)
{
    point line = {to.x - from.x, to.y - from.y};
    point offset = {spot.x - from.x, spot.y - from.y};
    double square = line.x * line.x + line.y * line.y;
    double along = square > 0 ? (offset.x * line.x + offset.y * line.y) / square : 0;
    along = fmin(fmax(along, 0), 1);
    return hypot(offset.x - along * line.x, offset.y - along * line.y);
}

static int pixel_within(double position, int size)
{
    return (int)fmin(fmax(position, 0), size - 1);
}

void canvas_trace(canvas *picture, point from, point to, double thickness)
{
    double reach = thickness / 2 + 0.5;
    int left = pixel_within(fmin(from.x, to.x) - reach, CANVAS_WIDTH);
    int right = pixel_within(fmax(from.x, to.x) + reach, CANVAS_WIDTH);
    int top = pixel_within(fmin(from.y, to.y) - reach, CANVAS_HEIGHT);
    int bottom = pixel_within(fmax(from.y, to.y) + reach, CANVAS_HEIGHT);
    for (int y = top; y <= bottom; y++) {
        for (int x = left; x <= right; x++) {
            double depth = reach - distance_to_line((point){x + 0.5, y + 0.5}, from, to);
            uint8_t coverage = (uint8_t)(fmin(fmax(depth, 0), 1) * UINT8_MAX);
            picture->traced[y][x] = BFLY_MAX(picture->traced[y][x], coverage);
        }
    }
}

static uint8_t blend(uint8_t paper, uint8_t ink, uint8_t coverage)
{
    return (uint8_t)(paper + (ink - paper) * coverage / UINT8_MAX);
}

void canvas_ink(canvas *picture, colour ink)
{
    for (int y = 0; y < CANVAS_HEIGHT; y++) {
        for (int x = 0; x < CANVAS_WIDTH; x++) {
            colour *paper = &picture->pixels[y][x];
            uint8_t coverage = picture->traced[y][x];
            if (coverage)
                *paper = (colour){blend(paper->red, ink.red, coverage),
                                  blend(paper->green, ink.green, coverage),
                                  blend(paper->blue, ink.blue, coverage)};
        }
    }
    memset(picture->traced, 0, sizeof picture->traced);
}

bfly_status canvas_write_png(const canvas *picture, FILE *target, bfly_error *error)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = CANVAS_WIDTH,
                       .height = CANVAS_HEIGHT,
                       .format = PNG_FORMAT_RGB};
    if (!png_image_write_to_stdio(&image, target, 0, picture->pixels, 0, NULL))
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot write the picture: %s", image.message);
    return BFLY_OK;
}
