#include "daemon/compute/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum {
    LIVE_NS = 100000000 /* after a stream's last small chunk */
};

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

bool pool_has_live_calls(const pool *self)
{
    return uv_hrtime() < self->live_until_ns;
}

/* While calls are live, bulk work leaves one worker, and so one core, free for them. */
static bool bulk_must_wait(const pool *self)
{
    return self->bulk_workers > 0 && self->bulk_workers + 1 >= self->worker_count &&
           pool_has_live_calls(self);
}

static bool has_batch(const pool *self)
{
    return self->queue.small_cost > 0 || (self->queue.cost > 0 && !bulk_must_wait(self));
}

/* Called with the lock. False once the pool is stopping. */
static bool wait_for_batch(pool *self)
{
    while (!self->stopping) {
        if (!has_batch(self)) {
            uv_cond_wait(&self->arrival, &self->lock);
            continue;
        }
        if (!self->max_delay_ns || self->queue.cost >= self->queue.max_batch_frames)
            return true;
        uint64_t waited = uv_hrtime() - self->first_arrival_ns;
        if (waited >= self->max_delay_ns)
            return true;
        uv_cond_timedwait(&self->arrival, &self->lock, self->max_delay_ns - waited);
    }
    return false;
}

static void count_batch(device_metrics *metrics, const batch *done)
{
    uint64_t frames = 0;
    size_t sources = 0;
    for (size_t i = 0; i < done->claim_count; i++) {
        if (done->claims[i].failed)
            continue;
        frames += (uint64_t)done->claims[i].count;
        metrics->read_back_bytes += done->claims[i].bytes_read_back;
        sources += done->claims[i].count > 0;
    }
    if (frames == 0)
        return;
    metrics->frames += frames;
    metrics->batches++;
    metrics->shared_batches += sources > 1;
    histogram_observe(&metrics->batch_frames, frames);
}

static void finish_all(list *retired)
{
    LIST_EACH (link, retired)
        batch_finish_work(CONTAINER_OF(link, work, link));
    uint64_t now_ns = uv_hrtime();
    LIST_EACH (link, retired)
        CONTAINER_OF(link, work, link)->ended_ns = now_ns;
}

/* After adding to `finished`, or to the queue of a device that may be retired. */
static void unlock_and_signal(pool *self)
{
    if (self->retirement.status != BFLY_OK)
        run_queue_fail_all(&self->queue, &self->retirement, &self->finished);
    bool any = !list_is_empty(&self->finished);
    uv_mutex_unlock(&self->lock);
    if (any)
        uv_async_send(&self->finished_signal);
}

/* Called with the lock, which it drops meanwhile. Work that is over goes to `retired`. */
static void take_turn(worker *me, bool only_small, list *retired)
{
    pool *self = me->owner;
    me->busy_since_ns = uv_hrtime();
    run_queue_claim(&self->queue, only_small, me->busy_since_ns, &me->turn, retired);
    me->in_batch = true;
    self->bulk_workers += me->turn.is_bulk;
    bool more = has_batch(self);
    uv_mutex_unlock(&self->lock);

    if (more)
        uv_cond_signal(&self->arrival);
    if (me->turn.claim_count)
        batch_run(&me->turn, me->executor);

    uv_mutex_lock(&self->lock);
    me->in_batch = false;
    self->bulk_workers -= me->turn.is_bulk;
    count_batch(&self->metrics, &me->turn);
    run_queue_return(&self->queue, &me->turn, retired);
    if (self->retirement.status != BFLY_OK)
        run_queue_fail_all(&self->queue, &self->retirement, retired);
}

/* The system lets a busy thread keep its core for milliseconds, which the loop or a local client
 * would spend waiting at each step of a call. The worker still counts as one that does bulk work.
 */
static void give_way(pool *self)
{
    self->bulk_workers++;
    uv_mutex_unlock(&self->lock);
    sched_yield();
    uv_mutex_lock(&self->lock);
    self->bulk_workers--;
}

static void run_worker(void *argument)
{
    worker *me = argument;
    pool *self = me->owner;
    pthread_setname_np(pthread_self(), "bflyd-worker");

    uv_mutex_lock(&self->lock);
    while (wait_for_batch(self)) {
        list retired;
        list_init(&retired);
        take_turn(me, bulk_must_wait(self), &retired);
        if (!list_is_empty(&retired)) {
            uv_mutex_unlock(&self->lock);
            finish_all(&retired);
            uv_mutex_lock(&self->lock);
            list_splice(&self->finished, &retired);
            unlock_and_signal(self);
            uv_mutex_lock(&self->lock);
        }
        me->busy_since_ns = 0;
        if (me->turn.is_bulk && pool_has_live_calls(self))
            give_way(self);
    }
    uv_mutex_unlock(&self->lock);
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

static bfly_status start_worker(pool *self, worker *next, bfly_error *error)
{
    next->owner = self;
    BFLY_TRY(self->device->backend->create_executor(self->device, &next->executor, error));
    int failure = uv_thread_create(&next->thread, run_worker, next);
    if (failure)
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot start a worker thread: %s",
                         uv_strerror(failure));
    next->started = true;
    return BFLY_OK;
}

static void end_workers(pool *self)
{
    uv_mutex_lock(&self->lock);
    self->stopping = true;
    uv_cond_broadcast(&self->arrival);
    uv_mutex_unlock(&self->lock);
    for (size_t i = 0; i <= self->worker_count; i++) {
        worker *each = &self->workers[i];
        if (each->started)
            uv_thread_join(&each->thread);
        if (each->executor)
            self->device->backend->destroy_executor(each->executor);
    }
}

static bfly_status start_workers(pool *self, uv_loop_t *loop, bfly_error *error)
{
    BFLY_TRY(self->device->backend->create_executor(self->device, &self->understudy, error));
    for (size_t i = 0; i < self->worker_count; i++)
        BFLY_TRY(start_worker(self, &self->workers[i], error));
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
        end_workers(self);
        pool_free(self);
    }
    return status;
}

void pool_stop(pool *self)
{
    end_workers(self);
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

bfly_status pool_rehearse(pool *self, const bfly_program *program, bfly_task *task,
                          bfly_error *error)
{
    uv_mutex_lock(&self->rehearsal_lock);
    bfly_status status = self->device->backend->run(self->understudy, program, task, 1, error);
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
    uv_mutex_lock(&self->lock);
    if (item->error.status != BFLY_OK) {
        item->retired = true;
        list_append(&self->finished, &item->link);
    } else {
        if (self->max_delay_ns && run_queue_is_empty(&self->queue))
            self->first_arrival_ns = uv_hrtime();
        run_queue_add(&self->queue, from, item, pool_has_live_calls(self));
        self->unannounced = true;
        if (item->indivisible && item->lane->is_small)
            self->live_until_ns = uv_hrtime() + LIVE_NS;
    }
    unlock_and_signal(self);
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
        take_turn(&self->workers[self->worker_count], true, &retired);
    uv_mutex_unlock(&self->lock);
    finish_all(&retired);
    hand_over(self, &retired);

    /* Those may have been followed by their streams' next chunks. */
    uv_mutex_lock(&self->lock);
    bool more = has_batch(self);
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
    unlock_and_signal(self);
}

void pool_retire(pool *self, const bfly_error *error)
{
    uv_mutex_lock(&self->lock);
    self->retirement = *error;
    self->metrics.healthy = false;
    unlock_and_signal(self);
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
