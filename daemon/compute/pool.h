/* The worker threads of one device, and the queue that they share.
 * Everything but pool_warm() is called on the loop thread. */
#ifndef BFLY_DAEMON_COMPUTE_POOL_H
#define BFLY_DAEMON_COMPUTE_POOL_H

#include <uv.h>

#include "daemon/compute/run_queue.h"
#include "daemon/ops/metrics.h"

typedef struct pool pool;

/* Called for each piece of work that has come back, whatever happened to it. */
typedef void pool_callback(void *context, work *item);

/* Takes over `device`, whether or not it succeeds. */
bfly_status pool_start(uv_loop_t *loop, bfly_device *device, size_t worker_count,
                       pool_callback *on_finished, void *context, pool **started,
                       bfly_error *error);

/* Ends the threads. No work may be outstanding, and the loop must run again before pool_free(). */
void pool_stop(pool *self);

/* Closes the device, so its programs must be gone. */
void pool_free(pool *self);

bfly_device *pool_device(const pool *self);

/* bfly_extractor_warm() on the calling thread, which must not be the loop's, beside the workers. */
bfly_status pool_warm(pool *self, const bfly_extractor *extractor, bfly_error *error);

/* A worker waits up to `max_delay_us` for a batch to fill. */
void pool_configure(pool *self, uint64_t max_batch_frames, uint64_t max_delay_us);

/* Lets the loop itself compute a chunk or two when no other small work waits, which takes it less
 * time than handing them to a worker and being woken again. */
bfly_status pool_enlist_loop(pool *self, bfly_error *error);

/* Work whose error is already set is not run, but comes back like any other.
 *
 * So that what arrives together shares batches, workers are told of work only by pool_wake(), and
 * of brief work only by pool_flush(), which ends each round of the loop and may call back. */
void pool_submit(pool *self, flow *from, work *item);
void pool_wake(pool *self);
void pool_flush(pool *self);

/* As run_queue_abort(). The work always comes back later, never from within this call. */
void pool_abort(pool *self, work *item, bfly_status why, bool force);

/* From now on, all work that waits or arrives comes back with this error, as the device's. */
void pool_retire(pool *self, const bfly_error *error);

/* Whether some stream has pushed a small chunk in the last tenth of a second. */
bool pool_has_live_calls(const pool *self);

/* How long the longest of the running batches has taken so far. */
uint64_t pool_longest_batch_ms(pool *self);

/* The flows of work in a batch that has taken over `stall_ms`, one or more times each. `visit` is
 * called without the lock. */
void pool_visit_stuck(pool *self, uint64_t stall_ms, void (*visit)(void *context, flow *flows));

void pool_report(pool *self, device_metrics *device, uint64_t *queued_frames);

#endif
