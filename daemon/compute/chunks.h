/* The work of one chunk of a stream, and what a stream carries from one chunk to the next.
 * A stream has at most one chunk with its pool, which meanwhile owns its stream_state. */
#ifndef BFLY_DAEMON_COMPUTE_CHUNKS_H
#define BFLY_DAEMON_COMPUTE_CHUNKS_H

#include "core/base/finish.h"
#include "core/frontend/feed.h"
#include "daemon/compute/work.h"

/* A zeroed one may be closed. */
typedef struct stream_state {
    bfly_feed feed;
    bfly_clip_mode clip_mode;    /* UNSET if there is no clip-wide step to take here */
    bfly_statistics *statistics; /* NULL then */
    double *power_sums;          /* only for Welch */
    bool warned_of_mix;
} stream_state;

/* Upper estimates, in bytes and frames, for reserving memory. */
typedef struct stream_sizes {
    double state;
    double backlog_frames; /* that a chunk can release beyond those of its own samples */
    double backlog_reply;  /* what those and the closing values add to its reply */
} stream_sizes;

/* A zeroed one may be cleared. */
typedef struct chunk_work {
    work work;
    stream_state *stream;
    const uint8_t *bytes;
    int64_t gap, count; /* samples */
    float *target;      /* for the frames, if they fit; otherwise they are allocated */
    size_t target_floats;
    bool reset, close;

    /* The outcome, beside the work's own */
    bool consumed; /* the stream has changed, so after a failure it cannot go on */
    int64_t first_frame;
    float *closing;
    size_t closing_floats;

    float *allocated; /* the frames, unless they are at the target */
    int64_t taken;    /* of gap + count */
} chunk_work;

stream_sizes stream_state_sizes(const bfly_settings *settings, const bfly_conversion *conversion);

/* The frames that `count` more input samples yield, on average and rounded up. */
double stream_frames_of(const bfly_settings *settings, const bfly_conversion *conversion,
                        double count);

/* Whether a short chunk always takes little time: it never ends a segment or a block of soxr's. */
bool stream_is_steady(const bfly_settings *settings, const bfly_conversion *conversion);

/* Sets up the rest, once the feed is open. */
bfly_status stream_state_start(stream_state *self, bfly_clip_mode clip_mode, bfly_error *error);
void stream_state_close(stream_state *self);

/* The first two members of a work_kind, for the `work` of a chunk_work. */
bfly_status chunk_prepare(work *item, bfly_error *error);
bfly_status chunk_finish(work *item, bfly_error *error);

void chunk_clear(chunk_work *self);

#endif
