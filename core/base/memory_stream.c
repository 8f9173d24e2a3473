#include "core/base/memory_stream.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct sink {
    char **text;
    size_t *size;
    size_t capacity;
    bool failed;
} sink;

static ssize_t append(void *cookie, const char *bytes, size_t count)
{
    sink *self = cookie;
    size_t needed = *self->size + count + 1;
    if (needed > self->capacity) {
        size_t capacity = needed + self->capacity;
        char *grown = realloc(*self->text, capacity);
        self->failed |= !grown;
        if (!grown)
            return 0;
        *self->text = grown;
        self->capacity = capacity;
    }
    *(char *)mempcpy(*self->text + *self->size, bytes, count) = '\0';
    *self->size += count;
    return (ssize_t)count;
}

static int finish(void *cookie)
{
    bool failed = ((sink *)cookie)->failed;
    free(cookie);
    return failed ? EOF : 0;
}

FILE *bfly_memory_stream_open(char **text, size_t *size)
{
    *text = NULL;
    *size = 0;
    sink *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (sink){.text = text, .size = size};
    FILE *stream =
        fopencookie(self, "w", (cookie_io_functions_t){.write = append, .close = finish});
    if (!stream)
        free(self);
    return stream;
}
