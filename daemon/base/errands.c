#include "daemon/base/errands.h"

static void start_next(errand_queue *queue);

static void run(uv_work_t *work)
{
    errand_queue *queue = work->data;
    queue->running->run(queue->running);
}

static void end(uv_work_t *work, int cancelled)
{
    (void)cancelled;
    errand_queue *queue = work->data;
    queue->running->end(queue->running);
    queue->running = NULL;
    start_next(queue);
}

static void start_next(errand_queue *queue)
{
    if (queue->running || list_is_empty(&queue->waiting))
        return;
    queue->running = CONTAINER_OF(list_pop(&queue->waiting), errand, link);
    if (queue->running->begin)
        queue->running->begin(queue->running);
    uv_queue_work(queue->loop, &queue->work, run, end);
}

void errands_init(errand_queue *queue, uv_loop_t *loop)
{
    *queue = (errand_queue){.loop = loop, .work.data = queue};
    list_init(&queue->waiting);
}

void errands_add(errand_queue *queue, errand *job)
{
    list_append(&queue->waiting, &job->link);
    start_next(queue);
}
