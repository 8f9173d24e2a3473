#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/cli/commands/model.h"
#include "client/cli/jobs/jobs.h"

static bfly_status connect_for(invocation *run, daemon_need need, uint64_t *id, bfly_error *error)
{
    const char *text = run->operands[0];
    char *end = NULL;
    errno = 0;
    *id = (uint64_t)strtoll(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno)
        return FAIL_USAGE(run, error, "a job's id is a number, not '%s'; see bfly job list", text);
    return daemon_connect(run, need, error);
}

static double seconds_taken(const json_t *job)
{
    double ended = number_at(job, "ended");
    double started = number_at(job, "started");
    return started == 0 ? 0 : (ended > 0 ? ended : (double)time(NULL)) - started;
}

/* ---- List ---- */

static void print_list(const json_t *jobs)
{
    size_t count = json_array_size(jobs);
    if (count == 0) {
        fputs("There are no jobs; bfly train starts one.\n", stderr);
        return;
    }
    printf("%5s  %-9s  %-9s  %-16s  %7s  %15s  %9s  %s\n", "id", "kind", "state", "created", "time",
           "step", "loss", "model");
    for (size_t i = 0; i < count; i++) {
        const json_t *job = json_array_get(jobs, i);
        char created[DATE_TEXT_SIZE];
        char taken[DURATION_TEXT_SIZE];
        char steps[48];
        char loss[16] = "-";
        snprintf(steps, sizeof steps, "%.0f/%.0f", number_at(job, "step"),
                 number_at(job, "total_steps"));
        if (json_is_number(json_object_get(job, "loss")))
            snprintf(loss, sizeof loss, "%.3g", number_at(job, "loss"));
        printf("%5.0f  %-9s  %-9s  %-16s  %7s  %15s  %9s  %s\n", number_at(job, "id"),
               text_at(job, "kind"), text_at(job, "state"), date_at(job, "created", created),
               duration_text(seconds_taken(job), taken),
               number_at(job, "total_steps") > 0 ? steps : "-", loss, text_at(job, "name"));
    }
}

static bfly_status run_list(invocation *run, bfly_error *error)
{
    bfly_reply *reply = NULL;
    BFLY_TRY(daemon_connect(run, DAEMON_ANY, error));
    BFLY_TRY(bfly_job_list(run->client, &reply, error));
    return model_print_reply(run, reply, print_list, error);
}

const command_definition job_list_command = {
    .name = "job list",
    .synopsis = "",
    .summary = "List the training jobs",
    .example = "bfly job list",
    .run = run_list,
};

/* ---- Show ---- */

static void print_job(const json_t *job)
{
    char created[DATE_TEXT_SIZE];
    char taken[DURATION_TEXT_SIZE];
    const char *message = text_at(job, "message");
    printf("%-12s%.0f: %s, for the model %s\n", "job", number_at(job, "id"), text_at(job, "kind"),
           text_at(job, "name"));
    printf("%-12s%s%s%s\n", "state", text_at(job, "state"), *message ? ": " : "", message);
    printf("%-12s%s\n", "created", date_at(job, "created", created));
    if (number_at(job, "total_steps") > 0)
        printf("%-12sstep %.0f of %.0f (%s), in %s on %s\n", "progress", number_at(job, "step"),
               number_at(job, "total_steps"), text_at(job, "phase"),
               duration_text(seconds_taken(job), taken), text_at(job, "device"));
    if (number_at(job, "resumes") > 0)
        printf("%-12s%.0f\n", "resumes", number_at(job, "resumes"));
    printf("%-12s", "options");
    json_dumpf(json_object_get(job, "options"), stdout,
               JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
    curve_print(json_object_get(job, "losses"));
    putchar('\n');
    job_print_outcome(job);
}

static bfly_status run_show(invocation *run, bfly_error *error)
{
    uint64_t id = 0;
    bfly_reply *reply = NULL;
    BFLY_TRY(connect_for(run, DAEMON_ANY, &id, error));
    BFLY_TRY(bfly_job_show(run->client, id, &reply, error));
    return model_print_reply(run, reply, print_job, error);
}

const command_definition job_show_command = {
    .name = "job show",
    .synopsis = "ID",
    .summary = "Show a job's options, loss curve and results",
    .example = "bfly job show 3",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_show,
};

/* ---- Watch ---- */

static bfly_status run_watch(invocation *run, bfly_error *error)
{
    uint64_t id = 0;
    BFLY_TRY(job_check_out(run, error));
    BFLY_TRY(connect_for(run, DAEMON_ANY, &id, error));
    bfly_reply *reply = NULL;
    json_t *job = NULL;
    BFLY_TRY(job_take_json(bfly_job_show(run->client, id, &reply, error), &reply, &job, error));
    if (bfly_server_of(run->client)->is_private && strcmp(text_at(job, "state"), "queued") == 0)
        print_warning("the job waits for a bflyd to run it, which a private daemon does not");
    json_decref(job);
    return job_follow(run, id, error);
}

const command_definition job_watch_command = {
    .name = "job watch",
    .synopsis = "ID",
    .summary = "Follow a job to its end, and fail if it does",
    .example = "bfly job watch 3",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG_BIT(OUT),
    .run = run_watch,
};

/* ---- Cancel ---- */

static void print_cancelled(const json_t *job)
{
    printf("Cancelled job %.0f.\n", number_at(job, "id"));
}

static bfly_status run_cancel(invocation *run, bfly_error *error)
{
    uint64_t id = 0;
    bfly_reply *reply = NULL;
    BFLY_TRY(connect_for(run, DAEMON_TO_CHANGE, &id, error));
    BFLY_TRY(bfly_job_cancel(run->client, id, &reply, error));
    daemon_print_changed(run);
    return model_print_reply(run, reply, print_cancelled, error);
}

const command_definition job_cancel_command = {
    .name = "job cancel",
    .synopsis = "ID",
    .summary = "Stop a job, and delete its audio",
    .example = "bfly job cancel 3",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_cancel,
};
