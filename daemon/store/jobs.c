/* Adding and changing jobs. */
#include "daemon/store/internal.h"

#include "daemon/store/job_files.h"

static void read_state(sqlite3_stmt *row, void *state)
{
    *(job_state *)state = (job_state)sqlite3_column_int(row, 0);
}

static job_needs needs_of(int64_t id, void *catalog)
{
    job_state state = 0;
    if (catalog_select(catalog, SQL("SELECT state FROM jobs WHERE id = ?1", SQL_INTEGER(id)),
                       read_state, &state, NULL) != BFLY_OK)
        return JOB_NEEDS_ALL;
    if (state == JOB_QUEUED || state == JOB_RUNNING)
        return JOB_NEEDS_ALL;
    return state == JOB_DONE ? JOB_NEEDS_OUTPUTS : JOB_NEEDS_NOTHING;
}

/* A failure here leaves rows and files that the next holder of the lock deals with. */
void store_jobs_recover(store *self)
{
    catalog_change(self->catalog,
                   SQL("UPDATE jobs SET state = ?1, message = ?2, ended = strftime('%s')"
                       " WHERE private AND state <= ?3",
                       SQL_INTEGER(JOB_FAILED), SQL_TEXT(JOB_ORPHANED), SQL_INTEGER(JOB_RUNNING)),
                   NULL);
    catalog_change(self->catalog,
                   SQL("UPDATE jobs SET state = ?1 WHERE state = ?2", SQL_INTEGER(JOB_QUEUED),
                       SQL_INTEGER(JOB_RUNNING)),
                   NULL);
    job_files_sweep(self->directory, true, needs_of, self->catalog);
}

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
        job_files_sweep(self->directory, false, needs_of, self->catalog);
    }
    return status;
}

static bfly_status write_row(store *self, const store_job *row, const char *record,
                             bfly_error *error)
{
    const job_progress *progress = &row->progress;
    return catalog_change(
        self->catalog,
        SQL("UPDATE jobs SET state = ?2, message = ?3, started = ?4, ended = ?5, resumes = ?6,"
            " device = ?7, phase = ?8, step = ?9, total_steps = ?10, loss = ?11,"
            " record = iif(?12 = '', record, ?12) WHERE id = ?1",
            SQL_INTEGER(row->id), SQL_INTEGER(row->state), SQL_TEXT(row->message),
            SQL_INTEGER(row->started), SQL_INTEGER(row->ended), SQL_INTEGER(row->resumes),
            SQL_TEXT(progress->device), SQL_TEXT(progress->phase), SQL_INTEGER(progress->step),
            SQL_INTEGER(progress->total_steps), SQL_REAL(progress->loss),
            SQL_TEXT(record ? record : "")),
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
    job_files_sweep(self->directory, false, needs_of, self->catalog);
    return BFLY_OK;
}

bfly_status store_job_check_rival(store *self, const job_result *result, bfly_error *error)
{
    int64_t active = 0;
    BFLY_TRY(catalog_integer(
        self->catalog,
        SQL("SELECT active_version FROM names WHERE name = ?1", SQL_TEXT(result->name)), &active,
        error));
    if (result->gated && active != result->rival)
        return BFLY_FAIL(
            error, BFLY_OVERLOADED,
            "the active version of \"%s\" changed while the result was compared with it",
            result->name);
    return BFLY_OK;
}

bfly_status store_job_note_result(store *self, const job_result *result,
                                  const store_version *version, bfly_error *error)
{
    BFLY_TRY(catalog_change(
        self->catalog,
        SQL("INSERT INTO job_results (job, final, name, version, hash, activated, step, error,"
            " rival_error, reason) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
            SQL_INTEGER(result->job), SQL_INTEGER(result->final), SQL_TEXT(version->name),
            SQL_INTEGER(version->version), SQL_TEXT(version->hash), SQL_INTEGER(version->active),
            SQL_INTEGER(result->step), SQL_REAL(result->error), SQL_REAL(result->rival_error),
            SQL_TEXT(result->reason)),
        error));
    return catalog_change(self->catalog,
                          SQL("DELETE FROM job_results WHERE job = ?1 AND id NOT IN"
                              " (SELECT id FROM job_results WHERE job = ?1"
                              "  ORDER BY final DESC, id DESC LIMIT ?2)",
                              SQL_INTEGER(result->job), SQL_INTEGER(BFLY_KEPT_JOB_RESULTS)),
                          error);
}
