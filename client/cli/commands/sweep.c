#include <math.h>
#include <string.h>

#include "client/cli/daemon.h"
#include "client/cli/print.h"
#include "client/cli/sweep/sweep.h"
#include "core/base/settings_text.h"

enum {
    USUAL_LARGEST_BATCH = 4096,
    USUAL_BATCH_POINTS = 128 * USUAL_LARGEST_BATCH,
    USUAL_ATTEMPTS =
        2, /* enough to reconnect, while a daemon that is gone fails each cell quickly */
};

typedef struct sweep {
    invocation *run;
    unsigned variants; /* a bit for each */
    size_t least_size, most_size;
    json_t *devices; /* an array of objects with a "name" */
    sweep_rows rows;
    size_t cell_count, failure_count;

    /* Of the present variant and size */
    sweep_subject subject;
    bfly_error subject_failure;
    char model[BFLY_UPLOAD_NAME_SIZE];
} sweep;

static bfly_status read_variants(sweep *self, bfly_error *error)
{
    const char *list = self->run->texts[FLAG_VARIANTS];
    self->variants = list ? 0 : (1U << SWEEP_VARIANT_COUNT) - 1;
    for (size_t length = 0; list; list = list[length] ? list + length + 1 : NULL) {
        char word[16];
        length = strcspn(list, ",");
        bfly_text_copy(word, BFLY_MIN(sizeof word, length + 1), list);
        int index = bfly_word_index(SWEEP_VARIANT_WORDS, word);
        if (index < 0)
            return FAIL_USAGE(self->run, error, "--variants takes some of %s, not '%.*s'",
                              SWEEP_VARIANT_WORDS, (int)length, list);
        self->variants |= 1U << index;
    }
    return BFLY_OK;
}

static bfly_status read_flags(sweep *self, bfly_error *error)
{
    invocation *run = self->run;
    if (run->texts[FLAG_CSV] && run->texts[FLAG_JSON])
        return FAIL_USAGE(run, error, "give --csv or --json, not both");
    self->least_size = (size_t)exp2(ceil(log2(run->numbers[FLAG_MIN_SIZE])));
    self->most_size = (size_t)run->numbers[FLAG_MAX_SIZE];
    if (self->least_size > self->most_size)
        return FAIL_USAGE(run, error, "there is no power of two from --min-size to --max-size");
    if (!run->texts[FLAG_ATTEMPTS])
        run->numbers[FLAG_ATTEMPTS] = USUAL_ATTEMPTS;
    return read_variants(self, error);
}

static bfly_status find_devices(sweep *self, bfly_error *error)
{
    bfly_client *client = self->run->client;
    const char *named = self->run->texts[FLAG_DEVICE];
    bool is_one = named && strcmp(named, "auto") != 0;

    /* A private daemon looks for GPUs only once it is asked for one. */
    bfly_request request = {.struct_size = sizeof request,
                            .outputs = BFLY_SPECTRUM,
                            .device = is_one ? named : "gpu",
                            .rate = SWEEP_RATE};
    bfly_reply *reply = NULL;
    bfly_status status = bfly_describe(client, &request, &reply, error);
    if (is_one && status == BFLY_OK)
        self->devices = json_pack("[{ss}]", "name", reply->origin->device);
    bfly_reply_free(reply);
    if (is_one)
        return status;

    json_t *report = NULL;
    BFLY_TRY(bfly_report(client, &reply, error));
    status = json_from_reply(reply, &report, error);
    self->devices = json_incref(json_object_get(report, "devices"));
    json_decref(report);
    bfly_reply_free(reply);
    return status;
}

static sweep_cell measure(sweep *self, sweep_cell cell, size_t batch)
{
    cell.batch = batch;
    bfly_error cause = self->subject_failure;
    bfly_status status = cause.status;
    if (cell.variant == SWEEP_TRAIN)
        status = sweep_training(self->run, &cell, &cause);
    else if (status == BFLY_OK)
        status = sweep_requests(self->run->client, &self->subject, self->model, &cell, &cause);
    if (status != BFLY_OK)
        cell.failure = cause;
    return cell;
}

