/* The worker threads of one device, and the queue that they share.
 * Everything here is called on the loop thread. */
#ifndef BFLY_DAEMON_COMPUTE_POOL_H
#define BFLY_DAEMON_COMPUTE_POOL_H

#include <uv.h>

#include "daemon/compute/run_queue.h"
#include "daemon/ops/metrics.h"

typedef struct pool pool;

/* Takes over `device`, whether or not it succeeds. If it sets `*started`, that is to be stopped and
 * freed even after a failure. */
bfly_status pool_start(uv_loop_t *loop, bfly_device *device, size_t worker_count, pool **started,
                       bfly_error *error);

/* Ends the threads. No work may be outstanding, and the loop must run again before pool_free(). */
void pool_stop(pool *self);

/* Closes the device, so its programs must be gone. */
void pool_free(pool *self);

bfly_device *pool_device(const pool *self);

/* A worker waits up to `max_delay_us` for a batch to fill. */
void pool_configure(pool *self, uint64_t max_batch_frames, uint64_t max_delay_us);

/* Work whose error is already set is not run, but comes back like any other. Workers may not notice
 * it before pool_wake(), so that what arrives together shares batches. */
void pool_submit(pool *self, flow *from, work *item);
void pool_wake(pool *self);

/* As run_queue_abort(). `done` always comes later, never from within this call. */
void pool_abort(pool *self, work *item, bfly_status why, bool force);

/* How long the longest of the running batches has taken so far. */
uint64_t pool_longest_batch_ms(pool *self);

void pool_report(pool *self, device_metrics *device, uint64_t *queued_frames);

#endif
