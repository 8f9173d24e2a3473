#include "tests/unit/train/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/hash.h"

static bfly_status create_run(job *j)
{
    bfly_train_setup setup = {&j->options, j->data, j->start, NULL, j->device};
    return bfly_train_create(&setup, &j->run, &test_error);
}

bfly_status job_open(job *j)
{
    bfly_train_request request = {j->kind, j->text, j->start ? j->start->n_fft : 0,
                                  j->start ? j->start->front_end : NULL,
                                  j->start ? j->start->tables.sizes : (bfly_table_sizes){0}};
    BFLY_TRY(bfly_train_options_resolve(&request, &j->options, &test_error));
    BFLY_TRY(bfly_train_data_check(&j->options, &j->data, &test_error));
    return create_run(j);
}

static void take_model(job *j, const bfly_train_event *event)
{
    ck_assert_int_lt(j->model_count, JOB_MAX_MODELS);
    delivery *taken = &j->models[j->model_count++];
    *taken = (delivery){
        .role = event->role, .step = event->progress.step, .error = event->held_out_error};
    bfly_text_copy(taken->label, sizeof taken->label, event->phase ? event->phase : event->suffix);
    taken->objected = event->objection;
    j->result = taken;

    void *bytes = NULL;
    size_t size = 0;
    ASSERT_OK(bfly_checkpoint_encode(event->model, BFLY_LAYOUT_PACKED, &bytes, &size, &test_error));
    ASSERT_OK(bfly_checkpoint_decode(bytes, size, size, &taken->model, &test_error));
    char hashes[2][BFLY_HASH_TEXT_SIZE];
    memcpy(hashes[0], j->digest, sizeof hashes[0]);
    bfly_hash(bytes, size, hashes[1]);
    bfly_hash(hashes, sizeof hashes, j->digest);
    free(bytes);
}

static void resume(job *j)
{
    void *bytes = NULL;
    size_t size = 0;
    ASSERT_OK(bfly_train_save(j->run, &bytes, &size, &test_error));
    bfly_train_destroy(j->run);
    ASSERT_OK(create_run(j));
    ASSERT_OK(bfly_train_restore(j->run, bytes, size, &test_error));
    free(bytes);
}

bfly_status job_run(job *j)
{
    BFLY_TRY(job_open(j));
    bfly_train_event event = {0};
    for (int pieces = 0; event.type != BFLY_TRAIN_DONE;) {
        BFLY_TRY(bfly_train_advance(j->run, &event, &test_error));
        if (event.progress.step < j->progress.step ||
            event.progress.step > event.progress.total_steps)
            ck_abort_msg("step %lld is out of order", (long long)event.progress.step);
        j->progress = event.progress;
        j->loss_count += event.type == BFLY_TRAIN_LOSS;
        size_t length = strlen(j->notes);
        if (event.type == BFLY_TRAIN_NOTE)
            snprintf(j->notes + length, sizeof j->notes - length, "%s\n", event.note);
        if (event.type == BFLY_TRAIN_MODEL)
            take_model(j, &event);
        if (j->resume_every && event.type != BFLY_TRAIN_DONE &&
            strcmp(event.progress.phase, "preparing") != 0 &&
            (++pieces % j->resume_every == 0 || event.type > BFLY_TRAIN_LOSS))
            resume(j);
    }
    ck_assert_int_eq(j->progress.step, j->progress.total_steps);
    char *json = NULL;
    BFLY_TRY(bfly_train_report(j->run, &json, &test_error));
    j->report = json_loads(json, 0, NULL);
    free(json);
    return BFLY_OK;
}

void job_close(job *j)
{
    bfly_train_destroy(j->run);
    for (int i = 0; i < j->model_count; i++)
        bfly_checkpoint_clear(&j->models[i].model);
    json_decref(j->report);
}

double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    ck_assert_msg(json_is_number(value), "%s is not a number", key);
    return json_number_value(value);
}
