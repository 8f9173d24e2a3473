/* A Push while it is under way. Private to push.c, which runs it, and push_reply.c. */
#ifndef BFLY_DAEMON_REQUESTS_PUSH_H
#define BFLY_DAEMON_REQUESTS_PUSH_H

#include "daemon/requests/regions.h"
#include "daemon/requests/stream.h"

typedef struct chunk {
    work work;
    bfly_chunk_pass pass;
    struct push *push;
    uint32_t stream_id;
    stream *stream;     /* NULL if there was none */
    list link;          /* among the stream's chunks, until the push is answered */
    cached_plan *plan;  /* from when it is submitted */
    span input, output; /* if they are in shared memory */
    bool has_moved;     /* this is its stream's first chunk on the CPU */
    bool abort;
    bool has_first_sample;
    uint64_t first_sample;
} chunk;

typedef struct push {
    request *request;
    float *pooled; /* room for the frames of small chunks */
    size_t unfinished;
    size_t count;
    chunk chunks[];
} push;

/* The scratch reply for a push whose chunks are all done, and up to two parts for each chunk. */
bfly_v1_Reply *push_reply(push *done, struct iovec *payload, size_t *part_count);

#endif
