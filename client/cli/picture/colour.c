/* The colour map is a path through Oklab, a space in which distance follows perception: lightness
 * rises in a straight line, while the hue turns from blue to yellow. */
#include <math.h>

#include "client/cli/picture/canvas.h"

static const double darkest = 0.16, lightest = 0.98;

/* At equal steps of level. Each chroma is about as much as sRGB can show there. */
static const struct {
    double chroma, degrees;
} path[] = {{0.040, 280}, {0.110, 292}, {0.150, 312}, {0.160, 340}, {0.175, 368},
            {0.175, 395}, {0.160, 420}, {0.155, 446}, {0.090, 468}};

static uint8_t srgb_from_linear(double light)
{
    light = fmin(fmax(light, 0), 1);
    double encoded = light < 0.0031308 ? 12.92 * light : 1.055 * pow(light, 1 / 2.4) - 0.055;
    return (uint8_t)lround(encoded * UINT8_MAX);
}

static colour srgb_from_oklab(double lightness, double a, double b)
{
    double long_cones = pow(lightness + 0.3963377774 * a + 0.2158037573 * b, 3);
    double medium_cones = pow(lightness - 0.1055613458 * a - 0.0638541728 * b, 3);
    double short_cones = pow(lightness - 0.0894841775 * a - 1.2914855480 * b, 3);
    return (colour){
        srgb_from_linear(4.07674166 * long_cones - 3.30771159 * medium_cones +
                         0.23096993 * short_cones),
        srgb_from_linear(-1.26843800 * long_cones + 2.60975740 * medium_cones -
                         0.34131940 * short_cones),
        srgb_from_linear(-0.00419609 * long_cones - 0.70341861 * medium_cones +
                         1.70761470 * short_cones),
    };
}

colour colour_of_level(double level)
{
    level = fmin(fmax(level, 0), 1);
    size_t steps = BFLY_COUNT(path) - 1;
    size_t step = BFLY_MIN((size_t)(level * (double)steps), steps - 1);
    double along = level * (double)steps - (double)step;
    double chroma = path[step].chroma + along * (path[step + 1].chroma - path[step].chroma);
    double degrees = path[step].degrees + along * (path[step + 1].degrees - path[step].degrees);
    double hue = degrees * M_PI / 180;
    return srgb_from_oklab(darkest + level * (lightest - darkest), chroma * cos(hue),
                           chroma * sin(hue));
}
