#ifndef BFLY_CORE_BASE_SETTINGS_AUDIO_H
#define BFLY_CORE_BASE_SETTINGS_AUDIO_H

#include "core/base/settings_draft.h"

/* For the outputs that are audio, once the framing is derived: refuses what cannot be undone.
 * The numbers are those of bfly_settings_request. */
bfly_status bfly_draft_derive_audio(bfly_draft *draft, int32_t input_rate, int32_t row_length,
                                    bfly_error *error);

/* Whether a spectrum of so many bins a frame is one of these settings'. */
bfly_status bfly_spectrum_width_check(const bfly_settings *settings, uint64_t width,
                                      bfly_error *error);

#endif