static bfly_status record(sweep *self, const sweep_cell *cell, bool failed, bfly_error *error)
{
    self->cell_count++;
    self->failure_count += failed;
    return rows_add(&self->rows, cell, error);
}

/* Batches are the powers of two below the cap, and the cap. */
static bfly_status sweep_batches(sweep *self, sweep_cell blank, size_t cap, bfly_error *error)
{
    for (size_t batch = 1; batch < 2 * cap; batch *= 2) {
        sweep_cell cell = measure(self, blank, BFLY_MIN(batch, cap));
        BFLY_TRY(record(self, &cell, cell.failure.status != BFLY_OK, error));
    }
    return BFLY_OK;
}

/* The largest of those that works, or 0, with the failure of the one above it. */
static bfly_status find_limit(sweep *self, sweep_cell blank, size_t cap, bfly_error *error)
{
    sweep_cell limit = blank;
    for (limit.batch = cap; limit.batch > 0;
         limit.batch = (size_t)exp2(ceil(log2((double)limit.batch)) - 1)) {
        sweep_cell cell = measure(self, blank, limit.batch);
        if (cell.failure.status == BFLY_OK)
            break;
        limit.failure = cell.failure;
    }
    return record(self, &limit, limit.batch == 0, error);
}

static bfly_status sweep_size(sweep *self, sweep_variant variant, size_t size, bfly_error *error)
{
    const invocation *run = self->run;
    size_t cap = run->texts[FLAG_MAX_BATCH]
                     ? (size_t)run->numbers[FLAG_MAX_BATCH]
                     : BFLY_MIN(USUAL_LARGEST_BATCH, USUAL_BATCH_POINTS / size);
    self->subject = (sweep_subject){0};
    self->subject_failure.status = BFLY_OK;
    *self->model = '\0';
    if (variant != SWEEP_TRAIN)
        subject_make(&self->subject, variant, size, &self->subject_failure);

    bfly_status status = BFLY_OK;
    for (size_t i = 0; i < json_array_size(self->devices) && status == BFLY_OK; i++) {
        sweep_cell blank = {.device = text_at(json_array_get(self->devices, i), "name"),
                            .variant = variant,
                            .n_fft = subject_n_fft(variant, size),
                            .steps = NAN,
                            .round_trip_us = NAN,
                            .compute_us = NAN,
                            .error = NAN};
        status = (run->texts[FLAG_LIMIT] ? find_limit : sweep_batches)(self, blank, cap, error);
    }
    subject_clear(&self->subject);
    return status;
}

static bfly_status sweep_all(sweep *self, bfly_error *error)
{
    BFLY_TRY(read_flags(self, error));
    BFLY_TRY(daemon_connect(self->run, DAEMON_ANY, error));
    BFLY_TRY(find_devices(self, error));
    rows_begin(&self->rows, self->run);
    for (sweep_variant variant = 0; variant < SWEEP_VARIANT_COUNT; variant++)
        for (size_t size = self->least_size;
             self->variants >> variant & 1 && size <= self->most_size; size *= 2)
            BFLY_TRY(sweep_size(self, variant, size, error));
    if (self->failure_count > 0)
        print_warning("%zu of %zu cells failed", self->failure_count, self->cell_count);
    if (!self->run->texts[FLAG_JSON])
        return BFLY_OK;
    return print_json(json_pack("{sO}", "cells", self->rows.cells), error);
}

static bfly_status run_sweep(invocation *run, bfly_error *error)
{
    sweep self = {.run = run};
    bfly_status status = sweep_all(&self, error);
    json_decref(self.rows.cells);
    json_decref(self.devices);
    return status;
}

const command_definition sweep_command = {
    .name = "sweep",
    .synopsis = "[--variants LIST] [--max-batch N] [--limit] [--csv]",
    .summary = "Measure time and error over sizes, batches, devices and kinds of transform",
    .example = "bfly sweep --variants exact,learned --max-size 4096 --csv > sweep.csv",
    .flags = FLAG_BIT(VARIANTS) | FLAG_BIT(MIN_SIZE) | FLAG_BIT(MAX_SIZE) | FLAG_BIT(MAX_BATCH) |
             FLAG_BIT(LIMIT) | FLAG_BIT(CSV),
    .run = run_sweep,
};
