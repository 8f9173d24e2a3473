/* The work of whole clips: converting them if need be, and finding what is wrong with bad ones. */
#ifndef BFLY_DAEMON_COMPUTE_CLIPS_H
#define BFLY_DAEMON_COMPUTE_CLIPS_H

#include "core/frontend/intake.h"
#include "daemon/compute/work.h"

/* Equal clips, one after another. */
typedef struct clip_audio {
    bfly_conversion conversion;
    const uint8_t *bytes;
    int64_t clip_count;
    int64_t length; /* of each, in samples */
} clip_audio;

/* In floats, and as doubles because settings and a length that are each allowed can overflow. */
typedef struct clip_sizes {
    double frames, psd, peaks;
    double scratch_bytes;
} clip_sizes;

/* A zeroed one may be cleared. */
typedef struct clip_work {
    work work;
    clip_audio audio;
    float *target;    /* room for the outputs, one after another; NULL to allocate it */
    bool mix_cancels; /* part of the outcome */

    bfly_intake intake;
    float *converted;
    float *allocated;
    int64_t converted_clips;
    int64_t checked_samples;
} clip_work;

/* The frames that the audio yields. It does not point to any samples. */
bfly_extent clips_extent(const bfly_settings *settings, const clip_audio *audio);
clip_sizes clips_sizes(const bfly_settings *settings, const clip_audio *audio);

/* What converting or checking the samples takes, in frames' worth of time. */
double clips_conversion_cost(const bfly_settings *settings, const clip_audio *audio);

/* The first two members of a work_kind, for the `work` of a clip_work. */
bfly_status clips_prepare(work *item, bfly_error *error);
bfly_status clips_finish(work *item, bfly_error *error);

void clips_clear(clip_work *self);

#endif
