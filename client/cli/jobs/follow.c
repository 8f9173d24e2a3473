/* Waiting for a job. Progress goes to standard error: a bar on a terminal, and otherwise lines. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/jobs/jobs.h"
#include "client/cli/progress.h"

enum {
    LINE_SIZE = 256
};

typedef struct display {
    bool as_json, as_bar;
    char state[16]; /* at the last line, */
    time_t time;    /* and when that was written */
} display;

const char *duration_text(double seconds, char text[DURATION_TEXT_SIZE])
{
    long whole = lround(fmin(fmax(seconds, 0), 1e9));
    if (whole < 60)
        snprintf(text, DURATION_TEXT_SIZE, "%lds", whole);
    else if (whole < 3600)
        snprintf(text, DURATION_TEXT_SIZE, "%ldm%02lds", whole / 60, whole % 60);
    else
        snprintf(text, DURATION_TEXT_SIZE, "%ldh%02ldm", whole / 3600, whole / 60 % 60);
    return text;
}

static bool has_steps(const json_t *job)
{
    return strcmp(text_at(job, "state"), "queued") != 0 && number_at(job, "total_steps") != 0;
}

/* Empty while it is not known. */
static const char *time_left(const json_t *job, char text[DURATION_TEXT_SIZE])
{
    bool known = has_steps(job) && json_is_number(json_object_get(job, "seconds_left"));
    return known ? duration_text(number_at(job, "seconds_left"), text) : "";
}

static const char *describe(const json_t *job, const char *left, char line[LINE_SIZE])
{
    if (!has_steps(job))
        return text_at(job, "state");
    char loss[32] = "";
    if (json_is_number(json_object_get(job, "loss")))
        snprintf(loss, sizeof loss, ", loss %.3g", number_at(job, "loss"));
    snprintf(line, LINE_SIZE, "step %.0f/%.0f%s%s%s%s, %s", number_at(job, "step"),
             number_at(job, "total_steps"), loss, *left ? ", " : "", left, *left ? " left" : "",
             text_at(job, "phase"));
    return line;
}

static void show(display *self, const json_t *job)
{
    char line[LINE_SIZE];
    char duration[DURATION_TEXT_SIZE];
    const char *left = time_left(job, duration);
    if (self->as_bar) {
        progress_show_timed(number_at(job, "step") / fmax(1, number_at(job, "total_steps")),
                            describe(job, "", line), left);
        return;
    }
    /* One line a second at most, and only one for a wait in the queue. */
    const char *state = text_at(job, "state");
    if (strcmp(state, self->state) == 0 &&
        (time(NULL) == self->time || strcmp(state, "queued") == 0))
        return;
    bfly_text_copy(self->state, sizeof self->state, state);
    self->time = time(NULL);
    if (self->as_json) {
        json_dumpf(job, stderr, JSON_COMPACT | JSON_REAL_PRECISION(6));
        fputc('\n', stderr);
    } else {
        fprintf(stderr, "job %.0f: %s\n", number_at(job, "id"), describe(job, left, line));
    }
}

bool job_is_unfinished(const json_t *job)
{
    const char *state = text_at(job, "state");
    return strcmp(state, "queued") == 0 || strcmp(state, "running") == 0;
}

bfly_status job_take_json(bfly_status status, bfly_reply **reply, json_t **json, bfly_error *error)
{
    BFLY_TRY(status);
    status = json_from_reply(*reply, json, error);
    bfly_reply_free(*reply);
    return status;
}

static bfly_status watch(invocation *run, uint64_t id, bfly_error *error)
{
    display shown = {.as_json = run->texts[FLAG_JSON]};
    shown.as_bar = !shown.as_json && isatty(STDERR_FILENO);
    bfly_status status = BFLY_OK;
    for (bool unfinished = true; unfinished;) {
        bfly_reply *reply = NULL;
        json_t *job = NULL;
        status = job_take_json(bfly_job_watch(run->client, id, &reply, error), &reply, &job, error);
        unfinished = job_is_unfinished(job);
        if (unfinished)
            show(&shown, job);
        json_decref(job);
    }
    if (shown.as_bar)
        progress_clear();
    if (status == BFLY_UNAVAILABLE && !bfly_server_of(run->client)->is_private)
        return BFLY_FAIL(error, status,
                         "the daemon has stopped. Job %" PRIu64 " resumes when it starts again; "
                         "follow it with: bfly job watch %" PRIu64,
                         id, id);
    return status;
}

static bfly_status conclude(invocation *run, json_t *job, bfly_error *error)
{
    const char *state = text_at(job, "state");
    if (run->texts[FLAG_JSON])
        BFLY_TRY(print_json(json_incref(job), error));
    else
        job_print_outcome(job);
    fflush(stdout);
    if (run->command->training && json_array_size(json_object_get(job, "results")) > 0)
        daemon_print_changed(run);
    if (strcmp(state, "done") == 0)
        return job_save_out(run, job, error);
    return BFLY_FAIL(error, BFLY_CANCELLED, "job %.0f %s: %s", number_at(job, "id"),
                     strcmp(state, "failed") == 0 ? "failed" : "was cancelled",
                     text_at(job, "message"));
}

bfly_status job_follow(invocation *run, uint64_t id, bfly_error *error)
{
    bfly_reply *reply = NULL;
    json_t *job = NULL;
    BFLY_TRY(watch(run, id, error));
    BFLY_TRY(job_take_json(bfly_job_show(run->client, id, &reply, error), &reply, &job, error));
    bfly_status status = conclude(run, job, error);
    json_decref(job);
    return status;
}
