/* The lines of a text file, however it was saved: with LF, CRLF or CR, with byte-order marks, or as
 * UTF-16. Other bytes are kept as they are, since a path need not be UTF-8. */
#ifndef BFLY_CLIENT_CLI_CORPUS_LINES_H
#define BFLY_CLIENT_CLI_CORPUS_LINES_H

#include <stdint.h>

#include "core/base/status.h"

#define BLANKS " \t"

typedef struct text_line {
    char *text;      /* never empty, and with no blanks at either end; the caller may change it */
    uint32_t number; /* counting from 1 */
} text_line;

typedef struct text_lines {
    const char *name; /* of the file, for messages */
    text_line *lines;
    size_t count;
    char *bytes;
} text_lines;

/* "-" is standard input. Whatever the result, lines_clear() is to be called. */
bfly_status lines_read(text_lines *file, const char *path, bfly_error *error);
void lines_clear(text_lines *file);

#endif
