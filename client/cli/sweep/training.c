/* A cell of a few training steps. A job leaves its record and a model in its daemon's state, so
 * each runs on a private daemon whose state is a temporary directory. */
#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/jobs/jobs.h"
#include "client/cli/output/file.h"
#include "client/cli/sweep/sweep.h"
#include "core/base/limits.h"

enum {
    STEPS_PER_HALVING = 4, /* at the largest size, and again each time that the size is halved */
    OPEN_DIRECTORIES = 8,
};

static const int ending_signals[] = {SIGHUP, SIGINT, SIGTERM};

/* An ignored signal is left alone, since blocked it would be pending all the same. */
static sigset_t hold_ending_signals(void)
{
    sigset_t held;
    sigset_t before;
    sigemptyset(&held);
    for (size_t i = 0; i < BFLY_COUNT(ending_signals); i++) {
        struct sigaction action;
        if (sigaction(ending_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&held, ending_signals[i]);
    }
    pthread_sigmask(SIG_BLOCK, &held, &before);
    return before;
}

static bool is_asked_to_end(void)
{
    sigset_t pending;
    sigpending(&pending);
    bool asked = false;
    for (size_t i = 0; i < BFLY_COUNT(ending_signals); i++)
        asked |= sigismember(&pending, ending_signals[i]) == 1;
    return asked;
}

/* Leaves the latest that is known of the job in `*job`, whatever the result. */
static bfly_status run_job(bfly_client *client, const sweep_cell *cell, json_t **job,
                           bfly_error *error)
{
    char options[128];
    snprintf(options, sizeof options,
             "n-fft=%zu batch=%zu steps=%.0f init=noisy:0.01 eval-batches=1", cell->n_fft,
             cell->batch, cell->steps);
    bfly_job_request request = {.struct_size = sizeof request,
                                .kind = "fft",
                                .name = "sweep",
                                .options = options,
                                .device = cell->device,
                                .flags = BFLY_JOB_INACTIVE};
    bfly_reply *reply = NULL;
    BFLY_TRY(bfly_job_draft(client, &request, error));
    BFLY_TRY(job_take_json(bfly_job_submit(client, &reply, error), &reply, job, error));
    uint64_t id = (uint64_t)number_at(*job, "id");
    for (bool ended = false; !ended;) {
        if (is_asked_to_end())
            return BFLY_FAIL(error, BFLY_CANCELLED, "it was interrupted");
        ended = !job_is_unfinished(*job);
        json_decref(*job);
        *job = NULL;
        bfly_status status = (ended ? bfly_job_show : bfly_job_watch)(client, id, &reply, error);
        BFLY_TRY(job_take_json(status, &reply, job, error));
    }
    return BFLY_OK;
}

static bfly_status read_job(const json_t *job, sweep_cell *cell, bfly_error *error)
{
    if (strcmp(text_at(job, "state"), "done") != 0)
        return BFLY_FAIL(error, BFLY_CANCELLED, "the job failed: %s", text_at(job, "message"));
    const json_t *report = json_object_get(job, "report");
    if (strcmp(text_at(report, "device"), "cpu") == 0 && strcmp(cell->device, "cpu") != 0)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the job moved to the CPU");
    cell->compute_us = 1e6 * number_at(job, "step_seconds");
    cell->error = number_at(report, "held_out_error");
    return BFLY_OK;
}

static bfly_status train_in(const char *directory, const invocation *run, sweep_cell *cell,
                            bfly_error *error)
{
    bfly_options options = {.struct_size = sizeof options,
                            .timeout_ms = (uint32_t)ceil(run->numbers[FLAG_TIMEOUT] * 1000),
                            .private_daemon = BFLY_PRIVATE_ALWAYS,
                            .state_directory = directory};
    bfly_client *client = NULL;
    BFLY_TRY(bfly_connect(&options, &client, error));
    json_t *job = NULL;
    bfly_status status = run_job(client, cell, &job, error);
    if (status == BFLY_OK)
        status = read_job(job, cell, error);
    json_decref(job);
    bfly_disconnect(client);
    return status;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path);
}

bfly_status sweep_training(const invocation *run, sweep_cell *cell, bfly_error *error)
{
    cell->steps = STEPS_PER_HALVING * (1 + log2(BFLY_MAX_N_FFT / (double)cell->n_fft));
    if (strncmp(bfly_server_of(run->client)->address, "tcp:", strlen("tcp:")) == 0)
        return BFLY_FAIL(
            error, BFLY_UNSUPPORTED,
            "training is not measured over TCP; run the sweep on the daemon's machine");
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/bfly-sweep-XXXXXX", temporary_directory());

    sigset_t before = hold_ending_signals();
    bfly_status status = BFLY_OK;
    if (mkdtemp(directory)) {
        status = train_in(directory, run, cell, error);
        if (nftw(directory, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS) != 0)
            print_warning("%s could not be removed", directory);
    } else {
        status = BFLY_FAIL_ERRNO(error, "cannot create a directory in %s", temporary_directory());
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL); /* A pending signal ends the process here. */
    return status;
}
