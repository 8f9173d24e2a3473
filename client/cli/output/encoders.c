/* The formats that other tools read: Kaldi's archive, safetensors and CSV. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/output/format.h"
#include "client/cli/print.h"
#include "core/base/formats.h"
#include "core/base/safetensors.h"

enum {
    COPY_SIZE = 1 << 17,
};

size_t finished_array_width(const finished_array *array)
{
    return array->shape.shape[array->shape.rank - 1];
}

static size_t row_size(const finished_array *array)
{
    return finished_array_width(array) * bfly_format_size(array->shape.format);
}

uint64_t finished_array_rows(const finished_array *array)
{
    return array->shape.size ? array->shape.size / row_size(array) : 0;
}

static bfly_status read_at(const finished_array *array, uint64_t offset, void *bytes, size_t size,
                           bfly_error *error)
{
    if (pread(array->descriptor, bytes, size, (off_t)offset) != (ssize_t)size)
        return BFLY_FAIL_ERRNO(error, "cannot read the result back");
    return BFLY_OK;
}

bfly_status finished_array_read(const finished_array *array, uint64_t row, float *values,
                                bfly_error *error)
{
    return read_at(array, row * row_size(array), values, row_size(array), error);
}

static bfly_status copy_values(const finished_array *array, FILE *target, bfly_error *error)
{
    char block[COPY_SIZE];
    for (uint64_t done = 0; done < array->shape.size && !ferror(target); done += sizeof block) {
        size_t size = BFLY_MIN(sizeof block, array->shape.size - done);
        BFLY_TRY(read_at(array, done, block, size, error));
        fwrite(block, 1, size, target);
    }
    return BFLY_OK;
}

static void put_kaldi_integer(FILE *target, uint64_t number)
{
    int32_t narrow = (int32_t)number;
    fputc(sizeof narrow, target);
    fwrite(&narrow, sizeof narrow, 1, target);
}

size_t ark_head_size(const finished_array *array)
{
    return strlen(array->notes->name) + strlen(" .BFM ") +
           (array->shape.rank > 1 ? 2 : 1) * (1 + sizeof(int32_t));
}

/* The key, a space, the mark of binary data, and the shape of a float matrix or vector. */
bfly_status encode_ark_head(const finished_array *array, FILE *target, bfly_error *error)
{
    static const char binary_mark[] = {' ', '\0', 'B'};
    uint64_t rows = finished_array_rows(array);
    if (rows > INT32_MAX || finished_array_width(array) > INT32_MAX)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "the result is too long for a Kaldi matrix");
    for (const char *letter = array->notes->name; *letter; letter++)
        fputc(kaldi_key_letter(*letter), target);
    fwrite(binary_mark, sizeof binary_mark, 1, target);
    fputs(array->shape.rank == 1 ? "FV " : "FM ", target);
    if (array->shape.rank > 1)
        put_kaldi_integer(target, rows);
    /* Kaldi allows a matrix without rows only if it has no columns either. */
    put_kaldi_integer(target, rows ? finished_array_width(array) : 0);
    return BFLY_OK;
}

bfly_status encode_ark(const finished_array *array, FILE *target, bfly_error *error)
{
    BFLY_TRY(encode_ark_head(array, target, error));
    return copy_values(array, target, error);
}

/* Complex numbers get a last axis of two, which every reader of the format understands. */
bfly_status encode_safetensors(const finished_array *array, FILE *target, bfly_error *error)
{
    bfly_safetensor tensor = {.name = "features",
                              .dtype = bfly_format_is_half(array->shape.format) ? BFLY_DTYPE_F16
                                                                                : BFLY_DTYPE_F32};
    for (uint32_t axis = 0; axis < array->shape.rank; axis++)
        tensor.shape.sizes[tensor.shape.rank++] = array->shape.shape[axis];
    if (bfly_format_is_complex(array->shape.format))
        tensor.shape.sizes[tensor.shape.rank++] = 2;

    const array_notes *notes = array->notes;
    const bfly_metadatum metadata[] = {{"settings_hash", text_at(notes->origin, "settings_hash")},
                                       {"model_hash", text_at(notes->origin, "model_hash")},
                                       {"settings", notes->settings_text}};
    /* Filters have no origin, and the daemon does not spell out the settings of rows. */
    size_t count = notes->origin ? BFLY_COUNT(metadata) - notes->of_rows : 0;
    BFLY_TRY(bfly_safetensors_write_header(&tensor, 1, metadata, count, target, error));
    return copy_values(array, target, error);
}

/* Nine digits give a float32 back exactly. Complex numbers are written as NumPy reads them. */
static void put_csv_row(const finished_array *array, const float *values, FILE *target)
{
    size_t width = finished_array_width(array);
    for (size_t i = 0; i < width; i++) {
        if (array->shape.format == BFLY_C64)
            fprintf(target, "%.9g%+.9gj", values[2 * i], values[2 * i + 1]);
        else
            fprintf(target, "%.9g", values[i]);
        fputc(i + 1 < width && array->shape.rank > 1 ? ',' : '\n', target);
    }
}

bfly_status encode_csv(const finished_array *array, FILE *target, bfly_error *error)
{
    uint64_t rows = finished_array_rows(array);
    if (rows == 0)
        return BFLY_OK;
    float *values = malloc(row_size(array));
    bfly_status status = values ? BFLY_OK : BFLY_FAIL_MEMORY(error);
    for (uint64_t row = 0; row < rows && status == BFLY_OK && !ferror(target); row++) {
        status = finished_array_read(array, row, values, error);
        if (status == BFLY_OK)
            put_csv_row(array, values, target);
    }
    free(values);
    return status;
}
