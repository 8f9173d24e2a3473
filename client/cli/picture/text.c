/* Letters as pen strokes, so that a picture needs no font file and is the same on every machine.
 *
 * A glyph is a path in the manner of SVG: M moves, L draws a line, and Q draws a curve by way of a
 * control point. The baseline is at 0, small letters reach 7, and capitals 10. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "client/cli/picture/canvas.h"

#define UNIT (TEXT_HEIGHT / 10.0) /* pixels */
#define SPACING 2.4               /* units between glyphs */
#define PEN 1.4                   /* pixels */
#define BOWL_LEFT "M5 5 Q4.4 7 2.5 7 Q0 7 0 3.5 Q0 0 2.5 0 Q4.4 0 5 2 "
#define BOWL_RIGHT "M0 5 Q.6 7 2.5 7 Q5 7 5 3.5 Q5 0 2.5 0 Q.6 0 0 2 "
#define ARCH "M0 4.6 Q.8 7 2.8 7 Q5 7 5 4.6 L5 0 "
#define RING "M4 10 Q0 10 0 5 Q0 0 4 0 Q8 0 8 5 Q8 10 4 10 "
#define STEM_AND_LOOP "M0 0 L0 10 L3 10 Q6 10 6 7.3 Q6 4.6 3 4.6 L0 4.6 "

enum {
    CURVE_STEPS = 6,
};

typedef struct glyph {
    double width;
    const char *path;
} glyph;

