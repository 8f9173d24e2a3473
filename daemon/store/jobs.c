/* Adding and changing jobs. */
#include "daemon/store/jobs.h"

#include <stdio.h>

#include "daemon/store/internal.h"
#include "daemon/store/job_files.h"
#include "daemon/store/job_upkeep.h"

bfly_status store_job_add(store *self, store_job *row, const char *record, const char *draft_path,
                          bfly_error *error)
{
    BFLY_TRY(store_lock(self, error));
    BFLY_TRY(catalog_begin(self->catalog, error));
    bfly_status status =
        catalog_integer(self->catalog,
                        SQL("INSERT INTO jobs (kind, name, private, created, state, record)"
                            " VALUES (?1, ?2, ?3, ?4, ?5, ?6) RETURNING id",
                            SQL_TEXT(row->kind), SQL_TEXT(row->name), SQL_INTEGER(row->private),
                            SQL_INTEGER(row->created), SQL_INTEGER(row->state), SQL_TEXT(record)),
                        &row->id, error);
    if (status == BFLY_OK)
        status = job_files_adopt(self->directory, draft_path, row->id, error);
    status = store_end(self, status, error);
    if (status != BFLY_OK && store_connect(self, NULL) == BFLY_OK) {
        /* A commit that fails at its last sync has been made, and a refused job must not run. */
        catalog_change(self->catalog, SQL("DELETE FROM jobs WHERE id = ?1", SQL_INTEGER(row->id)),
                       NULL);
        store_jobs_sweep(self);
    }
    return status;
}

static bfly_status write_row(store *self, const store_job *row, const char *record,
                             bfly_error *error)
{
    const job_progress *progress = &row->progress;
    char statement[512]; /* a query has no room for one more value */
    snprintf(statement, sizeof statement,
             "UPDATE jobs SET state = ?2, message = ?3, started = ?4, ended = ?5, resumes = ?6,"
             " device = ?7, phase = ?8, step = ?9, total_steps = ?10, loss = ?11,"
             " record = " JOB_WITH_CRASHES("iif(?12 = '', record, ?12)", "%d") " WHERE id = ?1",
             row->crashes, row->crashes);
    return catalog_change(self->catalog,
                          SQL(statement, SQL_INTEGER(row->id), SQL_INTEGER(row->state),
                              SQL_TEXT(row->message), SQL_INTEGER(row->started),
                              SQL_INTEGER(row->ended), SQL_INTEGER(row->resumes),
                              SQL_TEXT(progress->device), SQL_TEXT(progress->phase),
                              SQL_INTEGER(progress->step), SQL_INTEGER(progress->total_steps),
                              SQL_REAL(progress->loss), SQL_TEXT(record ? record : "")),
                          error);
}

static job_needs needs_after_end(int64_t id, void *context)
{
    const store_job *ended = context;
    if (id != ended->id)
        return JOB_NEEDS_ALL;
    return ended->state == JOB_DONE ? JOB_NEEDS_OUTPUTS : JOB_NEEDS_NOTHING;
}

bfly_status store_job_update(store *self, const store_job *row, const char *record,
                             bfly_error *error)
{
    BFLY_TRY(store_lock(self, error));
    if (!job_has_ended(row))
        return write_row(self, row, record, error);
    if (write_row(self, row, record, NULL) != BFLY_OK) {
        /* The disk may be full of this job's own files. */
        job_files_sweep(self->directory, false, needs_after_end, (void *)row);
        BFLY_TRY(write_row(self, row, record, error));
    }
    catalog_change(self->catalog,
                   SQL("DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE state >= ?1"
                       " ORDER BY ended DESC, id DESC LIMIT -1 OFFSET ?2)",
                       SQL_INTEGER(JOB_DONE), SQL_INTEGER(BFLY_KEPT_JOBS)),
                   NULL);
    store_jobs_sweep(self);
    return BFLY_OK;
}

bfly_status store_add_result(store *self, const char *name, const bfly_checkpoint *checkpoint,
                             unsigned flags, const job_result *result, store_version *added,
                             bfly_error *error)
{
    return store_add_version(self, name, checkpoint, flags, result, added, error);
}
