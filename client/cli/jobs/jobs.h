/* What train, job and model eval share. A job is the JSON object that libbfly gives. */
#ifndef BFLY_CLIENT_CLI_JOBS_JOBS_H
#define BFLY_CLIENT_CLI_JOBS_JOBS_H

#include "client/cli/daemon.h"
#include "client/cli/print.h"

#define RECORDING_FLAGS                                                                            \
    (FLAG_BIT(INPUT) | FLAG_BIT(PRESET) | FLAG_BIT(RAW) | FLAG_BIT(RATE) | FLAG_BIT(CHANNELS) |    \
     FLAG_BIT(CHANNEL))

enum {
    DURATION_TEXT_SIZE = 32
};

/* options.c: --config and then the flags, as the text of a bfly_job_request. --init may be a path,
 * so it is left for the second call, which overrides any earlier start and ignores NULL. */
bfly_status options_gather(invocation *run, char text[BFLY_TRAIN_TEXT_SIZE], bfly_error *error);
bfly_status options_set_init(invocation *run, const char *init, char text[BFLY_TRAIN_TEXT_SIZE],
                             bfly_error *error);

/* The value of a training option's flag; NULL if it was not given. */
const char *option_given(const invocation *run, const char *name);

/* recordings.c: drafts the job, adds --input and --target if given, and submits it. If the daemon
 * is upgraded or restarted meanwhile, it starts again. */
bfly_status job_submit(invocation *run, const bfly_job_request *request, bfly_reply **reply,
                       bfly_error *error);

/* follow.c: shows progress until the job ends, then its outcome, and saves --out. It fails if the
 * job did, or was cancelled. */
bfly_status job_follow(invocation *run, uint64_t id, bfly_error *error);

bool job_is_unfinished(const json_t *job);

/* Passes on the `status` of the call that gave `*reply`, and frees that for its JSON. */
bfly_status job_take_json(bfly_status status, bfly_reply **reply, json_t **json, bfly_error *error);

/* Such as "42s" or "3h05m". Returns `text`. */
const char *duration_text(double seconds, char text[DURATION_TEXT_SIZE]);

/* output.c: whether --out, if given, can be written to; and writing to it. */
bfly_status job_check_out(const invocation *run, bfly_error *error);
bfly_status job_save_out(const invocation *run, const json_t *job, bfly_error *error);

/* report.c: what a job found, and what became of its models; and what an evaluation found. */
void job_print_outcome(const json_t *job);
void evaluation_print(const json_t *measurements);

/* curve.c: draws [[step, loss], ...], if there are enough of them. */
void curve_print(const json_t *losses);

#endif
