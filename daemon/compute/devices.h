/* The devices that the daemon computes on, and what happens when one fails. For the loop thread.
 *
 * Work that a GPU cannot do is run again, whole, on the CPU, unless its client demanded the GPU.
 * A GPU that has failed for good, or has stopped answering, is retired. */
#ifndef BFLY_DAEMON_COMPUTE_DEVICES_H
#define BFLY_DAEMON_COMPUTE_DEVICES_H

#include "daemon/compute/pool.h"

enum {
    DEVICE_CPU = 0, /* the one that is always there; the others are GPUs */
    MAX_DEVICES = METRICS_MAX_DEVICES,
};

/* Starts zeroed. Devices are known by their index here. */
typedef struct device_set {
    uv_loop_t *loop;
    pool *pools[MAX_DEVICES];
    bool retired[MAX_DEVICES];
    size_t count;
    size_t cpu_workers;
    uint64_t max_batch_frames, max_batch_delay_us;

    bool gpus_sought;
    bfly_error why_no_gpu;
    char trouble[320]; /* what retired the last GPU; empty if none has been */
    void (*on_retired)(void *context);
    /* Work that a stuck worker holds can be neither answered nor run again: it may yet be written.
     */
    void (*on_stuck)(void *context, flow *flows);
    void *context;
} device_set;

/* Starts the CPU's workers. After a failure too, the set is to be stopped and freed. */
bfly_status devices_start(device_set *devices, uv_loop_t *loop, size_t cpu_workers,
                          bfly_error *error);

/* Starts a pool for each GPU that works, the first time. It blocks while the driver loads. */
void devices_start_gpus(device_set *devices);
void devices_forgo_gpus(device_set *devices);

void devices_stop(device_set *devices);
void devices_free(device_set *devices);

void devices_configure(device_set *devices, uint64_t max_batch_frames, uint64_t max_delay_us);

/* As pool_submit(), pool_abort(), pool_wake() and pool_flush(), wherever the work is. */
void devices_submit(device_set *devices, work *item);
void devices_abort(device_set *devices, work *item, bfly_status why, bool force);
void devices_wake(device_set *devices);
void devices_flush(device_set *devices);

void devices_retire(device_set *devices, size_t index, const char *cause);

/* Retires any GPU whose worker has been in one batch for too long. */
void devices_check_time(device_set *devices);

/* Whether a retired GPU's worker has still not come back, and so cannot be waited for. */
bool devices_are_stuck(device_set *devices);

#endif
