/* Message framing: a fixed prefix, a protobuf header, then a raw payload. No I/O, no state.
 *
 *     "BFLY" | version: u16 | header size: u16 | payload size: u64       (little-endian) */
#ifndef BFLY_PROTO_WIRE_H
#define BFLY_PROTO_WIRE_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "proto/bfly.pb.h"

enum {
    BFLY_WIRE_VERSION = 1,
    BFLY_PREFIX_SIZE = 16,
    BFLY_MAX_HEAD = BFLY_PREFIX_SIZE + BFLY_MAX_HEADER, /* a prefix and its header */
    BFLY_MAX_CHUNKS = pb_arraysize(bfly_v1_Push, chunks),
};

typedef struct bfly_prefix {
    size_t header_size;
    uint64_t payload_size;
} bfly_prefix;

bfly_status bfly_prefix_decode(const uint8_t bytes[BFLY_PREFIX_SIZE], bfly_prefix *prefix,
                               bfly_error *error);

/* Write a prefix and a header to `head`, and return their size. Any message fits. */
size_t bfly_request_encode(const bfly_v1_Request *request, uint64_t payload_size,
                           uint8_t head[BFLY_MAX_HEAD]);
size_t bfly_reply_encode(const bfly_v1_Reply *reply, uint64_t payload_size,
                         uint8_t head[BFLY_MAX_HEAD]);

/* On failure, `id` is still right if it came before the fault, and 0 otherwise. */
bfly_status bfly_request_decode(const uint8_t *header, size_t size, bfly_v1_Request *request,
                                bfly_error *error);
bfly_status bfly_reply_decode(const uint8_t *header, size_t size, bfly_v1_Reply *reply,
                              bfly_error *error);

#endif
