/* A connection's bytes, in the clear or through Noise. It belongs to its client's thread. */
#ifndef BFLY_CLIENT_LIB_TRANSPORT_H
#define BFLY_CLIENT_LIB_TRANSPORT_H

#include <stdbool.h>
#include <sys/uio.h>

#include "proto/noise.h"

typedef struct bfly_transport {
    int descriptor;
    bool secure;
    bool drained;       /* the socket had no more; clear this to read it again */
    const int *passing; /* a descriptor to go with the next bytes written, or NULL */
    bfly_channel channel;

    /* Offsets into `input`: [text, text_end) is ready to give, and [raw, raw_end) is as it came. */
    size_t text, text_end, raw, raw_end;
    size_t sent, sealed; /* bytes of the record in `output` */
    uint8_t input[2 * BFLY_MAX_RECORD];
    uint8_t output[BFLY_MAX_RECORD];
} bfly_transport;

/* The part of a message that is still to be written. */
typedef struct bfly_parts {
    struct iovec *next;
    size_t count;
} bfly_parts;

/* Does the handshake. Only this call waits. */
bfly_status bfly_transport_secure(bfly_transport *transport, const bfly_key *key, int64_t deadline,
                                  bfly_error *error);

/* Reads up to `capacity` bytes; none if none have arrived. The end of the connection is an error.
 */
bfly_status bfly_transport_read(bfly_transport *transport, void *target, size_t capacity,
                                size_t *size, bfly_error *error);

/* Writes what the socket will take, and consumes it from `parts`. Call it until it is `done`. */
bfly_status bfly_transport_write(bfly_transport *transport, bfly_parts *parts, bool *done,
                                 bfly_error *error);

#endif
