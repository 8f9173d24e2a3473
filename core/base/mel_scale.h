/* The mel scale that the settings choose. These are pure, and may be called from any thread. */
#ifndef BFLY_CORE_BASE_MEL_SCALE_H
#define BFLY_CORE_BASE_MEL_SCALE_H

#include "core/base/settings.h"

double bfly_mel_from_hz(const bfly_settings *settings, double hz);
double bfly_hz_from_mel(const bfly_settings *settings, double mel);

#endif
