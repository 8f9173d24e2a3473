/* The main thread starts the workers, draws the progress bar, commits the batches of results and
 * takes the signals. */
#include "client/cli/corpus/crew.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "client/lib/wait.h"

enum {
    USUAL_JOBS = 8, /* at most, unless --jobs asks for more */
    REDRAW_MS = 100,
    STACK_SIZE = 8 << 20,
};

static void show_progress(crew *team)
{
    pthread_mutex_lock(&team->lock);
    size_t finished = team->finished;
    size_t failed = team->failed;
    pthread_mutex_unlock(&team->lock);

    char text[128];
    int length = sprintf(text, "%zu of %zu", finished, team->total);
    if (failed)
        sprintf(text + length, ", %zu failed", failed);
    char time_left[32] = "";
    if (finished) {
        size_t left =
            (size_t)(bfly_now_ms() - team->start_ms) * (team->total - finished) / finished / 1000;
        sprintf(time_left, "%zu:%02zu:%02zu", left / 3600, left / 60 % 60, left % 60);
    }
    progress_show_timed((double)finished / (double)team->total, text, time_left);
}

/* Never returns the lock. */
static void stop_now(crew *team)
{
    pthread_mutex_lock(&team->lock);
    progress_clear();
    bfly_error error;
    if (batch_finish(team->batch, &error) != BFLY_OK ||
        archive_write_index(&team->work->archive, &error) != BFLY_OK)
        print_warning("%s", error.message);
    fprintf(stderr, "bfly: interrupted after %zu of %zu; %s\n", team->finished, team->total,
            resume_advice(team->work));
}

static void commit_batch(crew *team)
{
    bfly_error error;
    if (batch_commit_if_due(team->batch, &error) == BFLY_OK)
        return;
    pthread_mutex_lock(&team->lock);
    team->failure = error;
    pthread_mutex_unlock(&team->lock);
}

/* Returns when the workers have ended, or with a signal pending. */
static void supervise(crew *team, size_t running, int signals)
{
    struct pollfd watched[] = {{.fd = team->departures, .events = POLLIN},
                               {.fd = signals, .events = POLLIN},
                               {.fd = batch_descriptor(team->batch), .events = POLLIN}};
    while (running > 0 && !watched[1].revents) {
        commit_batch(team);
        archive_start_sync(&team->work->archive);
        show_progress(team);
        poll(watched, BFLY_COUNT(watched), REDRAW_MS);
        eventfd_t ended = 0;
        eventfd_read(team->departures, &ended);
        running -= ended;
    }
    progress_clear();
    if (running > 0)
        stop_now(team);
    else
        batch_finish(team->batch, &team->failure);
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
        if (pthread_create(&workers[started].thread, &attributes, worker_run, &workers[started]) !=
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
    team.joined = joined_cache_create();
    bfly_status status = workers && team.joined && team.departures >= 0
                             ? recordings_create(work, &team.recordings, error)
                             : BFLY_FAIL_ERRNO(error, "cannot start the jobs");
    if (status == BFLY_OK)
        status = batch_create(work, count, &team.batch, error);
    if (status == BFLY_OK)
        status = run_crew(&team, workers, count, error);
    batch_free(team.batch);
    recordings_free(team.recordings);
    free(team.joined);
    for (size_t i = 0; i < MOST_PARKED; i++)
        if (team.parked[i] >= 0)
            close(team.parked[i]);
    if (team.departures >= 0)
        close(team.departures);
    free(workers);
    return status;
}
