/* Window functions. Pure: any thread may call it. */
#ifndef BFLY_CORE_FRONTEND_WINDOW_H
#define BFLY_CORE_FRONTEND_WINDOW_H

#include <stdint.h>

#include "core/base/settings.h"

/* Point `index` of the settings' window, which is `win` long. */
double bfly_window_value(const bfly_settings *settings, int32_t index);

/* The Kaiser window at `position`, which is 0 at its centre and +-1 at its ends. Beyond those it
 * keeps their value. */
double bfly_kaiser(double beta, double position);

#endif
