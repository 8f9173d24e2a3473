/* One turn of one worker: claims on work of one extractor, computed together. No lock is held. */
#ifndef BFLY_DAEMON_COMPUTE_BATCH_H
#define BFLY_DAEMON_COMPUTE_BATCH_H

#include "core/engine/batch.h"
#include "daemon/compute/work.h"
#include "daemon/ops/metrics.h"

enum {
    BATCH_MAX_CLAIMS = 256
};

typedef struct claim {
    work *work;
    /* Nobody else has a claim on this work, and it is out of its queue meanwhile. */
    bool exclusive;
    int64_t cost; /* in frames */
    /* A claim on unprepared work gets frames only if that work turns out to be small. One without
     * frames on prepared work is for a step of filling. */
    bfly_slice slice;
} claim;

typedef struct batch {
    const bfly_extractor *extractor;
    bool is_bulk; /* it is led by a slice of medium or large work */
    claim claims[BATCH_MAX_CLAIMS];
    size_t claim_count;
    uint64_t spent_ns; /* in batch_run() */
    bfly_batch tasks;
} batch;

void batch_run(batch *self, bfly_executor *executor);
void batch_count(const batch *done, device_metrics *metrics);

#endif
