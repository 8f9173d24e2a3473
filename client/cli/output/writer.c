#include "client/cli/output/writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FINISH_BLOCK = 1 << 18,    /* bytes; stays in the cache between reading and writing */
    TRANSPOSE_BLOCK = 1 << 22, /* bytes; larger, since it is written as many short runs */
    TRANSPOSE_TILE = 16,       /* rows */
};

/* The second pass over the values, as a series of matrices of rows x columns. */
typedef struct rework {
    const array_writer *writer;
    const bfly_stream *unfinished;
    uint64_t rows, columns;
    size_t value_size;
    char *block, *turned;
} rework;

/* Where the values end up, in their final order. */
static int values_descriptor(const array_writer *writer)
{
    return writer->gathered >= 0 ? writer->gathered : writer->file.descriptor;
}

/* Where they are put as they come. */
static int intake_descriptor(const array_writer *writer)
{
    return writer->transpose ? writer->scratch : values_descriptor(writer);
}

static bfly_status seek(const array_writer *writer, uint64_t offset, bfly_error *error)
{
    if (lseek(values_descriptor(writer), (off_t)offset, SEEK_SET) < 0)
        return BFLY_FAIL_ERRNO(error, "cannot write %s", writer->file.name);
    return BFLY_OK;
}

static bfly_status write_at(const array_writer *writer, uint64_t offset, const void *bytes,
                            size_t size, bfly_error *error)
{
    BFLY_TRY(seek(writer, offset, error));
    return write_all(values_descriptor(writer), bytes, size, writer->file.name, error);
}

bfly_status array_target_from_flags(invocation *run, array_target *target, bfly_error *error)
{
    *target = (array_target){.path = run->texts[FLAG_OUTPUT],
                             .transpose = run->texts[FLAG_TRANSPOSE] != NULL};
    return array_format_choose(run, target->path, &target->format, error);
}

bfly_status writer_open(array_writer *writer, const array_target *target, bfly_error *error)
{
    const array_format *format = target->format;
    *writer = (array_writer)WRITER_CLOSED;
    writer->format = format;
    writer->transpose = target->transpose;
    writer->live = target->may_be_live && strcmp(target->path, "-") == 0 &&
                   format->header_size == 0 && !format->encode && !writer->transpose;
    if (writer->live)
        return refuse_terminal(STDOUT_FILENO, error);

    output_file *file = &writer->file;
    if (target->nameless)
        BFLY_TRY(output_open_nameless(file, target->path, error));
    else
        BFLY_TRY(
            output_open(file, target->path, format->is_text ? OUTPUT_TEXT : OUTPUT_BINARY, error));
    const char *directory = file->device < 0 ? file->directory : NULL;
    if (format->encode)
        BFLY_TRY(scratch_open(directory, &writer->gathered, error));
    if (writer->transpose)
        return scratch_open(directory, &writer->scratch, error);
    return seek(writer, format->header_size, error);
}

bfly_status writer_append(array_writer *writer, const void *values, size_t size, bfly_error *error)
{
    if (writer->live)
        return write_all(STDOUT_FILENO, values, size, "standard output", error);
    return write_all(intake_descriptor(writer), values, size, writer->file.name, error);
}

/* Inlined with a constant `size`, so that each copy is one move. */
static inline void transpose_values(const char *from, char *to, size_t rows, size_t columns,
                                    size_t size)
{
    for (size_t first = 0; first < rows; first += TRANSPOSE_TILE) {
        size_t last = BFLY_MIN(rows, first + TRANSPOSE_TILE);
        for (size_t column = 0; column < columns; column++)
            for (size_t row = first; row < last; row++)
                memcpy(to + (column * rows + row) * size, from + (row * columns + column) * size,
                       size);
    }
}

/* `first` counts rows through all the matrices. */
static bfly_status write_transposed(const rework *pass, uint64_t first, size_t count,
                                    bfly_error *error)
{
    if (pass->value_size == sizeof(float))
        transpose_values(pass->block, pass->turned, count, pass->columns, sizeof(float));
    else
        transpose_values(pass->block, pass->turned, count, pass->columns, 2 * sizeof(float));

    uint64_t row = first % pass->rows;
    uint64_t start = pass->writer->format->header_size +
                     ((first - row) * pass->columns + row) * pass->value_size;
    size_t run = count * pass->value_size;
    if (count == pass->rows)
        return write_at(pass->writer, start, pass->turned, run * pass->columns, error);
    for (uint64_t column = 0; column < pass->columns; column++)
        BFLY_TRY(write_at(pass->writer, start + column * pass->rows * pass->value_size,
                          pass->turned + column * run, run, error));
    return BFLY_OK;
}

