/* The types of file that an array can be written as: a header, then the values in C order. */
#ifndef BFLY_CLIENT_CLI_OUTPUT_FORMAT_H
#define BFLY_CLIENT_CLI_OUTPUT_FORMAT_H

#include "client/cli/command.h"

enum {
    MAX_ARRAY_HEADER = 192
};

typedef struct array_format {
    const char *name;   /* also its extension */
    size_t header_size; /* the same for any shape; with 0, values can be written as they come */
    void (*write_header)(const bfly_array *shape, char *header);
} array_format;

/* From --format, or else from the extension of -o. */
bfly_status array_format_choose(invocation *run, const array_format **format, bfly_error *error);

#endif
