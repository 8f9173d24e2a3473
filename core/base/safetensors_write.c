/* The header is printed entry by entry, and jansson only quotes its strings: as a JSON tree, a
 * million tensors would take a gigabyte. */
#include "core/base/safetensors.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/memory_stream.h"

enum {
    DATA_ALIGNMENT = 8
};

static bfly_status print_string(FILE *header, const char *before, const char *text,
                                bfly_error *error)
{
    errno = 0;
    json_t *string = json_string(text);
    if (!string && errno == ENOMEM)
        return BFLY_FAIL_MEMORY(error);
    if (!string)
        return BFLY_FAIL(error, BFLY_INVALID, "\"%.100s\" is not UTF-8", text);
    fputs(before, header);
    int failed = json_dumpf(string, header, JSON_ENCODE_ANY);
    json_decref(string);
    return failed ? BFLY_FAIL_MEMORY(error) : BFLY_OK;
}

static bfly_status print_metadata(FILE *header, const bfly_metadatum *metadata, size_t count,
                                  bfly_error *error)
{
    fputs("\"__metadata__\":{", header);
    for (size_t i = 0; i < count; i++) {
        BFLY_TRY(print_string(header, i ? "," : "", metadata[i].key, error));
        BFLY_TRY(print_string(header, ":", metadata[i].value, error));
    }
    fputc('}', header);
    return BFLY_OK;
}

static bfly_status print_header(FILE *header, const bfly_safetensor *tensors, size_t count,
                                const bfly_metadatum *metadata, size_t metadata_count,
                                bfly_error *error)
{
    fputc('{', header);
    if (metadata_count)
        BFLY_TRY(print_metadata(header, metadata, metadata_count, error));
    size_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        const bfly_safetensor *tensor = &tensors[i];
        size_t end = offset + bfly_safetensor_size(tensor);
        char shape[BFLY_SHAPE_TEXT_SIZE];
        BFLY_TRY(print_string(header, i || metadata_count ? "," : "", tensor->name, error));
        fprintf(header, ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}",
                bfly_dtype_name(tensor->dtype), bfly_shape_format(&tensor->shape, shape), offset,
                end);
        offset = end;
    }
    fputc('}', header);
    return BFLY_OK;
}

static bfly_status assemble(const char *header, uint64_t header_size,
                            const bfly_safetensor *tensors, size_t count, void **bytes,
                            size_t *size, bfly_error *error)
{
    if (header_size > BFLY_MAX_SAFETENSORS_HEADER)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "%zu tensors need a header of %zu bytes, and safetensors allows %d", count,
                         (size_t)header_size, BFLY_MAX_SAFETENSORS_HEADER);
    size_t total = sizeof header_size + header_size;
    for (size_t i = 0; i < count; i++)
        total += bfly_safetensor_size(&tensors[i]);
    void *file = malloc(total);
    if (!file)
        return BFLY_FAIL_MEMORY(error);

    void *next = mempcpy(file, &header_size, sizeof header_size);
    next = mempcpy(next, header, header_size);
    for (size_t i = 0; i < count; i++)
        if (bfly_safetensor_size(&tensors[i]))
            next = mempcpy(next, tensors[i].data, bfly_safetensor_size(&tensors[i]));
    *bytes = file;
    *size = total;
    return BFLY_OK;
}

/* Whatever the result, the caller frees `*text`. */
static bfly_status make_header(const bfly_safetensor *tensors, size_t count,
                               const bfly_metadatum *metadata, size_t metadata_count, char **text,
                               size_t *size, bfly_error *error)
{
    FILE *header = bfly_memory_stream_open(text, size);
    if (!header)
        return BFLY_FAIL_MEMORY(error);
    bfly_status status = print_header(header, tensors, count, metadata, metadata_count, error);
    fflush(header);
    fprintf(header, "%*s", (int)(-*size % DATA_ALIGNMENT), "");
    if (fclose(header) != 0 && status == BFLY_OK)
        status = BFLY_FAIL_MEMORY(error);
    return status;
}

bfly_status bfly_safetensors_write(const bfly_safetensor *tensors, size_t count,
                                   const bfly_metadatum *metadata, size_t metadata_count,
                                   void **bytes, size_t *size, bfly_error *error)
{
    char *text = NULL;
    size_t text_size = 0;
    bfly_status status =
        make_header(tensors, count, metadata, metadata_count, &text, &text_size, error);
    if (status == BFLY_OK)
        status = assemble(text, text_size, tensors, count, bytes, size, error);
    free(text);
    return status;
}

bfly_status bfly_safetensors_write_header(const bfly_safetensor *tensors, size_t count,
                                          const bfly_metadatum *metadata, size_t metadata_count,
                                          FILE *target, bfly_error *error)
{
    char *text = NULL;
    size_t text_size = 0;
    bfly_status status =
        make_header(tensors, count, metadata, metadata_count, &text, &text_size, error);
    uint64_t prefix = text_size;
    if (status == BFLY_OK &&
        (fwrite(&prefix, sizeof prefix, 1, target) != 1 || fwrite(text, text_size, 1, target) != 1))
        status = BFLY_FAIL_ERRNO(error, "cannot write a safetensors header");
    free(text);
    return status;
}
