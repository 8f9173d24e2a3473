/* Each worker is a thread with its own connection, which makes one result at a time. The main
 * thread draws the progress bar and takes the signals. Nothing in the directory changes without the
 * lock, so with the lock held the process can end at any moment and leave only whole results. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/cli/corpus/corpus.h"
#include "client/cli/daemon.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "client/lib/wait.h"

enum {
    USUAL_JOBS = 8, /* at most, unless --jobs asks for more */
    REDRAW_MS = 100,
    /* Entries join the archive in order. So many may wait, on disk, for an earlier one. */
    MOST_PARKED = 256,
    STACK_SIZE = 8 << 20,
};

typedef struct crew {
    corpus *work;
    int departures; /* an eventfd that counts the workers that have ended */
    int64_t start_ms;
    size_t total; /* items that were waiting at the start */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t advanced;
    size_t next;             /* the first item that no worker has taken */
    size_t next_entry;       /* the first item that may yet join the archive */
    int parked[MOST_PARKED]; /* finished entries, by item modulo the size; else -1 */
    size_t finished, failed;
    bool has_manifest;
    bfly_error failure; /* of the whole run */
} crew;

typedef struct worker {
    crew *team;
    invocation run; /* a copy, with a connection of its own */
    pthread_t thread;
} worker;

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

/* The manifest comes with the first result, so that a run that makes nothing claims nothing. */
static bfly_status publish(crew *team, corpus_item *item, array_writer *writer, bfly_error *error)
{
    if (!team->has_manifest)
        BFLY_TRY(manifest_write(team->work, error));
    team->has_manifest = true;
    if (team->work->format->is_archive) {
        team->parked[(item - team->work->list.items) % MOST_PARKED] = writer->file.descriptor;
        writer->file.descriptor = -1;
        return BFLY_OK;
    }
    BFLY_TRY(writer_commit(writer, error));
    settle(team, item, BFLY_OK, NULL);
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
        .name = item->name,
        .start = item->start,
        .end = item->end,
        .channel = item->channel,
        .model = *work->model ? work->model : NULL,
        .known_warnings = work->warnings,
        .target = {.path = work->directory,
                   .format = work->format,
                   .transpose = work->run->texts[FLAG_TRANSPOSE],
                   .nameless = work->format->is_archive},
    };
    if (task->target.nameless)
        return BFLY_OK;
    task->target.path = output;
    BFLY_TRY(item_output(work, item, output, error));
    if (is_same_file(output, item->path))
        return BFLY_FAIL(error, BFLY_INVALID, "%s: its result would replace it", item->path);
    return make_parents(output, error);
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
        status = publish(self->team, item, &job.writer, error);
        pthread_mutex_unlock(&self->team->lock);
    }
    extraction_close(&job);
    return status;
}

/* The library repeats a single request by itself. A stream that broke is done again from its start,
 * so that the whole result comes from one daemon. */