static bfly_status rework_block(const rework *pass, uint64_t first, size_t count, bfly_error *error)
{
    const array_writer *writer = pass->writer;
    size_t row_size = pass->columns * pass->value_size;
    size_t size = count * row_size;
    uint64_t offset = first * row_size + (writer->transpose ? 0 : writer->format->header_size);
    if (pread(intake_descriptor(writer), pass->block, size, (off_t)offset) != (ssize_t)size)
        return BFLY_FAIL_ERRNO(error, "cannot read %s back", writer->file.name);
    if (pass->unfinished)
        BFLY_TRY(bfly_stream_finish(pass->unfinished, (float *)pass->block, count, error));
    return writer->transpose ? write_transposed(pass, first, count, error)
                             : write_at(writer, offset, pass->block, size, error);
}

static bfly_status rework_all(const array_writer *writer, const bfly_array *shape,
                              const bfly_stream *unfinished, bfly_error *error)
{
    rework pass = {
        .writer = writer,
        .unfinished = unfinished,
        .rows = shape->rank > 1 ? shape->shape[shape->rank - 2] : 1,
        .columns = shape->shape[shape->rank - 1],
        .value_size = (shape->format == BFLY_C64 ? 2 : 1) * sizeof(float),
    };
    size_t row_size = pass.columns * pass.value_size;
    if (pass.rows == 0 || row_size == 0)
        return BFLY_OK;
    size_t block_rows = 1 + (writer->transpose ? TRANSPOSE_BLOCK : FINISH_BLOCK) / row_size;
    pass.block = malloc(2 * block_rows * row_size);
    if (!pass.block)
        return BFLY_FAIL_MEMORY(error);
    pass.turned = pass.block + block_rows * row_size;

    bfly_status status = BFLY_OK;
    for (uint64_t first = 0, count = 0; first < shape->size / row_size && status == BFLY_OK;
         first += count) {
        count = BFLY_MIN(block_rows, pass.rows - first % pass.rows);
        status = rework_block(&pass, first, count, error);
    }
    free(pass.block);
    return status;
}

static bfly_status encode(const array_writer *writer, const finished_array *array,
                          bfly_error *error)
{
    int descriptor = fcntl(writer->file.descriptor, F_DUPFD_CLOEXEC, 0);
    FILE *target = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    if (!target) {
        if (descriptor >= 0)
            close(descriptor);
        return BFLY_FAIL_ERRNO(error, "cannot write %s", writer->file.name);
    }
    bfly_status status = writer->format->encode(array, target, error);
    if (ferror(target) || fflush(target) != 0)
        status = BFLY_FAIL_ERRNO(error, "cannot write %s", writer->file.name);
    fclose(target);
    return status;
}

bfly_status writer_finish(array_writer *writer, bfly_array *shape, const bfly_stream *unfinished,
                          const array_notes *notes, bfly_error *error)
{
    if (writer->live)
        return BFLY_OK;
    BFLY_TRY(array_format_check(writer->format, shape, error));
    if (writer->transpose || unfinished)
        BFLY_TRY(rework_all(writer, shape, unfinished, error));
    if (writer->transpose && shape->rank > 1) {
        uint64_t *axes = &shape->shape[shape->rank - 2];
        uint64_t rows = axes[0];
        axes[0] = axes[1];
        axes[1] = rows;
    }
    if (writer->format->write_header) {
        char header[MAX_ARRAY_HEADER];
        writer->format->write_header(shape, header);
        BFLY_TRY(write_at(writer, 0, header, writer->format->header_size, error));
    }
    if (!writer->format->encode)
        return BFLY_OK;
    return encode(writer, &(finished_array){*shape, writer->gathered, notes}, error);
}

bfly_status writer_commit(array_writer *writer, bfly_error *error)
{
    return writer->live ? BFLY_OK : output_commit(&writer->file, error);
}

void writer_close(array_writer *writer)
{
    if (writer->scratch >= 0)
        close(writer->scratch);
    if (writer->gathered >= 0)
        close(writer->gathered);
    writer->scratch = writer->gathered = -1;
    output_close(&writer->file);
}
