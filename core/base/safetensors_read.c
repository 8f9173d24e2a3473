#include "core/base/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/limits.h"

enum {
    PREFIX_SIZE = sizeof(uint64_t)
};

static const char metadata_key[] = "__metadata__";

/* The part of the file after its header. Offsets in the header and in messages count from here. */
typedef struct data_area {
    const char *bytes;
    size_t size;
} data_area;

static bfly_status read_header_size(const char *bytes, size_t size, size_t limit,
                                    size_t *header_size, bfly_error *error)
{
    if (size == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "the file is empty");
    if (size <= PREFIX_SIZE)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the file is truncated: it ends at offset %zu, before its header", size);
    uint64_t declared;
    memcpy(&declared, bytes, sizeof declared);
    bool fits = declared <= size - PREFIX_SIZE;
    if (!fits && bytes[PREFIX_SIZE] != '{')
        return BFLY_FAIL(error, BFLY_INVALID,
                         "not a safetensors file: there is no JSON header at offset 8");
    limit = BFLY_MIN(limit, BFLY_MAX_SAFETENSORS_HEADER);
    if (declared > limit)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "the header length at offset 0 is %" PRIu64
                         " bytes, over the limit of %zu",
                         declared, limit);
    if (!fits)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the file is truncated: it ends at offset %zu, inside a header of %" PRIu64
                         " bytes",
                         size, declared);
    *header_size = declared;
    return BFLY_OK;
}

static bfly_status explain_json_error(const char *text, const json_error_t *cause,
                                      bfly_error *error)
{
    int offset = PREFIX_SIZE + cause->position;
    if (json_error_code(cause) != json_error_duplicate_key)
        return BFLY_FAIL(error, BFLY_INVALID, "the header is not valid JSON at offset %d: %s",
                         offset, cause->text);
    /* Jansson quotes only short keys, but stops just after the key's closing quote. */
    const char *end = text + cause->position - 1;
    const char *key = (const char *)memrchr(text, '"', end - text) + 1;
    return BFLY_FAIL(error, BFLY_INVALID, "the header has a duplicate key \"%.*s\" at offset %d",
                     (int)BFLY_MIN(end - key, 100), key, offset);
}

static bfly_status parse_header(const char *text, size_t size, json_t **header, bfly_error *error)
{
    json_error_t cause;
    BFLY_TRY(bfly_json_parse(text, size, JSON_REJECT_DUPLICATES, header, &cause, error));
    if (!*header)
        return explain_json_error(text, &cause, error);
    if (!json_is_object(*header))
        return BFLY_FAIL(error, BFLY_INVALID, "the header at offset 8 is not a JSON object");
    return BFLY_OK;
}

static bfly_status check_metadata(json_t *metadata, bfly_error *error)
{
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return BFLY_FAIL(error, BFLY_INVALID, "%s is not a JSON object", metadata_key);
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return BFLY_FAIL(error, BFLY_INVALID, "%s \"%.100s\" is not a string", metadata_key,
                             key);
    }
    return BFLY_OK;
}

/* Reads a JSON array of up to `capacity` sizes, and returns their count, or -1. */
static int read_sizes(const json_t *array, size_t *sizes, size_t capacity)
{
    if (!json_is_array(array) || json_array_size(array) > capacity)
        return -1;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return -1;
        sizes[i] = json_integer_value(item);
    }
    return (int)json_array_size(array);
}

static bfly_status read_dtype(const char *name, bfly_dtype *dtype, bfly_error *error)
{
    if (!name)
        return BFLY_FAIL(error, BFLY_INVALID, "it has no dtype");
    for (*dtype = 0; *dtype < BFLY_DTYPE_COUNT; ++*dtype)
        if (strcmp(name, bfly_dtype_name(*dtype)) == 0)
            return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID, "dtype %.20s is not supported; save it as F32 or F16",
                     name);
}

static bfly_status read_shape(const json_t *array, bfly_shape *shape, bfly_error *error)
{
    shape->rank = read_sizes(array, shape->sizes, BFLY_MAX_TENSOR_RANK);
    if (shape->rank < 0)
        return BFLY_FAIL(error, BFLY_INVALID, "its shape is not a list of up to %d sizes",
                         BFLY_MAX_TENSOR_RANK);
    size_t bytes = sizeof(int64_t); /* the widest dtype */
    for (int axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(bytes, shape->sizes[axis], &bytes))
            return BFLY_FAIL(error, BFLY_INVALID, "its shape is too large for any file");
    return BFLY_OK;
}