static bfly_status make_result(worker *self, corpus_item *item, bfly_error *error)
{
    char output[PATH_MAX];
    extraction_task task;
    BFLY_TRY(plan_task(self->team->work, item, output, &task, error));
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
    pthread_mutex_lock(&team->lock);
    for (corpus_item *item = NULL; (item = take_item(team));) {
        pthread_mutex_unlock(&team->lock);
        bfly_error error;
        bfly_status status = make_result(self, item, &error);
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

static void *run_worker(void *argument)
{
    worker *self = argument;
    bfly_error error;
    if (daemon_connect(&self->run, DAEMON_ANY, &error) == BFLY_OK)
        work_through(self);
    else
        print_warning("going on with one job fewer: %s", error.message);
    bfly_disconnect(self->run.client);
    eventfd_write(self->team->departures, 1);
    return NULL;
}

/* ---- The main thread ---- */

static void show_progress(crew *team)
{
    pthread_mutex_lock(&team->lock);
    size_t finished = team->finished;
    size_t failed = team->failed;
    pthread_mutex_unlock(&team->lock);

    char text[128];
    int length = sprintf(text, "%zu of %zu", finished, team->total);
    if (failed)
        length += sprintf(text + length, ", %zu failed", failed);
    if (finished) {
        size_t left =
            (size_t)(bfly_now_ms() - team->start_ms) * (team->total - finished) / finished / 1000;
        sprintf(text + length, ", %zu:%02zu:%02zu left", left / 3600, left / 60 % 60, left % 60);
    }
    progress_show((double)finished / (double)team->total, text);
}

/* Never returns the lock. */
static void stop_now(crew *team)
{
    pthread_mutex_lock(&team->lock);
    progress_clear();
    bfly_error error;
    if (archive_write_index(&team->work->archive, &error) != BFLY_OK)
        print_warning("%s", error.message);
    fprintf(stderr, "bfly: interrupted after %zu of %zu; --skip-existing goes on from here\n",
            team->finished, team->total);
}

/* Returns when the workers have ended, or with a signal pending. */
static void supervise(crew *team, size_t running, int signals)
{
    struct pollfd watched[] = {{.fd = team->departures, .events = POLLIN},
                               {.fd = signals, .events = POLLIN}};
    while (running > 0 && !watched[1].revents) {
        show_progress(team);
        poll(watched, BFLY_COUNT(watched), REDRAW_MS);
        eventfd_t ended = 0;
        eventfd_read(team->departures, &ended);
        running -= ended;
    }
    progress_clear();
    if (running > 0)
        stop_now(team);
}

/* Those that would end the process: not one that nohup or a shell has us ignore, or hold. */
static sigset_t ending_signals(const sigset_t *held)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < BFLY_COUNT(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL &&
            !sigismember(held, numbers[i]))
            sigaddset(&signals, numbers[i]);
    }
    return signals;
}

/* The first takes over the connection that there is. Returns how many started. */
static size_t start_workers(crew *team, worker *workers, size_t count)
{
    invocation *run = team->work->run;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    size_t started = 0;
    for (; started < count; started++) {
        workers[started] = (worker){.team = team, .run = *run};
        if (pthread_create(&workers[started].thread, &attributes, run_worker, &workers[started]) !=
            0)
            break;
        run->client = NULL;
        *run->uploaded_model = '\0';
    }
    pthread_attr_destroy(&attributes);
    return started;
}

static bfly_status run_crew(crew *team, worker *workers, size_t count, bfly_error *error)
{
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, NULL, &before);
    sigset_t ending = ending_signals(&before);
    int signals = signalfd(-1, &ending, SFD_CLOEXEC);
    if (signals < 0)
        return BFLY_FAIL_ERRNO(error, "cannot watch for signals");
    pthread_sigmask(SIG_BLOCK, &ending, NULL);
    count = start_workers(team, workers, count);
    supervise(team, count, signals);
    pthread_sigmask(SIG_SETMASK, &before, NULL); /* A pending signal ends the process here. */
    close(signals);

    for (size_t i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    if (count == 0)
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot start a thread");
    if (team->failure.status != BFLY_OK)
        *error = team->failure;
    return team->failure.status;
}

static size_t job_count(const invocation *run)
{
    cpu_set_t processors;
    if (run->texts[FLAG_JOBS])
        return (size_t)run->numbers[FLAG_JOBS];
    if (sched_getaffinity(0, sizeof processors, &processors) != 0)
        return USUAL_JOBS;
    return (size_t)BFLY_MIN(CPU_COUNT(&processors), USUAL_JOBS);
}

bfly_status workers_run(corpus *work, bfly_error *error)
{
    crew team = {.work = work,
                 .start_ms = bfly_now_ms(),
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .advanced = PTHREAD_COND_INITIALIZER};
    memset(team.parked, -1, sizeof team.parked);
    team.total = count_items(&work->list, ITEM_WAITING);
    size_t count = BFLY_MIN(job_count(work->run), team.total);
    if (count == 0)
        return BFLY_OK;

    worker *workers = calloc(count, sizeof *workers);
    team.departures = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bfly_status status = workers && team.departures >= 0
                             ? run_crew(&team, workers, count, error)
                             : BFLY_FAIL_ERRNO(error, "cannot start the jobs");
    for (size_t i = 0; i < MOST_PARKED; i++)
        if (team.parked[i] >= 0)
            close(team.parked[i]);
    if (team.departures >= 0)
        close(team.departures);
    free(workers);
    return status;
}
