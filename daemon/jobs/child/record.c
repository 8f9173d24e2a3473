#include "daemon/jobs/child/record.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/store/job_files.h"

enum {
    MAX_NOTES = 64
};

json_t *record_create(const bfly_train_options *options)
{
    return json_pack("{so ss s[] s[] s[]}", "options", bfly_train_options_to_json(options),
                     "error_unit", bfly_train_kind_table[options->kind].error_unit, "losses",
                     "notes", "files");
}

char *record_text(const json_t *record)
{
    return json_dumps(record, JSON_COMPACT);
}

static int64_t step_at(const json_t *losses, size_t index)
{
    return json_integer_value(json_array_get(json_array_get(losses, index), 0));
}

void record_add_loss(json_t *record, int64_t step, double loss)
{
    json_t *losses = json_object_get(record, "losses");
    if (json_array_size(losses) == BFLY_KEPT_JOB_LOSSES)
        for (size_t i = 1; i < json_array_size(losses); i++)
            json_array_remove(losses, i);
    /* Once it has been thinned, new points keep to the spacing of the old. */
    size_t count = json_array_size(losses);
    if (count < BFLY_KEPT_JOB_LOSSES / 2 ||
        step - step_at(losses, count - 1) >= step_at(losses, 2) - step_at(losses, 1))
        json_array_append_new(losses, json_pack("[If]", (json_int_t)step, loss));
}

void record_add_note(json_t *record, const char *note)
{
    char text[sizeof(bfly_error)];
    bfly_text_copy(text, sizeof text, note);
    bfly_text_clean(text);
    json_t *notes = json_object_get(record, "notes");
    if (json_array_size(notes) < MAX_NOTES)
        json_array_append_new(notes, json_string(text));
}

/* The file is the record, its terminator, and the state. */
bfly_status record_save(const json_t *record, bfly_train_run *run, const char *path,
                        bfly_error *error)
{
    void *state = NULL;
    size_t state_size = 0;
    BFLY_TRY(bfly_train_save(run, &state, &state_size, error));
    char *text = record_text(record);
    size_t text_size = text ? strlen(text) + 1 : 0;
    char *whole = text ? realloc(text, text_size + state_size) : NULL;
    if (whole)
        memcpy(whole + text_size, state, state_size);
    free(state);
    bfly_status status = whole ? job_files_write(path, whole, text_size + state_size, error)
                               : BFLY_FAIL_MEMORY(error);
    free(whole ? whole : text);
    return status;
}

bfly_status record_restore(json_t *record, bfly_train_run *run, const char *path, bfly_error *error)
{
    void *bytes = NULL;
    size_t size = 0;
    BFLY_TRY(job_files_read(path, &bytes, &size, error));
    size_t length = strnlen(bytes, size);
    json_t *saved = length < size ? json_loadb(bytes, length, 0, NULL) : NULL;
    bfly_status status =
        json_is_object(saved)
            ? bfly_train_restore(run, (char *)bytes + length + 1, size - length - 1, error)
            : BFLY_FAIL(error, BFLY_CORRUPT, "%s is damaged", path);
    if (status == BFLY_OK)
        json_object_update(record, saved);
    json_decref(saved);
    free(bytes);
    return status;
}
