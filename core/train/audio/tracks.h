/* A job's clips, matched with each other and read at the front end's rate. Any thread may call
 * these. Positions and lengths are in samples at that rate. */
#ifndef BFLY_CORE_TRAIN_AUDIO_TRACKS_H
#define BFLY_CORE_TRAIN_AUDIO_TRACKS_H

#include "core/train/types.h"

/* What inputs are compared with. */
typedef enum bfly_pairing {
    BFLY_PAIRED,    /* a target each, frame by frame */
    BFLY_UNPAIRED,  /* the long-term spectrum of all the targets */
    BFLY_UNCHANGED, /* their own exact features */
} bfly_pairing;

bfly_pairing bfly_pairing_of(const bfly_train_options *options);

typedef struct bfly_track {
    const bfly_train_clip *clip;
    const bfly_train_clip *partner; /* of an input in a pair: its target */
    int64_t delay;                  /* of the clip behind its partner */
    bool matched;                   /* a delay was looked for, and found */
    int64_t start, length;          /* the part of the clip that its partner covers too */
} bfly_track;

typedef struct bfly_tracks {
    bfly_track *items; /* from malloc */
    size_t count;
} bfly_tracks;

/* The clips of one role, in the order of their names, without those too short for a frame. Free
 * the items even after a failure. */
bfly_status bfly_tracks_list(const bfly_train_data *data, bfly_clip_role role, bfly_pairing pairing,
                             const bfly_settings *settings, bfly_tracks *tracks, bfly_error *error);

int64_t bfly_tracks_length(const bfly_tracks *tracks);

/* bfly_train_data_check(), for any pairing, and at least `least_length` of each role in use. */
bfly_status bfly_audio_check(const bfly_train_data *data, bfly_pairing pairing,
                             const bfly_settings *settings, int64_t least_length,
                             bfly_error *error);

/* The same for inputs that are all used whole, so that some may be silent or short. */
bfly_status bfly_audio_check_whole(const bfly_train_data *data, const bfly_settings *settings,
                                   bfly_error *error);

/* Looks for a pair's delay, up to `max_delay` either way, and trims the track to suit: to nothing,
 * if there is none. */
bfly_status bfly_track_align(bfly_track *track, const bfly_settings *settings, int64_t max_delay,
                             bfly_error *error);

int64_t bfly_clip_length(const bfly_train_clip *clip, const bfly_settings *settings);

/* Writes samples [start, start + count), with zeros beyond the clip's ends. */
bfly_status bfly_clip_read(const bfly_train_clip *clip, const bfly_settings *settings,
                           int64_t start, int64_t count, float *out, bfly_error *error);

#endif
