/* Settings on their way to being resolved. A `field` points into the draft's settings. */
#ifndef BFLY_CORE_BASE_SETTINGS_DRAFT_H
#define BFLY_CORE_BASE_SETTINGS_DRAFT_H

#include "core/base/settings_table.h"

typedef struct bfly_draft {
    bfly_settings *settings;
    bfly_setting_rows given; /* by the request itself, and not by its preset */
} bfly_draft;

bool bfly_draft_gave(const bfly_draft *draft, const void *field);

/* For a setting that can have no effect: makes it neutral, so that it is in no text or hash. If the
 * request gave it another value, that is a mistake, and `reason` ends the message. */
bfly_status bfly_draft_drop(bfly_draft *draft, void *field, const char *reason, bfly_error *error);

/* The same for a setting of 0.1.0, whose texts and hashes have it as 0. */
bfly_status bfly_draft_zero(bfly_draft *draft, void *field, const char *reason, bfly_error *error);

#endif
