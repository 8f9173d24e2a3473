#include "daemon/compute/workers.h"

#include <pthread.h>
#include <sched.h>

/* While calls are live, bulk work leaves one worker, and so one core, free for them. */
static bool bulk_must_wait(const pool *self)
{
    return self->bulk_workers > 0 && self->bulk_workers + 1 >= self->worker_count &&
           pool_has_live_calls(self);
}

bool workers_have_batch(const pool *self)
{
    return self->queue.small_cost > 0 || (self->queue.cost > 0 && !bulk_must_wait(self));
}

/* Called with the lock. False once the pool is stopping. */
static bool wait_for_batch(pool *self)
{
    while (!self->stopping) {
        if (!workers_have_batch(self)) {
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
        const bfly_slice *slice = &done->claims[i].slice;
        if (slice->failed)
            continue;
        frames += (uint64_t)slice->count;
        metrics->read_back_bytes += slice->bytes_read_back;
        sources += slice->count > 0;
    }
    if (frames == 0)
        return;
    metrics->frames += frames;
    metrics->batches++;
    metrics->shared_batches += sources > 1;
    histogram_observe(&metrics->batch_frames, frames);
}

void workers_finish(list *retired)
{
    LIST_EACH (link, retired) {
        work *item = CONTAINER_OF(link, work, link);
        if (item->error.status == BFLY_OK)
            bfly_pass_finish(item->pass, &item->error);
    }
    uint64_t now_ns = uv_hrtime();
    LIST_EACH (link, retired)
        CONTAINER_OF(link, work, link)->ended_ns = now_ns;
}

void workers_unlock_and_signal(pool *self)
{
    if (self->retirement.status != BFLY_OK)
        run_queue_fail_all(&self->queue, &self->retirement, &self->finished);
    bool any = !list_is_empty(&self->finished);
    uv_mutex_unlock(&self->lock);
    if (any)
        uv_async_send(&self->finished_signal);
}

void worker_take_turn(worker *me, bool only_small, list *retired)
{
    pool *self = me->owner;
    me->busy_since_ns = uv_hrtime();
    run_queue_claim(&self->queue, only_small, me->busy_since_ns, &me->turn, retired);
    me->in_batch = true;
    self->bulk_workers += me->turn.is_bulk;
    bool more = workers_have_batch(self);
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
        worker_take_turn(me, bulk_must_wait(self), &retired);
        if (!list_is_empty(&retired)) {
            uv_mutex_unlock(&self->lock);
            workers_finish(&retired);
            uv_mutex_lock(&self->lock);
            list_splice(&self->finished, &retired);
            workers_unlock_and_signal(self);
            uv_mutex_lock(&self->lock);
        }
        me->busy_since_ns = 0;
        if (me->turn.is_bulk && pool_has_live_calls(self))
            give_way(self);
    }
    uv_mutex_unlock(&self->lock);
}

bfly_status worker_start(pool *self, worker *next, bfly_error *error)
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

void workers_end(pool *self)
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
