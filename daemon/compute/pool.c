#include "daemon/compute/pool.h"

#include <stdlib.h>

#include "daemon/compute/workers.h"

enum {
    LIVE_NS = 100000000 /* after a stream's last small chunk */
};

bool pool_has_live_calls(const pool *self)
{
    return uv_hrtime() < self->live_until_ns;
}

static void hand_over(pool *self, list *finished)
{
    for (list *link; (link = list_pop(finished));)
        self->on_finished(self->context, CONTAINER_OF(link, work, link));
}

/* Signals coalesce, so each one collects whatever has finished. */
static void collect_finished(uv_async_t *signal)
{
    pool *self = signal->data;
    list finished;
    list_init(&finished);
    uv_mutex_lock(&self->lock);
    list_splice(&finished, &self->finished);
    uv_mutex_unlock(&self->lock);

    hand_over(self, &finished);
    pool_wake(self);
}

static bfly_status start_workers(pool *self, uv_loop_t *loop, bfly_error *error)
{
    BFLY_TRY(self->device->backend->create_executor(self->device, &self->understudy, error));
    for (size_t i = 0; i < self->worker_count; i++)
        BFLY_TRY(worker_start(self, &self->workers[i], error));
    if (uv_async_init(loop, &self->finished_signal, collect_finished) != 0)
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot set up the workers' signal");
    return BFLY_OK;
}

bfly_status pool_start(uv_loop_t *loop, bfly_device *device, size_t worker_count,
                       pool_callback *on_finished, void *context, pool **started, bfly_error *error)
{
    pool *self = calloc(1, sizeof *self + (worker_count + 1) * sizeof(worker));
    if (!self || uv_mutex_init(&self->lock) || uv_mutex_init(&self->rehearsal_lock) ||
        uv_cond_init(&self->arrival)) {
        free(self);
        device->backend->close(device);
        return BFLY_FAIL_MEMORY(error);
    }
    self->device = device;
    self->finished_signal.data = self;
    self->on_finished = on_finished;
    self->context = context;
    self->worker_count = worker_count;
    self->metrics = (device_metrics){
        .name = device->name, .detail = device->detail, .workers = worker_count, .healthy = true};
    run_queue_init(&self->queue);
    list_init(&self->finished);

    bfly_status status = start_workers(self, loop, error);
    if (status == BFLY_OK) {
        *started = self;
    } else {
        workers_end(self);
        pool_free(self);
    }
    return status;
}

void pool_stop(pool *self)
{
    workers_end(self);
    uv_close((uv_handle_t *)&self->finished_signal, NULL);
}

void pool_free(pool *self)
{
    if (self->understudy)
        self->device->backend->destroy_executor(self->understudy);
    self->device->backend->close(self->device);
    uv_mutex_destroy(&self->rehearsal_lock);
    uv_cond_destroy(&self->arrival);
    uv_mutex_destroy(&self->lock);
    free(self);
}

bfly_device *pool_device(const pool *self)
{
    return self->device;
}

bfly_status pool_warm(pool *self, const bfly_extractor *extractor, bfly_error *error)
{
    uv_mutex_lock(&self->rehearsal_lock);
    bfly_status status = bfly_extractor_warm(extractor, self->understudy, error);
    uv_mutex_unlock(&self->rehearsal_lock);
    return status;
}

void pool_configure(pool *self, uint64_t max_batch_frames, uint64_t max_delay_us)
{
    uv_mutex_lock(&self->lock);
    self->queue.max_batch_frames = (int64_t)max_batch_frames;
    self->max_delay_ns = max_delay_us * 1000;
    uv_cond_broadcast(&self->arrival);
    uv_mutex_unlock(&self->lock);
}

