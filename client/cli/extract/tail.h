/* The audio that a stream would need again if it moved to another daemon. It belongs to one thread.
 * Zero it, and set `sample_size` and `chunk`. */
#ifndef BFLY_CLIENT_CLI_EXTRACT_TAIL_H
#define BFLY_CLIENT_CLI_EXTRACT_TAIL_H

#include <bfly/bfly.h>

typedef struct audio_tail {
    size_t sample_size; /* bytes, of all channels */
    size_t chunk;       /* most samples in a push */

    /* Samples of the stream: `bytes` holds [first, end), of which [needed, end) matters. */
    uint64_t first, needed, end;
    uint8_t *bytes;
    size_t capacity;
    bool closed;     /* the audio ends there */
    bool overflowed; /* it grew too long to keep, so the stream cannot move */
} audio_tail;

/* These two accept NULL. */
void tail_add(audio_tail *tail, const bfly_chunk *chunk);
void tail_drop_before(audio_tail *tail, uint64_t sample);

/* The chunk that starts at `*next`, which is from `needed` to `end`, and which it advances. The
 * chunk lasts until the next tail_add(). */
bfly_chunk tail_next_chunk(const audio_tail *tail, uint64_t *next);

void tail_free(audio_tail *tail);

#endif
