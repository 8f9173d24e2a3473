/* A job's record: the JSON object that `bfly job show` is made of, and that is saved with the run.
 *
 *     {"options": {...}, "losses": [[step, loss], ...], "notes": [...], "files": [...],
 *      "error_unit": "dB", "report": {...}} */
#ifndef BFLY_DAEMON_JOBS_CHILD_RECORD_H
#define BFLY_DAEMON_JOBS_CHILD_RECORD_H

#include <jansson.h>

#include "core/train/train.h"

/* Both give NULL if there is no memory, and the second also for NULL. */
json_t *record_create(const bfly_train_options *options);
char *record_text(const json_t *record);

/* Past BFLY_KEPT_JOB_LOSSES, the history is thinned evenly. */
void record_add_loss(json_t *record, int64_t step, double loss);

void record_add_note(json_t *record, const char *note);

/* Puts the record and the run's state in the file at `path`, durably. */
bfly_status record_save(const json_t *record, bfly_train_run *run, const char *path,
                        bfly_error *error);

/* BFLY_NOT_FOUND if there is no such file. After any failure, the record and run are unchanged. */
bfly_status record_restore(json_t *record, bfly_train_run *run, const char *path,
                           bfly_error *error);

#endif
