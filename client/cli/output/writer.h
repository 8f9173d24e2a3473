/* Writes an array whose length is known only at its end, in constant memory. */
#ifndef BFLY_CLIENT_CLI_OUTPUT_WRITER_H
#define BFLY_CLIENT_CLI_OUTPUT_WRITER_H

#include "client/cli/output/file.h"
#include "client/cli/output/format.h"

typedef struct array_writer {
    const array_format *format;
    bool transpose;
    bool live; /* values go to standard output as they come */
    output_file file;
    int scratch; /* holds values that are still to be transposed; else -1 */
} array_writer;

/* Follows -o, --format and --transpose. Whatever the result, writer_close() is to be called. */
bfly_status writer_open(array_writer *writer, invocation *run, bool may_be_live, bfly_error *error);

bfly_status writer_append(array_writer *writer, const void *values, size_t size, bfly_error *error);

/* `shape` describes all that was appended, and is changed to describe the file. If `unfinished` is
 * not NULL, the values are that stream's deferred frames. */
bfly_status writer_commit(array_writer *writer, bfly_array *shape, const bfly_stream *unfinished,
                          bfly_error *error);

void writer_close(array_writer *writer);

#endif
