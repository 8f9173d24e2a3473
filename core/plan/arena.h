/* Owns the tables of a plan or a program, which are made together and freed together.
 * A zeroed arena is empty. It belongs to one thread at a time. */
#ifndef BFLY_CORE_PLAN_ARENA_H
#define BFLY_CORE_PLAN_ARENA_H

#include <stddef.h>

#include "core/base/status.h"

enum {
    BFLY_CACHE_LINE = 64 /* also the size of the widest vector */
};

typedef struct bfly_arena {
    void *newest; /* each block starts with a pointer to the one before */
    size_t size;  /* bytes held */
} bfly_arena;

/* A zeroed array that starts on a cache line. NULL if there is no memory. */
void *bfly_arena_array(bfly_arena *arena, size_t count, size_t item_size);

void bfly_arena_clear(bfly_arena *arena);

#endif