static const glyph glyphs[128] = {
    [' '] = {1.8, ""},
    ['#'] = {6, "M1 0 L2.5 10 M3.5 0 L5 10 M0 3 L6 3 M0 7 L6 7"},
    ['\''] = {0, "M0 10 L0 7"},
    ['('] = {2, "M2 11 Q0 8 0 4.5 Q0 1 2 -2"},
    [')'] = {2, "M0 11 Q2 8 2 4.5 Q2 1 0 -2"},
    ['+'] = {6, "M0 4.5 L6 4.5 M3 1.5 L3 7.5"},
    [','] = {.8, "M.8 .8 Q.8 -.8 0 -1.8"},
    ['-'] = {3.5, "M0 4.2 L3.5 4.2"},
    ['.'] = {.4, "M0 0 L.4 0 L.4 .5 L0 .5"},
    ['/'] = {3.5, "M0 -1 L3.5 10.5"},
    ['0'] = {5.4, "M2.7 10 Q0 10 0 5 Q0 0 2.7 0 Q5.4 0 5.4 5 Q5.4 10 2.7 10"},
    ['1'] = {5, "M.3 8.2 L2.7 10 L2.7 0 M.2 0 L5 0"},
    ['2'] = {5.4, "M.2 8.4 Q1 10 2.7 10 Q5.2 10 5.2 7.5 Q5.2 6 3.2 3.8 L0 0 L5.4 0"},
    ['3'] = {5.4, "M.3 9 Q1.2 10 2.6 10 Q5 10 5 7.8 Q5 5.4 2 5.4 Q5.4 5.4 5.4 2.7 Q5.4 0 2.5 0 "
                  "Q1 0 0 1"},
    ['4'] = {5.8, "M4.4 0 L4.4 10 L0 2.8 L5.8 2.8"},
    ['5'] = {5.4, "M5 10 L.8 10 L.4 5.6 Q1.4 6.3 2.5 6.3 Q5.4 6.3 5.4 3.2 Q5.4 0 2.4 0 Q1 0 0 .9"},
    ['6'] = {5.4, "M4.8 9.6 Q4 10 3.2 10 Q0 10 0 4.4 Q0 0 2.8 0 Q5.4 0 5.4 3.1 Q5.4 6.2 2.8 6.2 "
                  "Q.8 6.2 0 4"},
    ['7'] = {5.4, "M0 10 L5.4 10 L1.8 0"},
    ['8'] = {5.4, "M2.7 5.4 Q.3 5.6 .3 7.7 Q.3 10 2.7 10 Q5.1 10 5.1 7.7 Q5.1 5.6 2.7 5.4 "
                  "Q0 5.2 0 2.7 Q0 0 2.7 0 Q5.4 0 5.4 2.7 Q5.4 5.2 2.7 5.4"},
    ['9'] = {5.4, "M.6 .4 Q1.4 0 2.2 0 Q5.4 0 5.4 5.6 Q5.4 10 2.6 10 Q0 10 0 6.9 Q0 3.8 2.6 3.8 "
                  "Q4.6 3.8 5.4 6"},
    [':'] = {.4, "M0 0 L.4 0 L.4 .5 L0 .5 M0 6 L.4 6 L.4 6.5 L0 6.5"},
    ['='] = {6, "M0 3 L6 3 M0 6.3 L6 6.3"},
    ['?'] = {4.6,
             "M0 9 Q1 10 2.3 10 Q4.6 10 4.6 8 Q4.6 6.8 3.4 5.8 Q2.2 4.8 2.2 3.2 M2.2 .5 L2.2 0"},
    ['A'] = {7.6, "M0 0 L3.8 10 L7.6 0 M1.3 3.2 L6.3 3.2"},
    ['B'] = {6,
             "M0 5.4 L3 5.4 Q5.6 5.4 5.6 7.7 Q5.6 10 3 10 L0 10 L0 0 L3 0 Q6 0 6 2.7 Q6 5.4 3 5.4"},
    ['C'] = {7, "M7 8.8 Q6 10 4.2 10 Q0 10 0 5 Q0 0 4.2 0 Q6 0 7 1.2"},
    ['D'] = {7, "M0 0 L0 10 L2.4 10 Q7 10 7 5 Q7 0 2.4 0 L0 0"},
    ['E'] = {5.5, "M5.5 10 L0 10 L0 0 L5.5 0 M0 5.2 L5 5.2"},
    ['F'] = {5.2, "M5.2 10 L0 10 L0 0 M0 5.2 L4.7 5.2"},
    ['G'] = {7.5, "M7.2 8.8 Q6 10 4.2 10 Q0 10 0 5 Q0 0 4.2 0 Q6.2 0 7.5 1 L7.5 4.6 L4.5 4.6"},
    ['H'] = {6.6, "M0 0 L0 10 M6.6 0 L6.6 10 M0 5.2 L6.6 5.2"},
    ['I'] = {2.4, "M1.2 0 L1.2 10 M0 0 L2.4 0 M0 10 L2.4 10"},
    ['J'] = {3.6, "M3.6 10 L3.6 2.5 Q3.6 0 1.6 0 Q.6 0 0 .6"},
    ['K'] = {6, "M0 0 L0 10 M5.7 10 L.4 5.2 L6 0"},
    ['L'] = {5.2, "M0 10 L0 0 L5.2 0"},
    ['M'] = {8.4, "M0 0 L0 10 L4.2 1.6 L8.4 10 L8.4 0"},
    ['N'] = {6.6, "M0 0 L0 10 L6.6 0 L6.6 10"},
    ['O'] = {8, RING},
    ['P'] = {6, STEM_AND_LOOP},
    ['Q'] = {8, RING "M4.8 2 L7.8 -1.4"},
    ['R'] = {6.2, STEM_AND_LOOP "M3 4.6 L6.2 0"},
    ['S'] =
        {6, "M5.6 9.1 Q4.5 10 3 10 Q.2 10 .2 7.6 Q.2 5.8 3 5.2 Q6 4.5 6 2.5 Q6 0 2.9 0 Q1.1 0 0 1"},
    ['T'] = {7, "M0 10 L7 10 M3.5 10 L3.5 0"},
    ['U'] = {6.6, "M0 10 L0 3.5 Q0 0 3.3 0 Q6.6 0 6.6 3.5 L6.6 10"},
    ['V'] = {7.4, "M0 10 L3.7 0 L7.4 10"},
    ['W'] = {10.4, "M0 10 L2.5 0 L5.2 9.6 L7.9 0 L10.4 10"},
    ['X'] = {6.6, "M0 0 L6.6 10 M0 10 L6.6 0"},
    ['Y'] = {6.8, "M0 10 L3.4 4.6 L6.8 10 M3.4 4.6 L3.4 0"},
    ['Z'] = {6.4, "M.2 10 L6.4 10 L0 0 L6.4 0"},
    ['['] = {2, "M2 11 L0 11 L0 -2 L2 -2"},
    [']'] = {2, "M0 11 L2 11 L2 -2 L0 -2"},
    ['_'] = {5.5, "M0 -1.6 L5.5 -1.6"},
    ['a'] = {5, "M.5 6.4 Q1.5 7 2.6 7 Q5 7 5 4.6 L5 0 M5 4 L2.8 4 Q0 4 0 2 Q0 0 2 0 Q4.2 0 5 2.2"},
    ['b'] = {5, BOWL_RIGHT "M0 10.4 L0 0"},
    ['c'] = {4.6, "M4.6 6.4 Q3.8 7 2.9 7 Q0 7 0 3.5 Q0 0 2.9 0 Q3.8 0 4.6 .6"},
    ['d'] = {5, BOWL_LEFT "M5 10.4 L5 0"},
    ['e'] = {5.2, "M0 3.8 L5.2 3.8 Q5.2 7 2.7 7 Q0 7 0 3.5 Q0 0 3 0 Q4 0 4.9 .5"},
    ['f'] = {3.6, "M1.2 0 L1.2 8.4 Q1.2 10.4 3.6 10.4 M0 7 L3.4 7"},
    ['g'] = {5, BOWL_LEFT "M5 7 L5 0 Q5 -3 2.4 -3 Q1.4 -3 .5 -2.5"},
    ['h'] = {5, ARCH "M0 10.4 L0 0"},
    ['i'] = {0, "M0 0 L0 7 M0 9.7 L0 10.2"},
    ['j'] = {1.4, "M1.4 7 L1.4 -1.4 Q1.4 -3 -.2 -3 M1.4 9.7 L1.4 10.2"},
    ['k'] = {4.6, "M0 0 L0 10.4 M4.3 7 L.4 3.7 L4.6 0"},
    ['l'] = {0, "M0 0 L0 10.4"},
    ['m'] = {8.4, "M0 0 L0 7 M0 4.8 Q.6 7 2.3 7 Q4.2 7 4.2 4.8 L4.2 0 M4.2 4.8 Q4.8 7 6.5 7 "
                  "Q8.4 7 8.4 4.8 L8.4 0"},
    ['n'] = {5, ARCH "M0 7 L0 0"},
    ['o'] = {5.4, "M2.7 7 Q0 7 0 3.5 Q0 0 2.7 0 Q5.4 0 5.4 3.5 Q5.4 7 2.7 7"},
    ['p'] = {5, BOWL_RIGHT "M0 7 L0 -3"},
    ['q'] = {5, BOWL_LEFT "M5 7 L5 -3"},
    ['r'] = {3.2, "M0 0 L0 7 M0 4.4 Q.8 7 3.2 7"},
    ['s'] = {4.5, "M4.2 6.5 Q3.3 7 2.2 7 Q.1 7 .1 5.3 Q.1 4 2.2 3.6 Q4.5 3.1 4.5 1.8 Q4.5 0 2.2 0 "
                  "Q1 0 0 .6"},
    ['t'] = {3.6, "M1.1 9.2 L1.1 1.8 Q1.1 0 3.6 0 M0 7 L3.6 7"},
    ['u'] = {5, "M0 7 L0 2.4 Q0 0 2.2 0 Q4.2 0 5 2.4 M5 7 L5 0"},
    ['v'] = {5.4, "M0 7 L2.7 0 L5.4 7"},
    ['w'] = {8, "M0 7 L1.9 0 L4 6.8 L6.1 0 L8 7"},
    ['x'] = {5, "M0 0 L5 7 M0 7 L5 0"},
    ['y'] = {5.4, "M0 7 L2.8 0 M5.4 7 L2.3 -1.4 Q1.7 -3 .4 -3"},
    ['z'] = {4.8, "M.1 7 L4.8 7 L0 0 L4.8 0"},
};

