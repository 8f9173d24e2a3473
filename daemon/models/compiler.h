/* The threads that compile and destroy plans, and the order in which they do it. For whoever has
 * the service's lock.
 *
 * Each lane has its own threads, and gives a tenant one at a time. In a lane the admin's work goes
 * first, then tenants take turns, and within a tenant its sessions do. */
#ifndef BFLY_DAEMON_MODELS_COMPILER_H
#define BFLY_DAEMON_MODELS_COMPILER_H

#include <stdatomic.h>

#include "core/base/status.h"
#include "daemon/base/mailbox.h"

typedef enum compile_lane {
    COMPILE_QUICK, /* a millisecond or two, or the admin's */
    COMPILE_SLOW,
    /* Whatever calls FFTW's planner. It has one thread, so none ever waits for the planner's lock.
     */
    COMPILE_FFTW,
    COMPILE_LANE_COUNT,
} compile_lane;

enum {
    COMPILE_ADMIN = 0, /* in place of a tenant's id */
    COMPILE_LANE_THREADS = 2,
};

/* Whose turn a task takes. */
typedef struct compile_asker {
    uint64_t tenant_id;
    uint64_t session;
} compile_asker;

/* In place of a session's number, the kinds of the admin's work, which take turns too. */
enum {
    COMPILE_FOR_CHANGES,
    COMPILE_FOR_STREAMS,
    COMPILE_FOR_EVICTIONS,
    COMPILE_FOR_REPORTS,
};

/* A task's place in one tenant's queue. */
typedef struct compile_claim {
    list link;
    struct compile_task *task;
    struct compile_queue *queue;
    uint64_t session;
    struct compile_claim *next; /* of the same task */
} compile_claim;

typedef struct compile_task {
    /* Set by the caller; the rest starts zeroed */
    compile_lane lane;
    /* For a tenant, `run` then has a low priority. It may be kept waiting for a core, so it must
     * take no lock that others need. */
    bool is_long;
    void (*run)(struct compile_task *self);    /* on another thread */
    void (*finish)(struct compile_task *self); /* next, at the usual priority; may be NULL */
    void (*done)(struct compile_task *self);   /* on the loop; may free or submit it again */

    uint64_t run_ns; /* how long it took, for `done` */
    compile_claim claim;
} compile_task;

/* What one tenant has in one lane. */
typedef struct compile_queue {
    list link; /* in the lane's turns */
    uint64_t tenant_id;
    list claims;
    bool is_running;
} compile_queue;

typedef enum compile_priority {
    PRIORITY_USUAL,
    PRIORITY_LOW,
    PRIORITY_IDLE,
} compile_priority;

typedef struct compile_thread {
    struct compiler *owner;
    uv_thread_t thread;
    uv_sem_t woken;
    atomic_bool has_task; /* or else it was woken to end */
    compile_task *task;   /* until that is done */
    compile_queue *queue;
    compile_priority priority;
    waiter ended;
} compile_thread;

typedef struct compile_lane_state {
    compile_queue admin;
    list turns; /* queues that have a task waiting or running; `admin` is always the first */
    compile_thread threads[COMPILE_LANE_THREADS];
    size_t thread_count; /* they are started when first needed */
} compile_lane_state;

typedef struct compiler {
    /* Set by the caller after compiler_init(), or NULL */
    bool (*has_live_calls)(const struct compiler *self);

    mailbox mailbox;
    compile_lane_state lanes[COMPILE_LANE_COUNT];
    bool is_stopped;
} compiler;

/* Its mailbox's bell is closed with the loop's other handles. */
void compiler_init(compiler *self, uv_loop_t *loop);

/* Ends the threads, and does here whatever is left. It may be called again for later tasks. */
void compiler_stop(compiler *self);

/* After BFLY_OK, `done` comes later unless the task is cancelled. For the admin it fails only if
 * the lane has never had a task, and no thread can be started. */
bfly_status compiler_submit(compiler *self, compile_task *task, compile_asker asker,
                            bfly_error *error);

/* Another wants a submitted task too, which then starts at the first turn of any who do. */
bfly_status compiler_join(compiler *self, compile_task *task, compile_asker asker,
                          bfly_error *error);

/* False if it has started, or was never submitted. */
bool compiler_cancel(compile_task *task);

#endif
