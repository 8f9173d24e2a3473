/* What the load generators share. A failure ends the program with a message. */
#ifndef BFLY_BENCH_SERVICE_PROGRAM_H
#define BFLY_BENCH_SERVICE_PROGRAM_H

#include <err.h>
#include <stdint.h>
#include <stdlib.h>

#include "core/base/status.h"

static inline size_t positive(const char *text)
{
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > INT32_MAX)
        errx(2, "\"%s\" is not a positive number", text);
    return (size_t)value;
}

static inline void *allocate(size_t count, size_t item_size)
{
    void *array = calloc(BFLY_MAX(1, count), item_size);
    if (!array)
        errx(EXIT_FAILURE, "out of memory");
    return array;
}

#endif
