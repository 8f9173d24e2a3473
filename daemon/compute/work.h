/* Work is what the scheduler deals in: the clips of one request, or one chunk of a stream.
 *
 *     prepare, in serial steps  ->  frames, in parallel slices  ->  finish  ->  done, on the loop
 *
 * Small work takes all three worker stages in one turn, in a batch with others. From its submission
 * until `done`, work belongs to its pool, and the loop may only abort it. */
#ifndef BFLY_DAEMON_COMPUTE_WORK_H
#define BFLY_DAEMON_COMPUTE_WORK_H

#include <stdbool.h>
#include <stdint.h>

#include "core/backend.h"
#include "core/frontend/extent.h"
#include "daemon/base/list.h"

enum {
    WORK_USUAL_N_FFT = 512, /* of the frames that other costs are counted in */
    /* Converting this many samples takes about as long as one frame. */
    WORK_SAMPLES_PER_FRAME = 64,
    /* A step of `prepare` converts about this many, so that others get their turn. */
    WORK_STEP_SAMPLES = 32768,
    /* Waking a worker, and the loop after it, takes longer than this many of them. */
    WORK_BRIEF_COST = 16,
};

typedef struct work work;

typedef struct work_kind {
    /* On a worker. It is called until it sets `prepared`, with the extent and the outputs. */
    bfly_status (*prepare)(work *self, bfly_error *error);
    /* On a worker, once every frame is computed, or some task was `not_finite`. */
    bfly_status (*finish)(work *self, bfly_error *error);
    /* On the loop, whatever happened. */
    void (*done)(work *self);
} work_kind;

struct work {
    /* Set before submission */
    const work_kind *kind;
    size_t device; /* its index in the device_set */
    const bfly_program *program;
    const bfly_program *fallback; /* the CPU's, if the work may move there; else NULL */
    struct flow *flows;           /* its connection's, by device */
    int64_t cost;                 /* in frames, conversion included; an estimate */
    uint64_t deadline_ns;         /* on uv_hrtime()'s clock; 0 is none */
    bool brief;                   /* its cost is sure, and it takes a few microseconds at most */
    bool indivisible;             /* once begun, it outlasts a cancel and its deadline */

    /* Set by `prepare`. The outputs are those of bfly_task, for all the clips in turn. */
    bool prepared;
    bfly_extent extent;
    float *frames, *psd, *peaks;
    double *power_sums;

    /* The outcome */
    bool not_finite;
    bool device_failed;     /* the error is the device's, and no fault of the work */
    const char *moved_from; /* the GPU that could not do it, or NULL */
    bfly_status moved_for;
    uint64_t bytes_read_back;
    uint64_t begun_ns, ended_ns; /* 0 if it never began */
    bfly_error error;            /* its status is BFLY_OK unless the work failed */

    /* The pool's own, under its lock */
    list link;
    struct lane *lane;
    bool retired;        /* nothing more will be claimed, and nothing that was is outstanding */
    bfly_status aborted; /* why it is to stop */
    int32_t open_claims;
    int64_t slice_frames; /* fixed on submission: a reload must not change how its clips are cut */
    int64_t claimed_frames;
    int64_t queued_cost; /* the part of the pool's total that is this work's */
    bool sliced;         /* some clip was cut, so its clip-wide step is still to do */
};

/* `why` is BFLY_DEADLINE or BFLY_CANCELLED. */
void work_explain_stop(work *item, bfly_status why);

/* Makes work whose device has failed ready to be submitted again. */
void work_rewind(work *item);

/* Input samples in one step of `prepare`, which are fewer when each becomes many. */
static inline int64_t work_step_samples(int32_t from_rate, int32_t to_rate)
{
    return to_rate > from_rate ? (int64_t)WORK_STEP_SAMPLES * from_rate / to_rate
                               : WORK_STEP_SAMPLES;
}

#endif
