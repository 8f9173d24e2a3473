/* One loop's way to the devices. For that loop's thread.
 *
 * Work is held back until a session's turn ends or a batch is full, so that what arrives together
 * shares batches. Brief work is held until the end of the round, and then computed here: that takes
 * less time than waking a worker and being woken again. Work that a GPU cannot do is run again,
 * whole, on the CPU, unless its client demanded the GPU. */
#ifndef BFLY_DAEMON_COMPUTE_DISPATCHER_H
#define BFLY_DAEMON_COMPUTE_DISPATCHER_H

#include "daemon/compute/devices.h"

typedef struct dispatcher {
    /* Set by the caller; the rest starts zeroed */
    device_set *devices;
    mailbox *mailbox;
    bool is_shared;          /* by several tenants, whose rounds are then short */
    device_metrics *metrics; /* of what is computed here */
    /* The device has failed for good, and is to be retired. */
    void (*on_lost)(struct dispatcher *self, const work *item);

    list outgoing, kept;
    int64_t kept_cost; /* in this round, with what has not been kept after all */
    int64_t most_kept;
    int64_t unsent_cost; /* since the last dispatcher_send() */

    uint64_t computed_ns; /* all the time that it has spent on what it kept */
    bfly_executor *executor;
    run_queue queue;
    flow flow;
    batch turn;
} dispatcher;

/* It is to be closed after a failure too. */
bfly_status dispatcher_open(dispatcher *self, bfly_error *error);
void dispatcher_close(dispatcher *self);

void dispatcher_configure(dispatcher *self, uint64_t loop_count, uint64_t max_batch_frames,
                          uint64_t max_delay_us);

/* Work whose error is already set is not run, but comes back like any other. It always comes back
 * later, and never from within these two. */
void dispatcher_submit(dispatcher *self, work *item);

/* As run_queue_abort(). */
void dispatcher_abort(dispatcher *self, work *item, bfly_status why, bool force);

/* Gives the pools what is for them. */
void dispatcher_send(dispatcher *self);

/* Ends a round: also computes what has been kept, and returns whether there was any. Its `done` may
 * submit more, so there must then be another round. */
bool dispatcher_flush(dispatcher *self);

#endif
