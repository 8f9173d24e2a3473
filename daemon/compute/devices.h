/* The devices that the daemon computes on, and which of them a request gets. For the loop thread.
 */
#ifndef BFLY_DAEMON_COMPUTE_DEVICES_H
#define BFLY_DAEMON_COMPUTE_DEVICES_H

#include "daemon/compute/pool.h"

enum {
    DEVICE_CPU = 0 /* the index of the one device that is always there */
};

/* Starts zeroed. Devices are known by their index here. */
typedef struct device_set {
    pool *pools[METRICS_MAX_DEVICES];
    size_t count;
} device_set;

/* After a failure too, the set is to be stopped and freed, as its pools are. */
bfly_status devices_start(device_set *devices, uv_loop_t *loop, size_t cpu_workers,
                          bfly_error *error);
void devices_stop(device_set *devices);
void devices_free(device_set *devices);

/* `name` is what the client asked for: a device's name, "auto", or nothing. */
bfly_status devices_place(const device_set *devices, const char *name, size_t *index,
                          bfly_error *error);

/* As pool_wake() and pool_longest_batch_ms(), over all of them. */
void devices_wake(device_set *devices);
uint64_t devices_longest_batch_ms(device_set *devices);

#endif