/* What U+00C0 to U+00FF are without their accents. */
static const char plain_letters[] =
    "AAAAAAACEEEEIIIIDNOOOOOxOUUUUY?saaaaaaaceeeeiiiidnooooo?ouuuuy?y";

typedef struct pen {
    canvas *picture;
    point origin; /* of the glyph, in pixels */
    bool upwards;
} pen;

/* Takes one character from `*text`. */
static const glyph *next_glyph(const char **text)
{
    const unsigned char *bytes = (const unsigned char *)*text;
    size_t length = 1;
    while ((bytes[length] & 0xC0) == 0x80)
        length++;
    *text += length;
    unsigned code = bytes[0];
    if (code == 0xC3 && length > 1)
        code = (unsigned char)plain_letters[bytes[1] & 0x3F];
    return &glyphs[code < BFLY_COUNT(glyphs) && glyphs[code].path ? code : '?'];
}

/* Whole pixels, so that upright strokes are equally sharp in every glyph. */
static double advance(const glyph *shape)
{
    return round((shape->width + SPACING) * UNIT);
}

double text_width(const char *text)
{
    double width = 0;
    while (*text)
        width += advance(next_glyph(&text));
    return fmax(width - SPACING * UNIT, 0);
}

static point next_point(const pen *hand, const char **path)
{
    char *end = NULL;
    double along = strtod(*path, &end) * UNIT;
    double up = strtod(end, &end) * UNIT;
    *path = end;
    return hand->upwards ? (point){hand->origin.x - up, hand->origin.y - along}
                         : (point){hand->origin.x + along, hand->origin.y - up};
}

