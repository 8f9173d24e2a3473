/* A picture in memory, with smooth lines and text. Coordinates are pixels from the top left corner.
 * A canvas belongs to one thread. */
#ifndef BFLY_CLIENT_CLI_PICTURE_CANVAS_H
#define BFLY_CLIENT_CLI_PICTURE_CANVAS_H

#include <stdint.h>
#include <stdio.h>

#include "core/base/status.h"

enum {
    CANVAS_WIDTH = 1200,
    CANVAS_HEIGHT = 500,
    TEXT_HEIGHT = 12, /* of a capital */
};

typedef struct colour {
    uint8_t red, green, blue;
} colour;

typedef struct point {
    double x, y;
} point;

typedef struct canvas {
    colour pixels[CANVAS_HEIGHT][CANVAS_WIDTH];
    uint8_t traced[CANVAS_HEIGHT][CANVAS_WIDTH]; /* the coverage of lines that await their ink */
} canvas;

/* A white one, to be released with free(). NULL if there is no memory. */
canvas *canvas_create(void);

/* The rectangle must lie within the canvas. */
void canvas_fill(canvas *picture, int left, int top, int width, int height, colour fill);

/* Lines are traced first and inked together, so that they are no darker where they meet. */
void canvas_trace(canvas *picture, point from, point to, double thickness);
void canvas_ink(canvas *picture, colour ink);

bfly_status canvas_write_png(const canvas *picture, FILE *target, bfly_error *error);

typedef enum text_anchor {
    TEXT_FROM,    /* it starts at the point */
    TEXT_AROUND,  /* it is centred on it */
    TEXT_UP_TO,   /* it ends there */
    TEXT_UPWARDS, /* it is centred, and reads from bottom to top */
} text_anchor;

/* Traces UTF-8 text, with `at` half-way up its capitals. Accents are left off, and what else is not
 * ASCII is drawn as a question mark. */
void text_trace(canvas *picture, point at, text_anchor anchor, const char *text);
double text_width(const char *text);

/* From black through violet and orange to pale yellow, as `level` goes from 0 to 1. Equal steps
 * look equally large, in grey too. */
colour colour_of_level(double level);

#endif
