#include "core/base/mel_scale.h"

#include <math.h>

/* Slaney's scale is linear up to a knee, and logarithmic above it. */
#define KNEE_HZ 1000.0
#define KNEE_MEL 15.0
#define LOG_STEP (log(6.4) / 27)

double bfly_mel_from_hz(const bfly_settings *settings, double hz)
{
    if (settings->mel_scale == BFLY_MEL_HTK)
        return 1127 * log1p(hz / 700);
    return hz < KNEE_HZ ? hz * KNEE_MEL / KNEE_HZ : KNEE_MEL + log(hz / KNEE_HZ) / LOG_STEP;
}

double bfly_hz_from_mel(const bfly_settings *settings, double mel)
{
    if (settings->mel_scale == BFLY_MEL_HTK)
        return 700 * expm1(mel / 1127);
    return mel < KNEE_MEL ? mel * KNEE_HZ / KNEE_MEL : KNEE_HZ * exp((mel - KNEE_MEL) * LOG_STEP);
}
