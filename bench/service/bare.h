/* The few messages of a live call, as the bytes of docs/protocol.md. libbfly polls before each read
 * and has two descriptors for each connection, which thousands of connections cannot afford.
 * A reply that is malformed, or refused for anything but overload, ends the program. */
#ifndef BFLY_BENCH_SERVICE_BARE_H
#define BFLY_BENCH_SERVICE_BARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BARE_RATE = 8000,
    BARE_MOST_CHUNKS = 128,                 /* in a push */
    BARE_CHUNK_SIZE = 160,                  /* 20 ms of mu-law */
    BARE_HEAD_ROOM = 128,                   /* for a request, less its chunks */
    BARE_CHUNK_ROOM = BARE_CHUNK_SIZE + 16, /* for each of those, with its samples */
};

typedef struct bare_reply {
    uint64_t id;
    bool overloaded; /* it, or one of its chunks, was refused */
    size_t chunk_count;
    const uint8_t *payload;
    size_t payload_size;
} bare_reply;

/* Each writes a whole request, and returns its size. A stream is mu-law through the `live`
 * resampler and `kaldi`. A push gives the same samples to `count` streams, numbered in a row. */
size_t bare_open(uint8_t *out, uint64_t id, size_t stream);
size_t bare_push(uint8_t *out, uint64_t id, size_t first_stream, size_t count,
                 const uint8_t samples[BARE_CHUNK_SIZE]);

/* Returns the size of the reply at `bytes`, or 0 if it is not all there. */
size_t bare_read(const uint8_t *bytes, size_t size, bare_reply *reply);

#endif
