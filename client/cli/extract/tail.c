#include "client/cli/extract/tail.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/status.h"

enum {
    /* Bytes. It is well above what is in flight, but the hq resampler needs all that ever came. */
    MOST_KEPT = 4 << 20,
};

/* Dropped audio is closed up only once the room is used, so most bytes are never moved. */
static bool make_room(audio_tail *tail, size_t size)
{
    if (tail->bytes && (tail->end - tail->first) * tail->sample_size + size <= tail->capacity)
        return true;
    size_t kept = (tail->end - tail->needed) * tail->sample_size;
    if (kept + size > MOST_KEPT)
        return false;
    if (tail->bytes)
        memmove(tail->bytes, tail->bytes + (tail->needed - tail->first) * tail->sample_size, kept);
    tail->first = tail->needed;
    size_t capacity = 2 * (kept + size) + 1;
    if (tail->bytes && capacity <= tail->capacity)
        return true;
    uint8_t *bytes = realloc(tail->bytes, capacity);
    if (!bytes)
        return false;
    tail->bytes = bytes;
    tail->capacity = capacity;
    return true;
}

void tail_add(audio_tail *tail, const bfly_chunk *chunk)
{
    if (!tail || tail->overflowed)
        return;
    if (!make_room(tail, chunk->size)) {
        tail_free(tail);
        tail->overflowed = true;
        return;
    }
    if (chunk->size > 0)
        memcpy(tail->bytes + (tail->end - tail->first) * tail->sample_size, chunk->samples,
               chunk->size);
    tail->end += chunk->size / tail->sample_size;
    tail->closed = chunk->flags & BFLY_CHUNK_CLOSE;
}

void tail_drop_before(audio_tail *tail, uint64_t sample)
{
    if (tail)
        tail->needed = BFLY_MAX(tail->needed, BFLY_MIN(sample, tail->end));
}

bfly_chunk tail_next_chunk(const audio_tail *tail, uint64_t *next)
{
    uint64_t start = *next;
    size_t count = BFLY_MIN(tail->chunk, tail->end - start);
    *next = start + count;
    return (bfly_chunk){
        .samples = count ? tail->bytes + (start - tail->first) * tail->sample_size : NULL,
        .size = count * tail->sample_size,
        .flags = tail->closed && *next == tail->end ? BFLY_CHUNK_CLOSE : 0,
    };
}

void tail_free(audio_tail *tail)
{
    free(tail->bytes);
    tail->bytes = NULL;
}
