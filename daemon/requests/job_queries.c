/* The requests that read jobs: list, show and fetch a file. Each is one errand at the store. */
#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/json.h"
#include "daemon/jobs/job.h"
#include "daemon/requests/job_reply.h"
#include "daemon/requests/kinds.h"
#include "daemon/store/job_files.h"

enum {
    PAGE_JOBS = pb_arraysize(bfly_v1_JobList, jobs)
};

static_assert((int)bfly_v1_JOB_STATE_QUEUED == JOB_QUEUED &&
                  (int)bfly_v1_JOB_STATE_CANCELLED == JOB_CANCELLED,
              "job_state must match bfly.proto");

typedef struct query {
    errand errand;
    request *request;
    store *store;
    bfly_error error;

    int64_t id;
    char path[PATH_MAX];
    store_job rows[PAGE_JOBS]; /* show has one */
    size_t row_count;
    bool more;
    struct iovec payload; /* from malloc */
} query;

static void copy_clean(char *target, size_t capacity, const char *text)
{
    bfly_text_copy(target, capacity, text);
    bfly_text_clean(target);
}

static void fill_job(job_queue *queue, const store_job *stored, bfly_v1_Job *filled)
{
    const training_job *job = jobs_find(queue, stored->id);
    const store_job *row = job ? &job->row : stored;
    const job_progress *progress = &row->progress;
    *filled = (bfly_v1_Job){
        .id = (uint64_t)row->id,
        .state = (bfly_v1_JobState)row->state,
        .created = row->created,
        .started = row->started,
        .ended = row->ended,
        .resumes = (uint32_t)row->resumes,
        .process_id = job ? (uint32_t)job->process.id_in_system : 0,
        .step = (uint64_t)progress->step,
        .total_steps = (uint64_t)progress->total_steps,
        .has_loss = isfinite(progress->loss),
        .loss = progress->loss,
        .has_seconds_left = isfinite(progress->seconds_left),
        .seconds_left = progress->seconds_left,
    };
    copy_clean(filled->kind, sizeof filled->kind, row->kind);
    copy_clean(filled->name, sizeof filled->name, row->name);
    copy_clean(filled->message, sizeof filled->message, row->message);
    copy_clean(filled->device, sizeof filled->device, progress->device);
    copy_clean(filled->phase, sizeof filled->phase, progress->phase);
}

void job_answer(request *self, const bfly_error *error, const store_job *row,
                const struct iovec *payload)
{
    if (error && error->status != BFLY_OK) {
        request_fail(self, error);
        return;
    }
    bfly_v1_Reply *reply = request_reply(self, bfly_v1_Reply_job_tag);
    fill_job(&self->server->jobs, row, &reply->body.job);
    request_send(self, reply, payload, payload != NULL);
}

static query *query_of(errand *chore)
{
    return CONTAINER_OF(chore, query, errand);
}

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    return request_reserve(self, sizeof(query), 0, false, error);
}

static bfly_status submit(request *self, uint64_t id, void (*run)(errand *), void (*end)(errand *))
{
    query *state = self->state;
    state->request = self;
    state->store = self->server->registry.store;
    state->id = job_id_of(id);
    state->errand = (errand){.run = run, .end = end};
    errands_add(&self->server->registry.errands, &state->errand);
    return BFLY_OK;
}

static void release(request *self)
{
    free(((query *)self->state)->payload.iov_base);
}

/* ---- List ---- */

static void run_list(errand *chore)
{
    query *state = query_of(chore);
    store_job_list(state->store, state->id, state->rows, PAGE_JOBS, &state->row_count, &state->more,
                   &state->error);
}

static void end_list(errand *chore)
{
    query *state = query_of(chore);
    if (state->error.status != BFLY_OK) {
        request_fail(state->request, &state->error);
        return;
    }
    bfly_v1_Reply *reply = request_reply(state->request, bfly_v1_Reply_job_list_tag);
    bfly_v1_JobList *page = &reply->body.job_list;
    page->more = state->more;
    page->jobs_count = (pb_size_t)state->row_count;
    for (size_t i = 0; i < state->row_count; i++)
        fill_job(&state->request->server->jobs, &state->rows[i], &page->jobs[i]);
    request_send(state->request, reply, NULL, 0);
}

static bfly_status start_list(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)error;
    return submit(self, header->body.list_jobs.after_id, run_list, end_list);
}

const request_kind list_jobs_kind = {.name = "list_jobs", .admit = admit, .start = start_list};

/* ---- Show ---- */

static bfly_status read_details(query *state, bfly_error *error)
{
    json_t *details = NULL;
    BFLY_TRY(store_job_find(state->store, state->id, state->rows, error));
    bfly_json_begin_watch();
    bfly_status status = store_job_details(state->store, state->id, &details, error);
    char *text = json_dumps(details, JSON_COMPACT);
    json_decref(details);
    state->payload = (struct iovec){text, text ? strlen(text) : 0};
    return bfly_json_end_watch() ? status : BFLY_FAIL_MEMORY(error);
}

static void run_show(errand *chore)
{
    read_details(query_of(chore), &query_of(chore)->error);
}

static void end_show(errand *chore)
{
    query *state = query_of(chore);
    request_reserve_payload(state->request, &state->payload, &state->error);
    job_answer(state->request, &state->error, state->rows, &state->payload);
}

static bfly_status start_show(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)error;
    return submit(self, header->body.show_job.id, run_show, end_show);
}

const request_kind show_job_kind = {
    .name = "show_job", .admit = admit, .start = start_show, .release = release};

/* ---- Fetch a file ---- */

static void run_fetch(errand *chore)
{
    query *state = query_of(chore);
    if (store_job_find(state->store, state->id, state->rows, &state->error) == BFLY_OK &&
        job_files_read(state->path, &state->payload.iov_base, &state->payload.iov_len,
                       &state->error) == BFLY_NOT_FOUND)
        bfly_error_set(&state->error, BFLY_NOT_FOUND, "job %" PRId64 " has kept no such file",
                       state->id);
}

static void end_fetch(errand *chore)
{
    query *state = query_of(chore);
    request_reserve_payload(state->request, &state->payload, &state->error);
    if (state->error.status != BFLY_OK)
        request_fail(state->request, &state->error);
    else
        request_send(state->request, request_reply(state->request, 0), &state->payload, 1);
}

static bfly_status start_fetch(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)error;
    const bfly_v1_JobFile *file = &header->body.fetch_job_file;
    job_output_path(((query *)self->state)->path, self->server->config.state_dir,
                    job_id_of(file->id), file->index);
    return submit(self, file->id, run_fetch, end_fetch);
}

const request_kind fetch_job_file_kind = {
    .name = "fetch_job_file", .admit = admit, .start = start_fetch, .release = release};
