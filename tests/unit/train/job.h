/* Runs training jobs to their end, as the daemon's child does, and keeps what they deliver. */
#ifndef BFLY_TESTS_UNIT_TRAIN_JOB_H
#define BFLY_TESTS_UNIT_TRAIN_JOB_H

#include <jansson.h>

#include "core/train/train.h"
#include "tests/unit/runner.h"

enum {
    JOB_MAX_MODELS = 16
};

typedef struct delivery {
    bfly_checkpoint model; /* by way of its bytes */
    bfly_model_role role;
    char label[16]; /* its phase, or its suffix */
    int64_t step;
    double error;
    bool objected;
} delivery;

typedef struct job {
    /* Given; any but `kind` may be zero */
    const char *kind, *text;
    bfly_train_data data;
    const bfly_checkpoint *start;
    bfly_step_device *device;
    int resume_every; /* pieces of work, after which it is saved, destroyed and restored */

    bfly_train_options options;
    bfly_train_run *run;
    bfly_train_progress progress;
    delivery models[JOB_MAX_MODELS];
    int model_count, loss_count;
    const delivery *result; /* the last model */
    char notes[4096];
    char digest[65]; /* of all the models' bytes */
    json_t *report;
} job;

/* Checks the options and the data, and creates the run. */
bfly_status job_open(job *j);

/* Opens it and runs it. Errors go to test_error. */
bfly_status job_run(job *j);
void job_close(job *j);

/* A member that must be a number. */
double number_in(const json_t *object, const char *key);

#endif