static point between(point from, point to, double share)
{
    return (point){from.x + share * (to.x - from.x), from.y + share * (to.y - from.y)};
}

static void trace_curve(canvas *picture, point from, point control, point to)
{
    point last = from;
    for (int step = 1; step <= CURVE_STEPS; step++) {
        double share = (double)step / CURVE_STEPS;
        point next = between(between(from, control, share), between(control, to, share), share);
        canvas_trace(picture, last, next, PEN);
        last = next;
    }
}

static void trace_glyph(const pen *hand, const char *path)
{
    point at = hand->origin;
    while (*path) {
        char command = *path++;
        if (command == ' ')
            continue;
        point control = next_point(hand, &path);
        point to = command == 'Q' ? next_point(hand, &path) : control;
        if (command == 'Q')
            trace_curve(hand->picture, at, control, to);
        else if (command == 'L')
            canvas_trace(hand->picture, at, to, PEN);
        at = to;
    }
}

void text_trace(canvas *picture, point at, text_anchor anchor, const char *text)
{
    double before = text_width(text) * (anchor == TEXT_FROM ? 0 : anchor == TEXT_UP_TO ? 1 : 0.5);
    pen hand = {.picture = picture, .upwards = anchor == TEXT_UPWARDS};
    point start = hand.upwards ? (point){at.x + TEXT_HEIGHT / 2.0, at.y + before}
                               : (point){at.x - before, at.y + TEXT_HEIGHT / 2.0};
    hand.origin = (point){floor(start.x) + 0.5, floor(start.y) + 0.5};
    while (*text) {
        const glyph *shape = next_glyph(&text);
        trace_glyph(&hand, shape->path);
        if (hand.upwards)
            hand.origin.y -= advance(shape);
        else
            hand.origin.x += advance(shape);
    }
}
