/* Reading settings by way of their table. For the settings' own files, and for checking flags. */
#ifndef BFLY_CORE_BASE_SETTINGS_TEXT_H
#define BFLY_CORE_BASE_SETTINGS_TEXT_H

#include "core/base/settings.h"

double bfly_setting_get(const bfly_setting *setting, const bfly_settings *settings);
void bfly_setting_set(const bfly_setting *setting, bfly_settings *settings, double value);

/* Applies name=value pairs, and sets the bit of `*given` for the row of each. */
bfly_status bfly_settings_parse(const char *text, bfly_settings *settings, uint64_t *given,
                                bfly_error *error);

#endif