static bfly_status read_tensor(const json_t *entry, data_area data, bfly_safetensor *tensor,
                               bfly_error *error)
{
    BFLY_TRY(read_dtype(json_string_value(json_object_get(entry, "dtype")), &tensor->dtype, error));
    BFLY_TRY(read_shape(json_object_get(entry, "shape"), &tensor->shape, error));

    size_t offsets[2] = {0};
    if (read_sizes(json_object_get(entry, "data_offsets"), offsets, 2) != 2 ||
        offsets[0] > offsets[1])
        return BFLY_FAIL(error, BFLY_INVALID, "its data_offsets are not a start and an end");
    char shape[BFLY_SHAPE_TEXT_SIZE];
    if (offsets[1] - offsets[0] != bfly_safetensor_size(tensor))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s %s needs %zu bytes, but its data_offsets span %zu",
                         bfly_dtype_name(tensor->dtype), bfly_shape_format(&tensor->shape, shape),
                         bfly_safetensor_size(tensor), offsets[1] - offsets[0]);
    if (offsets[1] > data.size)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it ends at data offset %zu, but the file is truncated at data offset %zu",
                         offsets[1], data.size);
    tensor->data = data.bytes + offsets[0];
    return BFLY_OK;
}

static bfly_status read_tensors(bfly_safetensors *file, data_area data, bfly_error *error)
{
    file->tensors = calloc(json_object_size(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors)
        return BFLY_FAIL_MEMORY(error);
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, metadata_key) == 0) {
            BFLY_TRY(check_metadata(entry, error));
            continue;
        }
        bfly_safetensor *tensor = &file->tensors[file->count++];
        tensor->name = name;
        bfly_error cause;
        if (read_tensor(entry, data, tensor, &cause) != BFLY_OK)
            return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%.100s\": %s", name, cause.message);
    }
    return BFLY_OK;
}

/* By place in the file, an empty tensor coming before the one that starts where it does. */
static int compare_places(const void *left_pointer, const void *right_pointer)
{
    const bfly_safetensor *left = left_pointer;
    const bfly_safetensor *right = right_pointer;
    if (left->data != right->data)
        return (const char *)left->data < (const char *)right->data ? -1 : 1;
    return (bfly_safetensor_size(left) > 0) - (bfly_safetensor_size(right) > 0);
}

static bfly_status check_coverage(bfly_safetensors *file, data_area data, bfly_error *error)
{
    qsort(file->tensors, file->count, sizeof *file->tensors, compare_places);
    size_t covered = 0;
    for (size_t i = 0; i < file->count; i++) {
        const bfly_safetensor *tensor = &file->tensors[i];
        size_t start = (const char *)tensor->data - data.bytes;
        if (start < covered)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "tensor \"%.100s\" overlaps \"%.100s\" at data offset %zu",
                             tensor->name, tensor[-1].name, start);
        if (start > covered)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "there is a gap at data offset %zu, before tensor \"%.100s\"", covered,
                             tensor->name);
        covered += bfly_safetensor_size(tensor);
    }
    if (covered < data.size)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%zu trailing bytes from data offset %zu belong to no tensor",
                         data.size - covered, covered);
    return BFLY_OK;
}

static bfly_status read_file(const char *bytes, size_t size, size_t header_limit,
                             bfly_safetensors *file, bfly_error *error)
{
    size_t header_size;
    BFLY_TRY(read_header_size(bytes, size, header_limit, &header_size, error));
    BFLY_TRY(parse_header(bytes + PREFIX_SIZE, header_size, &file->header, error));
    data_area data = {bytes + PREFIX_SIZE + header_size, size - PREFIX_SIZE - header_size};
    BFLY_TRY(read_tensors(file, data, error));
    return check_coverage(file, data, error);
}

bfly_status bfly_safetensors_read(const void *bytes, size_t size, size_t header_limit,
                                  bfly_safetensors *file, bfly_error *error)
{
    *file = (bfly_safetensors){0};
    bfly_status status = read_file(bytes, size, header_limit, file, error);
    if (status != BFLY_OK)
        bfly_safetensors_clear(file);
    return status;
}

size_t bfly_safetensors_read_cost(const void *bytes, size_t size, size_t header_limit)
{
    size_t header_size = 0;
    if (read_header_size(bytes, size, header_limit, &header_size, NULL) != BFLY_OK)
        return 0;
    return bfly_json_parse_cost((const char *)bytes + PREFIX_SIZE, header_size);
}

const char *bfly_safetensors_metadata(const bfly_safetensors *file, const char *key)
{
    return json_string_value(json_object_get(json_object_get(file->header, metadata_key), key));
}

void bfly_safetensors_clear(bfly_safetensors *file)
{
    free(file->tensors);
    json_decref(file->header);
    *file = (bfly_safetensors){0};
}
