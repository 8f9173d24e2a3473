#include "daemon/compute/dispatcher.h"

enum {
    /* What one of several loops computes in a round, in batches. A loop that is alone has the
     * traffic of every client to handle, and so keeps only what is not worth a worker's waking. */
    KEPT_BATCHES = 4,
    /* Frames, while tenants share the loop. With fewer, a call would wait for a core at each change
     * of thread, and with more for the other tenant's batch. */
    KEPT_IF_SHARED = 128,
};

bfly_status dispatcher_open(dispatcher *self, bfly_error *error)
{
    list_init(&self->outgoing);
    list_init(&self->kept);
    run_queue_init(&self->queue);
    flow_init(&self->flow);
    bfly_device *cpu = pool_device(self->devices->pools[DEVICE_CPU]);
    return cpu->backend->create_executor(cpu, &self->executor, error);
}

void dispatcher_close(dispatcher *self)
{
    if (self->executor)
        pool_device(self->devices->pools[DEVICE_CPU])->backend->destroy_executor(self->executor);
}

void dispatcher_configure(dispatcher *self, uint64_t loop_count, uint64_t max_batch_frames,
                          uint64_t max_delay_us)
{
    self->queue.max_batch_frames = (int64_t)max_batch_frames;
    self->most_kept = loop_count > 1 ? KEPT_BATCHES * (int64_t)max_batch_frames : WORK_BRIEF_COST;
    if (max_delay_us) /* batches are to fill from every loop */
        self->most_kept = 0;
}

static void on_arrival(waiter *arrival)
{
    work *item = CONTAINER_OF(arrival, work, arrival);
    dispatcher *self = item->dispatcher;
    if (item->device_failed && item->error.status == BFLY_UNAVAILABLE)
        self->on_lost(self, item);
    if (!item->device_failed || !item->fallback || item->aborted) {
        item->done(item);
        return;
    }
    work_fall_back(item);
    item->device = DEVICE_CPU;
    dispatcher_submit(self, item);
}

static void give_up(work *item)
{
    item->retired = true;
    mailbox_post(item->mailbox, &item->arrival);
}

void dispatcher_submit(dispatcher *self, work *item)
{
    item->dispatcher = self;
    item->mailbox = self->mailbox;
    item->arrival.wake = on_arrival;
    item->held = item->error.status == BFLY_OK;
    if (!item->held) {
        give_up(item);
        return;
    }
    if (item->brief && item->device == DEVICE_CPU) {
        self->kept_cost += BFLY_MAX(item->cost, 1);
        list_append(&self->kept, &item->link);
    } else {
        list_append(&self->outgoing, &item->link);
    }
    self->unsent_cost += item->cost;
    if (self->unsent_cost >= self->queue.max_batch_frames)
        dispatcher_send(self);
}

void dispatcher_abort(dispatcher *self, work *item, bfly_status why, bool force)
{
    if (!item->held) {
        pool_abort(self->devices->pools[item->device], item, why, force);
    } else if (work_may_stop(item, force)) {
        list_remove(&item->link);
        item->held = false;
        item->aborted = why;
        work_explain_stop(item, why);
        give_up(item);
    }
}

void dispatcher_send(dispatcher *self)
{
    self->unsent_cost = 0;
    if (self->kept_cost > (self->is_shared && self->most_kept ? KEPT_IF_SHARED : self->most_kept))
        list_splice(&self->outgoing, &self->kept);
    LIST_EACH (link, &self->outgoing)
        CONTAINER_OF(link, work, link)->held = false;
    while (!list_is_empty(&self->outgoing)) {
        size_t device = CONTAINER_OF(self->outgoing.next, work, link)->device;
        pool_submit(self->devices->pools[device], device, &self->outgoing);
    }
}

static void compute_kept(dispatcher *self, list *retired)
{
    uint64_t now_ns = uv_hrtime();
    pool_note_call(self->devices->pools[DEVICE_CPU], now_ns);
    for (list *link; (link = list_pop(&self->kept));) {
        work *item = CONTAINER_OF(link, work, link);
        item->held = false;
        run_queue_add(&self->queue, &self->flow, item, false);
    }
    while (!run_queue_is_empty(&self->queue)) {
        run_queue_claim(&self->queue, false, now_ns, &self->turn, retired);
        if (self->turn.claim_count) {
            batch_run(&self->turn, self->executor);
            self->computed_ns += self->turn.spent_ns;
        }
        batch_count(&self->turn, self->metrics);
        run_queue_return(&self->queue, &self->turn, retired);
    }
    work_finish_all(retired);
}

bool dispatcher_flush(dispatcher *self)
{
    dispatcher_send(self);
    self->kept_cost = 0;
    if (list_is_empty(&self->kept))
        return false;
    list retired;
    list_init(&retired);
    compute_kept(self, &retired);
    for (list *link; (link = list_pop(&retired));)
        on_arrival(&CONTAINER_OF(link, work, link)->arrival);
    return true;
}
