#include "proto/wire.h"

#include <assert.h>
#include <string.h>

#include <pb_encode.h>

#include "proto/push_codec.h"

/* The system's nanopb is built with 16-bit sizes; any other choice links, then decodes wrongly. */
static_assert(sizeof(pb_size_t) == 2, "nanopb must be used with 16-bit sizes");
static_assert(bfly_v1_Request_size <= BFLY_MAX_HEADER && bfly_v1_Reply_size <= BFLY_MAX_HEADER,
              "every message must fit in a header");
static_assert((int)_bfly_v1_Status_MAX == BFLY_STATUS_COUNT - 1 &&
                  (int)bfly_v1_FORMAT_C32 == BFLY_C32 &&
                  (int)bfly_v1_OUTPUT_FILTER == BFLY_FILTER &&
                  (int)bfly_v1_CLIP_MODE_RUNNING == BFLY_CLIP_RUNNING,
              "bfly/types.h must match bfly.proto");

static const uint8_t magic[4] = {'B', 'F', 'L', 'Y'};

/* The prefix as it travels; the host is little-endian too. */
struct packed_prefix {
    uint8_t magic[4];
    uint16_t version;
    uint16_t header_size;
    uint64_t payload_size;
};
static_assert(sizeof(struct packed_prefix) == BFLY_PREFIX_SIZE, "the prefix has no padding");

bfly_status bfly_prefix_decode(const uint8_t bytes[BFLY_PREFIX_SIZE], bfly_prefix *prefix,
                               bfly_error *error)
{
    struct packed_prefix packed;
    memcpy(&packed, bytes, sizeof packed);
    if (memcmp(packed.magic, magic, sizeof magic) != 0)
        return BFLY_FAIL(error, BFLY_PROTOCOL,
                         "a message must start with the magic \"BFLY\", not %02x %02x %02x %02x",
                         bytes[0], bytes[1], bytes[2], bytes[3]);
    if (packed.version != BFLY_WIRE_VERSION)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "protocol version %u is not spoken here; this end speaks version %d",
                         packed.version, BFLY_WIRE_VERSION);
    *prefix = (bfly_prefix){packed.header_size, packed.payload_size};
    return BFLY_OK;
}

/* Returns the end of the header. */
static uint8_t *encode(const pb_msgdesc_t *fields, const void *message, uint8_t *header)
{
    pb_ostream_t stream = pb_ostream_from_buffer(header, BFLY_MAX_HEADER);
    bool encoded = pb_encode(&stream, fields, message);
    assert(encoded); /* Only an unterminated string or a count past its array can fail. */
    (void)encoded;
    return header + stream.bytes_written;
}

static size_t add_prefix(uint8_t *head, const uint8_t *end, uint64_t payload_size)
{
    struct packed_prefix packed = {
        .version = BFLY_WIRE_VERSION,
        .header_size = (uint16_t)(end - head - BFLY_PREFIX_SIZE),
        .payload_size = payload_size,
    };
    memcpy(packed.magic, magic, sizeof magic);
    memcpy(head, &packed, sizeof packed);
    return (size_t)(end - head);
}

size_t bfly_request_encode(const bfly_v1_Request *request, uint64_t payload_size,
                           uint8_t head[BFLY_MAX_HEAD])
{
    uint8_t *header = head + BFLY_PREFIX_SIZE;
    uint8_t *end = request->which_body == bfly_v1_Request_push_tag
                       ? bfly_push_write(request, header)
                       : encode(bfly_v1_Request_fields, request, header);
    return add_prefix(head, end, payload_size);
}

size_t bfly_reply_encode(const bfly_v1_Reply *reply, uint64_t payload_size,
                         uint8_t head[BFLY_MAX_HEAD])
{
    uint8_t *header = head + BFLY_PREFIX_SIZE;
    bool only_pushed = reply->which_body == bfly_v1_Reply_pushed_tag &&
                       reply->status == bfly_v1_STATUS_OK && !reply->warnings_count;
    uint8_t *end = only_pushed ? bfly_pushed_write(reply, header)
                               : encode(bfly_v1_Reply_fields, reply, header);
    return add_prefix(head, end, payload_size);
}

static bfly_status verdict(const char *fault, const char *name, bfly_error *error)
{
    if (fault)
        return BFLY_FAIL(error, BFLY_PROTOCOL,
                         "the header is not a valid bfly.v1.%s within its size limits: %s", name,
                         fault);
    return BFLY_OK;
}

bfly_status bfly_request_decode(const uint8_t *header, size_t size, bfly_v1_Request *request,
                                bfly_error *error)
{
    return verdict(bfly_request_read(header, size, request), "Request", error);
}

bfly_status bfly_reply_decode(const uint8_t *header, size_t size, bfly_v1_Reply *reply,
                              bfly_error *error)
{
    return verdict(bfly_reply_read(header, size, reply), "Reply", error);
}
