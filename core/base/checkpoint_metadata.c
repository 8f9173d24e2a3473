/* Numbers go through jansson, whose text does not depend on the locale of the program that links
 * libbfly. Keys that other tools add are ignored. */
#include "core/base/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/limits.h"
#include "core/base/settings_supplied.h"

#define FORMAT_KEY "bfly.format"
#define THRESHOLD_KEY "bfly.gate_threshold"
#define FRONT_END_KEY "bfly.front_end"
#define PURPOSE_KEY "bfly.purpose"
#define TRAINING_KEY "bfly.training"

/* A file gets the first format that can hold it. So models keep their hashes, and a program that
 * knows no tables says that it is too old. */
#define FIRST_FORMAT "1"
#define TABLES_FORMAT "2"

/* Gives -1, which is no valid threshold, if `text` is not a number. */
static bfly_status parse_threshold(const char *text, double *value, bfly_error *error)
{
    json_t *number = NULL;
    json_error_t cause;
    BFLY_TRY(bfly_json_parse(text, strlen(text), JSON_DECODE_ANY, &number, &cause, error));
    *value = json_is_number(number) ? json_number_value(number) : -1;
    json_decref(number);
    return BFLY_OK;
}

/* With the fewest digits that read back as the same number. */
static bfly_status format_threshold(double value, char *text, size_t capacity, bfly_error *error)
{
    json_t *number = json_real(value);
    bool exact = false;
    for (int digits = 1; digits <= 17 && !exact; digits++) {
        size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits);
        size_t length = json_dumpb(number, text, capacity - 1, flags);
        text[BFLY_MIN(length, capacity - 1)] = '\0';
        double parsed = -1;
        if (length == 0 || parse_threshold(text, &parsed, error) != BFLY_OK)
            break;
        exact = parsed == value;
    }
    json_decref(number);
    return exact ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

static bfly_status read_text(const bfly_safetensors *file, const char *key, char *text,
                             size_t capacity, bfly_error *error)
{
    const char *value = bfly_safetensors_metadata(file, key);
    if (value && strlen(value) >= capacity)
        return BFLY_FAIL(error, BFLY_INVALID, "metadata %s is longer than %zu bytes", key,
                         capacity - 1);
    bfly_text_copy(text, capacity, value);
    return BFLY_OK;
}

bfly_status bfly_checkpoint_read_metadata(const bfly_safetensors *file, bfly_checkpoint *checkpoint,
                                          bfly_error *error)
{
    const char *format = bfly_safetensors_metadata(file, FORMAT_KEY);
    if (format && strcmp(format, FIRST_FORMAT) != 0 && strcmp(format, TABLES_FORMAT) != 0)
        return BFLY_FAIL(
            error, BFLY_UNSUPPORTED,
            "the checkpoint has format %.20s, and this bfly reads up to format %s; upgrade it",
            format, TABLES_FORMAT);

    const char *threshold = bfly_safetensors_metadata(file, THRESHOLD_KEY);
    BFLY_TRY(parse_threshold(threshold ? threshold : "0.5", &checkpoint->gate_threshold, error));
    BFLY_TRY(
        read_text(file, FRONT_END_KEY, checkpoint->front_end, sizeof checkpoint->front_end, error));
    BFLY_TRY(read_text(file, PURPOSE_KEY, checkpoint->purpose, sizeof checkpoint->purpose, error));

    const char *training = bfly_safetensors_metadata(file, TRAINING_KEY);
    checkpoint->training = training ? strdup(training) : NULL;
    return training && !checkpoint->training ? BFLY_FAIL_MEMORY(error) : BFLY_OK;
}

static bfly_status check_front_end(const bfly_checkpoint *checkpoint, bfly_error *error)
{
    bfly_settings_request request = {
        .outputs = BFLY_MEL,
        .model_front_end = checkpoint->front_end,
    };
    bfly_settings settings;
    bfly_error cause;
    if (bfly_settings_resolve(&request, &settings, &cause) != BFLY_OK ||
        bfly_settings_check_supplied(&settings, &checkpoint->tables.sizes, &cause) != BFLY_OK)
        return BFLY_FAIL(error, BFLY_INVALID, "metadata " FRONT_END_KEY ": %s", cause.message);
    if (checkpoint->n_fft && settings.n_fft != checkpoint->n_fft)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "metadata " FRONT_END_KEY " has n-fft %d, but the tensors have size %d",
                         settings.n_fft, checkpoint->n_fft);
    return BFLY_OK;
}

static bfly_status check_training(const char *training, bfly_error *error)
{
    if (strlen(training) > BFLY_MAX_TRAINING_RECORD)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "metadata " TRAINING_KEY " is longer than %d bytes",
                         (int)BFLY_MAX_TRAINING_RECORD);
    json_error_t cause;
    json_t *record = NULL;
    BFLY_TRY(bfly_json_parse(training, strlen(training), JSON_DECODE_INT_AS_REAL, &record, &cause,
                             error));
    if (!record)
        return BFLY_FAIL(error, BFLY_INVALID, "metadata " TRAINING_KEY " is not valid JSON: %s",
                         cause.text);
    json_decref(record);
    return BFLY_OK;
}

bfly_status bfly_checkpoint_check_metadata(const bfly_checkpoint *checkpoint, bfly_error *error)
{
    if (!(checkpoint->gate_threshold >= 0 && checkpoint->gate_threshold <= 1))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "metadata " THRESHOLD_KEY " is not a number from 0 to 1");

    char purpose[sizeof checkpoint->purpose];
    bfly_text_copy(purpose, sizeof purpose, checkpoint->purpose);
    bfly_text_clean(purpose);
    if (strcmp(purpose, checkpoint->purpose) != 0)
        return BFLY_FAIL(error, BFLY_INVALID, "metadata " PURPOSE_KEY " is not printable text");

    if (checkpoint->front_end[0])
        BFLY_TRY(check_front_end(checkpoint, error));
    return checkpoint->training ? check_training(checkpoint->training, error) : BFLY_OK;
}

static void add_entry(bfly_checkpoint_metadata *metadata, const char *key, const char *value)
{
    if (value && value[0])
        metadata->entries[metadata->count++] = (bfly_metadatum){key, value};
}

bfly_status bfly_checkpoint_list_metadata(const bfly_checkpoint *checkpoint,
                                          bfly_checkpoint_metadata *metadata, bfly_error *error)
{
    BFLY_TRY(format_threshold(checkpoint->gate_threshold, metadata->gate_threshold,
                              sizeof metadata->gate_threshold, error));
    metadata->count = 0;
    add_entry(metadata, FORMAT_KEY,
              bfly_has_tables(&checkpoint->tables.sizes) ? TABLES_FORMAT : FIRST_FORMAT);
    add_entry(metadata, THRESHOLD_KEY, metadata->gate_threshold);
    add_entry(metadata, FRONT_END_KEY, checkpoint->front_end);
    add_entry(metadata, PURPOSE_KEY, checkpoint->purpose);
    add_entry(metadata, TRAINING_KEY, checkpoint->training);
    return BFLY_OK;
}
