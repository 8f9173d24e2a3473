#include "core/plan/arena.h"

#include <stdlib.h>
#include <string.h>

void *bfly_arena_array(bfly_arena *arena, size_t count, size_t item_size)
{
    size_t size = BFLY_CACHE_LINE + bfly_round_up(count * item_size, BFLY_CACHE_LINE);
    void **block = aligned_alloc(BFLY_CACHE_LINE, size);
    if (!block)
        return NULL;
    memset(block, 0, size);
    *block = arena->newest;
    arena->newest = block;
    arena->size += size;
    return (char *)block + BFLY_CACHE_LINE;
}

void bfly_arena_clear(bfly_arena *arena)
{
    while (arena->newest) {
        void **block = arena->newest;
        arena->newest = *block;
        free(block);
    }
    arena->size = 0;
}