void pool_submit(pool *self, flow *from, work *item)
{
    uint64_t now_ns = uv_hrtime();
    uv_mutex_lock(&self->lock);
    if (item->error.status != BFLY_OK) {
        item->retired = true;
        list_append(&self->finished, &item->link);
    } else {
        if (self->max_delay_ns && run_queue_is_empty(&self->queue))
            self->first_arrival_ns = now_ns;
        run_queue_add(&self->queue, from, item, now_ns < self->live_until_ns);
        self->unannounced = true;
        if (item->indivisible && item->lane->is_small)
            self->live_until_ns = now_ns + LIVE_NS;
    }
    workers_unlock_and_signal(self);
}

/* Called with the lock. */
static bool is_all_brief(const pool *self)
{
    const run_queue *queue = &self->queue;
    return self->workers[self->worker_count].executor && !self->max_delay_ns &&
           queue->brief_cost > 0 && queue->brief_cost == queue->small_cost &&
           queue->brief_cost <= WORK_BRIEF_COST;
}

void pool_wake(pool *self)
{
    if (!self->unannounced)
        return;
    uv_mutex_lock(&self->lock);
    bool left_to_loop = is_all_brief(self) && self->queue.cost == self->queue.brief_cost;
    uv_mutex_unlock(&self->lock);
    if (left_to_loop)
        return;
    self->unannounced = false;
    uv_cond_signal(&self->arrival); /* one that leaves something in the queue wakes the next */
}

void pool_flush(pool *self)
{
    if (!self->unannounced)
        return;
    list retired;
    list_init(&retired);
    uv_mutex_lock(&self->lock);
    if (is_all_brief(self))
        worker_take_turn(&self->workers[self->worker_count], true, &retired);
    uv_mutex_unlock(&self->lock);
    workers_finish(&retired);
    hand_over(self, &retired);

    /* Those may have been followed by their streams' next chunks. */
    uv_mutex_lock(&self->lock);
    bool more = workers_have_batch(self);
    uv_mutex_unlock(&self->lock);
    self->unannounced = false;
    if (more)
        uv_cond_signal(&self->arrival);
}

bfly_status pool_enlist_loop(pool *self, bfly_error *error)
{
    worker *loop = &self->workers[self->worker_count];
    loop->owner = self;
    return self->device->backend->create_executor(self->device, &loop->executor, error);
}

void pool_abort(pool *self, work *item, bfly_status why, bool force)
{
    uv_mutex_lock(&self->lock);
    run_queue_abort(&self->queue, item, why, force, &self->finished);
    workers_unlock_and_signal(self);
}

void pool_retire(pool *self, const bfly_error *error)
{
    uv_mutex_lock(&self->lock);
    self->retirement = *error;
    self->metrics.healthy = false;
    workers_unlock_and_signal(self);
}

uint64_t pool_longest_batch_ms(pool *self)
{
    uint64_t longest_ns = 0;
    uv_mutex_lock(&self->lock);
    uint64_t now_ns = uv_hrtime();
    for (size_t i = 0; i < self->worker_count; i++)
        if (self->workers[i].busy_since_ns)
            longest_ns = BFLY_MAX(longest_ns, now_ns - self->workers[i].busy_since_ns);
    uv_mutex_unlock(&self->lock);
    return longest_ns / 1000000;
}

void pool_visit_stuck(pool *self, uint64_t stall_ms, void (*visit)(void *context, flow *flows))
{
    for (size_t i = 0; i < self->worker_count; i++) {
        const worker *each = &self->workers[i];
        flow *stuck[BATCH_MAX_CLAIMS];
        size_t count = 0;
        uv_mutex_lock(&self->lock);
        if (each->in_batch && (uv_hrtime() - each->busy_since_ns) / 1000000 > stall_ms)
            for (; count < each->turn.claim_count; count++)
                stuck[count] = each->turn.claims[count].work->flows;
        uv_mutex_unlock(&self->lock);
        while (count > 0)
            visit(self->context, stuck[--count]);
    }
}

void pool_report(pool *self, device_metrics *device, uint64_t *queued_frames)
{
    uv_mutex_lock(&self->lock);
    *device = self->metrics;
    *queued_frames = (uint64_t)self->queue.cost;
    uv_mutex_unlock(&self->lock);
}
