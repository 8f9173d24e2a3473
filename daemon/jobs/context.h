/* What the jobs of one daemon share. For whoever has the service's lock. */
#ifndef BFLY_DAEMON_JOBS_CONTEXT_H
#define BFLY_DAEMON_JOBS_CONTEXT_H

#include "daemon/models/registry.h"
#include "daemon/ops/config.h"

typedef struct job_context {
    const daemon_config *config;
    bool is_private; /* the daemon is */
    registry *registry;
    daemon_metrics *metrics;

    errand_queue errands; /* for spools and processes, which must not hold up the store's */
    list drafts;          /* those that have not let go of their files */
    size_t draft_count;
    size_t stored_cancels; /* errands that cancel a job which is only in the store */
    bool stopping;
    /* A job has ended, or gone back to waiting. */
    void (*on_left)(struct job_context *self, bool was_running);
} job_context;

#define JOBS_FAIL_STOPPING(error)                                                                  \
    BFLY_FAIL(error, BFLY_UNAVAILABLE, "the daemon is stopping or being upgraded; try again")

#endif
