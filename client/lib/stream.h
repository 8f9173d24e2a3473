/* The client's side of a stream. It belongs to the thread of the client that it is on. */
#ifndef BFLY_CLIENT_LIB_STREAM_H
#define BFLY_CLIENT_LIB_STREAM_H

#include "client/lib/client.h"

struct bfly_stream {
    bfly_client *client; /* NULL once that is disconnected */
    LIST_ENTRY(bfly_stream) link;
    uint32_t connection; /* the client's count of reconnections when it was opened there */

    /* What opens it again: start_sample and start_frame follow the frames given to the caller. */
    bfly_v1_OpenStream opening;
    uint32_t outputs;
    uint32_t deadline_ms;
    size_t sample_size; /* bytes, of all channels */

    bfly_v1_Description described;
    bfly_description description;
    bfly_origin origin;

    uint64_t next_sample; /* where the next chunk starts, if those in flight are all taken */
    uint32_t attempt;     /* counts the times that next_sample was wound back */
    size_t chunks_owed;   /* sent, and not yet given back to the caller */
    bool closed;
    bool partial;    /* its daemon did not compute its first frames */
    float *finisher; /* from a deferred stream's close */
};

/* Updates the streams of a push with its results. This happens when the caller is given them, not
 * when they arrive, so that a stream moves from just where the caller has got to. */
void bfly_streams_advance(bfly_call *call);

/* Whether its client has left the connection that it was open on. */
static inline bool bfly_stream_is_stranded(const bfly_stream *stream)
{
    return stream->connection != stream->client->server.reconnections;
}

/* Whether any is open on the client's present connection. */
bool bfly_streams_are_open(const bfly_client *client);

/* Leaves the client's streams without a client. */
void bfly_streams_orphan(bfly_client *client);

#endif
