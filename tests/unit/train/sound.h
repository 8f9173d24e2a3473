/* Voice-like audio, channels to pass it through, and an independent measure of features. */
#ifndef BFLY_TESTS_UNIT_TRAIN_SOUND_H
#define BFLY_TESTS_UNIT_TRAIN_SOUND_H

#include "core/train/train.h"

enum {
    SOUND_RATE = 16000,
    SOUND_LENGTH = 3 * SOUND_RATE,
};

typedef struct sound {
    float samples[SOUND_LENGTH];
    int32_t rate;
    int64_t count;
} sound;

/* Each makes a new sound, which lasts until sounds_free(). */
const sound *sound_voice(uint64_t seed, int64_t syllable_length);
const sound *sound_handset(const sound *clean); /* weak below 300 Hz and above 3400 Hz */
const sound *sound_noisy(const sound *clean, double decibels_down);
const sound *sound_delayed(const sound *clean, int64_t delay, float gain);
const sound *sound_reverberant(const sound *clean);
const sound *sound_clipped(const sound *clean, float peak);
const sound *sound_with_pauses(const sound *clean); /* 40 dB down for a third of the time */
const sound *sound_at_half_rate(const sound *clean);
void sounds_free(void);

bfly_train_clip sound_clip(const sound *audio, const char *name, bfly_clip_role role);

/* The mean absolute difference between the log features of `input` under `model`, which may be
 * NULL, and those of `target` under none. Both are at SOUND_RATE, which `preset` takes as its own.
 */
double feature_error(const char *preset, const bfly_checkpoint *model, const sound *input,
                     const sound *target);

#endif
