/* Window functions. Pure: any thread may call it. */
#ifndef BFLY_CORE_FRONTEND_WINDOW_H
#define BFLY_CORE_FRONTEND_WINDOW_H

#include <stdint.h>

#include "core/base/settings.h"

/* Point `index` of the settings' window, which is `win` long. */
double bfly_window_value(const bfly_settings *settings, int32_t index);

#endif
