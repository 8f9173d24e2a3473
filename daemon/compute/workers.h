/* The inside of a pool: its threads, and how they take batches. Private to pool.c, which is the
 * loop's side of it. */
#ifndef BFLY_DAEMON_COMPUTE_WORKERS_H
#define BFLY_DAEMON_COMPUTE_WORKERS_H

#include "daemon/compute/pool.h"

typedef struct worker {
    pool *owner;
    bfly_executor *executor;
    uv_thread_t thread;
    bool started;
    uint64_t busy_since_ns; /* 0 while it waits; under the lock */
    bool in_batch;          /* the claims of `turn` are open; under the lock */
    batch turn;
} worker;

struct pool {
    bfly_device *device;
    uv_async_t finished_signal;
    pool_callback *on_finished;
    void *context;
    bool unannounced; /* the loop has submitted work since it last woke a worker */

    /* Kept from one rehearsal to the next, since making or ending an executor can stall a GPU. */
    uv_mutex_t rehearsal_lock;
    bfly_executor *understudy;

    uv_mutex_t lock; /* guards everything below */
    uv_cond_t arrival;
    run_queue queue;
    list finished;
    uint64_t max_delay_ns;
    uint64_t first_arrival_ns; /* since the queue was last empty; only kept with a delay */
    uint64_t live_until_ns; /* only the loop writes it, so the loop may read it without the lock */
    size_t bulk_workers;    /* those in a batch of bulk work */
    bool stopping;
    bfly_error retirement; /* its status is BFLY_OK while the device is in service */
    device_metrics metrics;

    size_t worker_count;
    worker workers[]; /* and then one without a thread, for the loop */
};

bfly_status worker_start(pool *self, worker *next, bfly_error *error);

/* Joins the threads that were started, and destroys their executors. */
void workers_end(pool *self);

/* Called without the lock, for work that worker_take_turn() has retired. */
void workers_finish(list *retired);

/* ---- Called with the lock ---- */

bool workers_have_batch(const pool *self);

/* Runs one batch, and drops the lock meanwhile. Work that is over goes to `retired`. */
void worker_take_turn(worker *me, bool only_small, list *retired);

/* After adding to `finished`, or to the queue of a device that may be retired. */
void workers_unlock_and_signal(pool *self);

#endif
