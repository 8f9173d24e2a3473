/* What the daemon takes of its machine: resident memory, and the disk that has its state. For
 * whoever has the service's lock. */
#ifndef BFLY_DAEMON_SERVICE_FOOTPRINT_H
#define BFLY_DAEMON_SERVICE_FOOTPRINT_H

#include <limits.h>

#include "daemon/base/errands.h"
#include "daemon/ops/metrics.h"

typedef struct footprint {
    errand_queue queue;
    errand query;
    char state_dir[PATH_MAX];
    disk_metrics found; /* the query's own */
    disk_metrics known;
} footprint;

void footprint_init(footprint *self, uv_loop_t *loop, const char *state_dir);

/* A disk may be slow to answer, so it is asked off the loop. */
void footprint_ask_disk(footprint *self);

/* Gives the disk's last answer, and asks it again for the next time. */
void footprint_gather(footprint *self, daemon_metrics *metrics);

#endif
