/* What the store does to jobs as it takes the lock or adds a version. The caller holds the lock,
 * and the catalog is open. */
#ifndef BFLY_DAEMON_STORE_JOB_UPKEEP_H
#define BFLY_DAEMON_STORE_JOB_UPKEEP_H

#include "daemon/store/job_types.h"
#include "daemon/store/types.h"

#define JOB_ORPHANED "the private daemon that ran it was killed"

/* A job's count of crashes is a member of its record, so that the catalog's format stays as it was.
 * These SQL expressions read it, and give the record with a new count. */
#define JOB_CRASHES "ifnull(iif(json_valid(record), json_extract(record, '$.crashes'), 0), 0)"
#define JOB_WITH_CRASHES(record, count)                                                            \
    "iif(" count " AND json_valid(" record "), json_set(" record ", '$.crashes', " count           \
    "), " record ")"

bfly_status store_job_check_rival(store *self, const job_result *result, bfly_error *error);

/* Records that a job has published `version`, inside the caller's transaction. */
bfly_status store_job_note_result(store *self, const job_result *result,
                                  const store_version *version, bfly_error *error);

/* On taking the lock: settles the jobs of the holder before, and removes what they left. */
void store_jobs_recover(store *self);

/* Removes the files that no job needs, but leaves drafts. */
void store_jobs_sweep(store *self);

#endif
