/* The scheduling policy: which work the next batch is made of. One thread or lock guards it.
 *
 * Each session has a lane for small, for medium and for large work. Tenants take turns, one batch
 * each, and so do the lanes of a tenant. A lane is first come, first served. So tenants share the
 * device evenly, as do each one's sessions, short requests overtake long ones, and equal requests
 * finish one after another. */
#ifndef BFLY_DAEMON_COMPUTE_RUN_QUEUE_H
#define BFLY_DAEMON_COMPUTE_RUN_QUEUE_H

#include "daemon/compute/batch.h"

enum {
    LANE_COUNT = 3
};

typedef struct lane {
    list turn; /* in its group, while it has work */
    turn_group *group;
    list waiting;
    bool is_small;
} lane;

/* One session's place in one pool. */
typedef struct flow {
    tenant *const *owner; /* where its tenant is to be found once it has work; or NULL */
    lane lanes[LANE_COUNT];
} flow;

typedef struct run_queue {
    list ring;
    size_t device; /* which of a tenant's pool_turns are this queue's */
    turn_group ownerless;
    int64_t max_batch_frames;
    int64_t cost;       /* of all that waits, in frames */
    int64_t small_cost; /* the part in lanes of small work */
} run_queue;

void flow_init(flow *self);
void run_queue_init(run_queue *queue);

static inline bool run_queue_is_empty(const run_queue *queue)
{
    return list_is_empty(&queue->ring);
}

/* `beside_calls` cuts bulk work into thinner slices, so that its worker is soon free again. */
void run_queue_add(run_queue *queue, flow *from, work *item, bool beside_calls);

/* Claims the next batch, which may come out empty. Work past its deadline goes to `retired`. */
void run_queue_claim(run_queue *queue, bool only_small, uint64_t now_ns, batch *next,
                     list *retired);

/* Takes back a batch's claims. Work that needs no more goes to `retired`. */
void run_queue_return(run_queue *queue, const batch *done, list *retired);

/* Empties the queue, for a device that has failed for good. */
void run_queue_fail_all(run_queue *queue, const bfly_error *error, list *retired);

/* Stops the work if it may be stopped; `force` stops indivisible work too. It goes to `retired`
 * now, or else when its claims come back. */
void run_queue_abort(run_queue *queue, work *item, bfly_status why, bool force, list *retired);

#endif
