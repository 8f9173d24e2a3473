/* The threads that work through a corpus. Each worker has its own connection, and makes one result
 * at a time. No worker changes the directory without the lock, so with the lock held the process
 * can end at any moment and leave only whole results. */
#ifndef BFLY_CLIENT_CLI_CORPUS_CREW_H
#define BFLY_CLIENT_CLI_CORPUS_CREW_H

#include <pthread.h>

#include "client/cli/corpus/batch.h"
#include "client/cli/corpus/items.h"
#include "client/cli/corpus/recordings.h"

enum {
    /* Entries join the archive in order. So many may wait, on disk, for an earlier one. */
    MOST_PARKED = 256
};

typedef struct crew {
    corpus *work;
    recording_cache *recordings;
    joined_cache *joined;
    result_batch *batch;
    int departures; /* an eventfd that counts the workers that have ended */
    int64_t start_ms;
    size_t total; /* items that were waiting at the start */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t advanced;
    size_t next;             /* the first item that no worker has taken */
    size_t next_entry;       /* the first item that may yet join the archive */
    int parked[MOST_PARKED]; /* finished entries, by item modulo the size; else -1 */
    size_t finished, failed;
    bool has_begun;     /* there is a first result */
    bfly_error failure; /* of the whole run */
} crew;

typedef struct worker {
    crew *team;
    invocation run; /* a copy, with a connection of its own */
    extraction_cache cache;
    uint64_t reconnections; /* of its client, when the cache was last used */
    pthread_t thread;
} worker;

/* Works through the waiting items. A failure here is of the run, and leaves items waiting. After
 * SIGINT, SIGTERM or SIGHUP it does not return: what is finished is synced, the archive is indexed,
 * and the signal takes its course. */
bfly_status workers_run(corpus *work, bfly_error *error);

/* A thread's function. Its argument is a worker. */
void *worker_run(void *argument);

#endif
