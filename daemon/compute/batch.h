/* One turn of one worker: claims on work of one program, computed together. No lock is held. */
#ifndef BFLY_DAEMON_COMPUTE_BATCH_H
#define BFLY_DAEMON_COMPUTE_BATCH_H

#include "daemon/compute/work.h"

enum {
    BATCH_MAX_CLAIMS = 256,
    BATCH_MAX_TASKS = 256, /* in one call of the backend */
};

typedef struct claim {
    work *work;
    /* Nobody else has a claim on this work, and it is out of its queue meanwhile. */
    bool exclusive;
    /* Frames, counted through all the work's clips: whole clips, or part of one.
     * A claim on unprepared work gets them only if that work turns out to be small. */
    int64_t first, count;
    bool not_finite;
    bool failed; /* with the batch's error */
    uint64_t bytes_read_back;
} claim;

typedef struct batch {
    const bfly_program *program;
    bool is_bulk; /* it is led by a slice of medium or large work */
    claim claims[BATCH_MAX_CLAIMS];
    size_t claim_count;
    bfly_error error; /* the device's last */

    bfly_task tasks[BATCH_MAX_TASKS];
    claim *task_claims[BATCH_MAX_TASKS];
    size_t task_count;
} batch;

void batch_run(batch *self, bfly_executor *executor);

/* The last worker stage of work whose claims have all been returned. */
void batch_finish_work(work *item);

#endif
