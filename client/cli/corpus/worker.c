#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/cli/corpus/crew.h"
#include "client/cli/daemon.h"
#include "client/cli/print.h"

enum {
    LEAST_FOR_SHARING = 16, /* items; memory is slow to share */
};

/* ---- With the lock held ---- */

static void settle(crew *team, corpus_item *item, bfly_status status, const bfly_error *error)
{
    if (status == BFLY_OK)
        item->state = ITEM_WRITTEN;
    else
        item_fail(item, "%s", error->message);
    team->finished++;
    team->failed += status != BFLY_OK;
}

static void append_parked(crew *team)
{
    corpus *work = team->work;
    size_t first = team->next_entry;
    for (; team->next_entry < team->next; team->next_entry++) {
        corpus_item *item = &work->list.items[team->next_entry];
        int *entry = &team->parked[team->next_entry % MOST_PARKED];
        if (item->state != ITEM_WAITING)
            continue;
        if (*entry < 0)
            break;
        bfly_error error;
        settle(team, item, archive_append(&work->archive, item->name, *entry, &error), &error);
        close(*entry);
        *entry = -1;
    }
    if (team->next_entry > first || team->failure.status != BFLY_OK)
        pthread_cond_broadcast(&team->advanced);
}

/* The manifest comes with the first result, so that a run that makes nothing claims nothing. That
 * result goes to the disk at once, which shows early whether the directory can take them. */
static bfly_status publish(crew *team, corpus_item *item, output_file *file, bfly_error *error)
{
    corpus *work = team->work;
    bool is_first = !team->has_begun;
    if (is_first && !work->has_unknown_results)
        BFLY_TRY(manifest_write(work, error));
    team->has_begun = true;
    if (work->format->is_archive) {
        team->parked[(item - work->list.items) % MOST_PARKED] = file->descriptor;
        file->descriptor = -1;
    } else if (is_first || file->device >= 0) {
        BFLY_TRY(commit_alone(work, item, file, error));
        settle(team, item, BFLY_OK, NULL);
    } else {
        pthread_mutex_unlock(&team->lock); /* The batch may be full. */
        bfly_status status = batch_add(team->batch, item, file, error);
        pthread_mutex_lock(&team->lock);
        team->finished += status == BFLY_OK;
        return status;
    }
    return BFLY_OK;
}

/* NULL when there is no more to do. */
static corpus_item *take_item(crew *team)
{
    item_list *list = &team->work->list;
    bool in_order = team->work->format->is_archive;
    for (;;) {
        if (in_order)
            append_parked(team);
        if (team->next == list->count || team->failure.status != BFLY_OK)
            return NULL;
        if (in_order && team->next - team->next_entry == MOST_PARKED)
            pthread_cond_wait(&team->advanced, &team->lock);
        else if (list->items[team->next++].state == ITEM_WAITING)
            return &list->items[team->next - 1];
    }
}

/* ---- A worker ---- */

static bfly_status plan_task(const corpus *work, const corpus_item *item, char output[PATH_MAX],
                             extraction_task *task, bfly_error *error)
{
    *task = (extraction_task){
        .output = work->output,
        .path = item->path,
        .form = item->form,
        .name = item->name,
        .start = item->start,
        .end = item->end,
        .channel = item->channel,
        .model = *work->model ? work->model : NULL,
        .known_warnings = work->warnings,
        .target = {.path = work->directory,
                   .format = work->format,
                   .transpose = work->run->texts[FLAG_TRANSPOSE],
                   .float16 = work->run->texts[FLAG_FLOAT16],
                   .nameless = work->format->is_archive},
    };
    if (task->target.nameless)
        return BFLY_OK;
    task->target.path = output;
    BFLY_TRY(item_output(work, item, output, error));
    if (is_same_file(output, item->path))
        return BFLY_FAIL(error, BFLY_INVALID, "%s: its result would replace it", item->path);
    return make_parents(output, false, error);
}

static bool is_passing(bfly_status status)
{
    return status == BFLY_UNAVAILABLE || status == BFLY_OVERLOADED || status == BFLY_DEADLINE;
}

static bfly_status attempt(worker *self, corpus_item *item, const extraction_task *task,
                           bool *streamed, bfly_error *error)
{
    extraction job;
    bfly_status status = extraction_run(&job, &self->run, task, error);
    *streamed = job.stream;
    if (status == BFLY_OK) {
        pthread_mutex_lock(&self->team->lock);
        status = publish(self->team, item, &job.writer.file, error);
        if (status == BFLY_OK && self->run.texts[FLAG_JSON])
            item->valid_frames = json_incref(job.notes.valid_frames);
        pthread_mutex_unlock(&self->team->lock);
    }
    extraction_close(&job);
    /* A request that was given up might yet write to its memory, and a full daemon needs the room.
     */
    uint64_t reconnections = bfly_server_of(self->run.client)->reconnections;
    if (is_passing(status) || reconnections != self->reconnections)
        extraction_cache_clear(&self->cache);
    self->reconnections = reconnections;
    return status;
}

/* The library repeats a single request by itself. A stream that broke is done again from its start,
 * so that the whole result comes from one daemon. */
static bfly_status make_result(worker *self, corpus_item *item, const byte_source *copy,
                               bfly_error *error)
{
    char output[PATH_MAX];
    extraction_task task;
    BFLY_TRY(plan_task(self->team->work, item, output, &task, error));
    task.copy = copy;
    task.joined = self->team->joined;
    task.cache = &self->cache;
    for (uint32_t failures = 1;; failures++) {
        bool streamed = false;
        bfly_status status = attempt(self, item, &task, &streamed, error);
        int pause_ms = bfly_retry_pause_ms(self->run.client, failures);
        if (!is_passing(status) || !streamed || pause_ms < 0)
            return status;
        print_warning("%s; starting that file again", error->message);
        poll(NULL, 0, pause_ms);
    }
}

static void work_through(worker *self)
{
    crew *team = self->team;
    if (team->total >= LEAST_FOR_SHARING)
        bfly_buffer_create(self->run.client, CLIP_MEMORY_SIZE, &self->cache.clip_memory, NULL);
    pthread_mutex_lock(&team->lock);
    for (corpus_item *item = NULL; (item = take_item(team));) {
        pthread_mutex_unlock(&team->lock);
        bfly_error error;
        const byte_source *copy = NULL;
        bfly_status status = recordings_take(team->recordings, item, &copy, &error);
        if (status == BFLY_OK)
            status = make_result(self, item, copy, &error);
        recordings_release(team->recordings, item);
        /* With no daemon left, every other file would fail too, and slowly. */
        bool is_alone = is_passing(status) && bfly_ping(self->run.client, &error) != BFLY_OK;
        pthread_mutex_lock(&team->lock);
        if (is_alone)
            team->failure = error;
        else if (status != BFLY_OK)
            settle(team, item, status, &error);
    }
    pthread_mutex_unlock(&team->lock);
}

void *worker_run(void *argument)
{
    worker *self = argument;
    bfly_error error;
    if (daemon_connect(&self->run, DAEMON_ANY, &error) == BFLY_OK)
        work_through(self);
    else
        print_warning("going on with one job fewer: %s", error.message);
    bfly_disconnect(self->run.client);
    extraction_cache_clear(&self->cache);
    eventfd_write(self->team->departures, 1);
    return NULL;
}
