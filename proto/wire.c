#include "proto/wire.h"

#include <assert.h>
#include <string.h>

#include <pb_decode.h>
#include <pb_encode.h>

/* The system's nanopb is built with 16-bit sizes; any other choice links, then decodes wrongly. */
static_assert(sizeof(pb_size_t) == 2, "nanopb must be used with 16-bit sizes");
static_assert(bfly_v1_Request_size <= BFLY_MAX_HEADER && bfly_v1_Reply_size <= BFLY_MAX_HEADER,
              "every message must fit in a header");
static_assert((int)_bfly_v1_Status_MAX == BFLY_STATUS_COUNT - 1 &&
                  (int)bfly_v1_FORMAT_C64 == BFLY_C64 &&
                  (int)bfly_v1_OUTPUT_INVERSE_FFT == BFLY_INVERSE_FFT &&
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

static size_t encode(const pb_msgdesc_t *fields, const void *message, uint64_t payload_size,
                     uint8_t *head)
{
    pb_ostream_t stream = pb_ostream_from_buffer(head + BFLY_PREFIX_SIZE, BFLY_MAX_HEADER);
    bool encoded = pb_encode(&stream, fields, message);
    assert(encoded); /* Only an unterminated string or a count past its array can fail. */
    (void)encoded;

    struct packed_prefix packed = {
        .version = BFLY_WIRE_VERSION,
        .header_size = (uint16_t)stream.bytes_written,
        .payload_size = payload_size,
    };
    memcpy(packed.magic, magic, sizeof magic);
    memcpy(head, &packed, sizeof packed);
    return BFLY_PREFIX_SIZE + stream.bytes_written;
}

size_t bfly_request_encode(const bfly_v1_Request *request, uint64_t payload_size,
                           uint8_t head[BFLY_MAX_HEAD])
{
    return encode(bfly_v1_Request_fields, request, payload_size, head);
}

size_t bfly_reply_encode(const bfly_v1_Reply *reply, uint64_t payload_size,
                         uint8_t head[BFLY_MAX_HEAD])
{
    return encode(bfly_v1_Reply_fields, reply, payload_size, head);
}

static bfly_status decode(const uint8_t *header, size_t size, const pb_msgdesc_t *fields,
                          void *message, const char *name, bfly_error *error)
{
    pb_istream_t stream = pb_istream_from_buffer(header, size);
    if (!pb_decode(&stream, fields, message))
        return BFLY_FAIL(error, BFLY_PROTOCOL,
                         "the header is not a valid bfly.v1.%s within its size limits: %s", name,
                         PB_GET_ERROR(&stream));
    return BFLY_OK;
}

bfly_status bfly_request_decode(const uint8_t *header, size_t size, bfly_v1_Request *request,
                                bfly_error *error)
{
    return decode(header, size, bfly_v1_Request_fields, request, "Request", error);
}

bfly_status bfly_reply_decode(const uint8_t *header, size_t size, bfly_v1_Reply *reply,
                              bfly_error *error)
{
    return decode(header, size, bfly_v1_Reply_fields, reply, "Reply", error);
}
