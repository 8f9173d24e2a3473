/* Blocking jobs, such as disk I/O, run off the loop one at a time and in order. Each has ended on
 * the loop before the next begins. The calls here are for whoever may use the loop. */
#ifndef BFLY_DAEMON_BASE_ERRANDS_H
#define BFLY_DAEMON_BASE_ERRANDS_H

#include <uv.h>

#include "daemon/base/list.h"

typedef struct errand {
    list link;
    void (*begin)(struct errand *self); /* on the loop, just before `run`; may be NULL */
    void (*run)(struct errand *self);   /* on another thread */
    void (*end)(struct errand *self);   /* on the loop; may free the errand or queue it again */
} errand;

typedef struct errand_queue {
    uv_loop_t *loop;
    uv_work_t work;
    errand *running;
    list waiting;
} errand_queue;

void errands_init(errand_queue *queue, uv_loop_t *loop);

/* The errand must stay valid until its `end`. The loop does not finish before then. */
void errands_add(errand_queue *queue, errand *job);

#endif
