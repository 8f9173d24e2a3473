/* Training jobs in the catalog. The rules of store.h apply; job_files.h has their files. */
#ifndef BFLY_DAEMON_STORE_JOBS_H
#define BFLY_DAEMON_STORE_JOBS_H

#include "daemon/store/store.h"

/* The values are those of the catalog, and of bfly.proto. */
typedef enum job_state {
    JOB_QUEUED = 1,
    JOB_RUNNING = 2,
    JOB_DONE = 3,
    JOB_FAILED = 4,
    JOB_CANCELLED = 5,
} job_state;

typedef struct job_progress {
    char device[32];
    char phase[64];
    int64_t step, total_steps;
    double loss;         /* NaN until there is one */
    double seconds_left; /* NaN if it is not known; never stored */
} job_progress;

/* A copy of one row. */
typedef struct store_job {
    int64_t id; /* from 1, and never reused */
    char kind[32];
    char name[BFLY_MAX_MODEL_NAME + 1];
    bool private; /* it is a private daemon's, and ends with that daemon */
    job_state state;
    char message[512];               /* why it failed or was cancelled */
    int64_t created, started, ended; /* seconds since 1970, or 0 */
    int32_t resumes;
    job_progress progress;
} store_job;

/* Why a job's checkpoint became a version, active or not. */
typedef struct job_result {
    int64_t job;
    char name[BFLY_MAX_MODEL_NAME + 1];
    int64_t step;
    bool final;
    bool gated;                /* the verdict holds only while `rival` is the active version */
    uint32_t rival;            /* 0 for none */
    double error, rival_error; /* on the held-out data; not finite where there is none */
    char reason[256];
} job_result;

static inline bool job_has_ended(const store_job *row)
{
    return row->state >= JOB_DONE;
}

/* ---- Reading. While no daemon holds the lock, no job is said to be running. ---- */

bfly_status store_job_find(store *self, int64_t id, store_job *found, bfly_error *error);

/* Up to `capacity` jobs after `after_id`, in order. */
bfly_status store_job_list(store *self, int64_t after_id, store_job *rows, size_t capacity,
                           size_t *count, bool *more, bfly_error *error);

/* The job, and its record with its results under "results". Whatever the result, the caller frees
 * `*json`. */
bfly_status store_job_details(store *self, int64_t id, store_job *row, char **json,
                              bfly_error *error);

/* Whether the job has already published that name's final result, or else the one of that step. */
bfly_status store_job_has_result(store *self, const job_result *result, bool *found,
                                 bfly_error *error);

/* ---- Changing ---- */

/* Queues a job whose input is the draft at `draft_path`, already on disk, and sets its id.
 * `record` is a JSON object. */
bfly_status store_job_add(store *self, store_job *row, const char *record, const char *draft_path,
                          bfly_error *error);

/* Writes the row, and `record` unless that is NULL. A job that has ended loses its input and its
 * saved state, even if this fails, and the oldest ended jobs are then forgotten. */
bfly_status store_job_update(store *self, const store_job *row, const char *record,
                             bfly_error *error);

/* As store_add(), recording `result`, if not NULL, in the same transaction. So a job that is
 * resumed knows exactly what it has published. BFLY_OVERLOADED if the result's rival is out of
 * date. */
bfly_status store_add_result(store *self, const char *name, const bfly_checkpoint *checkpoint,
                             unsigned flags, const job_result *result, store_version *added,
                             bfly_error *error);

#endif
