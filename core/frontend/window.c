#include "core/frontend/window.h"

#include <math.h>

double bfly_window_value(const bfly_settings *settings, int32_t index)
{
    /* As in scipy and torch, a window of one point lets that point through. */
    if (settings->win == 1)
        return 1;

    double periodic = 2 * M_PI * index / settings->win;
    double symmetric = 2 * M_PI * index / (settings->win - 1);
    switch (settings->window) {
    case BFLY_WINDOW_HANN:
        return 0.5 - 0.5 * cos(periodic);
    case BFLY_WINDOW_HANN_SYMMETRIC:
        return 0.5 - 0.5 * cos(symmetric);
    case BFLY_WINDOW_POVEY:
        return pow(0.5 - 0.5 * cos(symmetric), 0.85);
    case BFLY_WINDOW_HAMMING:
        return 0.54 - 0.46 * cos(periodic);
    case BFLY_WINDOW_HAMMING_SYMMETRIC:
        return 0.54 - 0.46 * cos(symmetric);
    case BFLY_WINDOW_BLACKMAN:
        return 0.42 - 0.5 * cos(periodic) + 0.08 * cos(2 * periodic);
    case BFLY_WINDOW_BLACKMAN_SYMMETRIC:
        return 0.42 - 0.5 * cos(symmetric) + 0.08 * cos(2 * symmetric);
    case BFLY_WINDOW_KAISER:
        return bfly_kaiser(settings->window_beta, periodic / M_PI - 1);
    case BFLY_WINDOW_KAISER_SYMMETRIC:
        return bfly_kaiser(settings->window_beta, symmetric / M_PI - 1);
    case BFLY_WINDOW_FLAT_TOP:
        return 0.21557895 - 0.41663158 * cos(periodic) + 0.277263158 * cos(2 * periodic) -
               0.083578947 * cos(3 * periodic) + 0.006947368 * cos(4 * periodic);
    case BFLY_WINDOW_ROOT_HANN:
        return sin(periodic / 2);
    case BFLY_WINDOW_VORBIS:
        return sin(M_PI / 2 * pow(sin(M_PI * (index + 0.5) / settings->win), 2));
    default:
        return 1;
    }
}

/* The modified Bessel function I0, by its power series. */
static double bessel(double x)
{
    double sum = 1;
    double term = 1;
    for (int k = 1; term > 1e-17 * sum; k++) {
        term *= x * x / (4.0 * k * k);
        sum += term;
    }
    return sum;
}

double bfly_kaiser(double beta, double position)
{
    return bessel(beta * sqrt(fmax(1 - position * position, 0))) / bessel(beta);
}
