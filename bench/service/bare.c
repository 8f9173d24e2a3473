#include "bench/service/bare.h"

#include <endian.h>
#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <bfly/types.h>

/* The numbers of proto/bfly.proto. */
enum {
    ID = 1,
    REQUEST_OPEN = 6,
    REQUEST_PUSH = 7
};
enum {
    OPEN_STREAM = 1,
    OPEN_FEATURES = 2,
    OPEN_AUDIO = 3
};
enum {
    FEATURES_OUTPUTS = 1,
    FEATURES_PRESET = 2,
    FEATURES_SETTINGS = 3
};
enum {
    AUDIO_FORMAT = 1,
    AUDIO_RATE = 2
};
enum {
    PUSH_CHUNKS = 1,
    CHUNK_STREAM = 1,
    CHUNK_SIZE = 2
};
enum {
    REPLY_STATUS = 2,
    REPLY_MESSAGE = 3,
    REPLY_PUSHED = 8
};
enum {
    PUSHED_RESULTS = 1,
    PUSHED_MESSAGES = 2,
    RESULT_STATUS = 2
};

enum {
    NUMBER = 0,
    BYTES = 2
}; /* protobuf's wire types */

typedef struct prefix {
    char magic[4];
    uint16_t version, header_size;
    uint64_t payload_size;
} prefix;

typedef struct span {
    const uint8_t *next, *end;
} span;

typedef struct field {
    uint64_t number, value;
    span bytes;
} field;

static uint8_t *put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static uint8_t *put_number(uint8_t *out, unsigned number, uint64_t value)
{
    return put_varint(put_varint(out, number << 3 | NUMBER), value);
}

static uint8_t *put_bytes(uint8_t *out, unsigned number, const void *bytes, size_t size)
{
    return mempcpy(put_varint(put_varint(out, number << 3 | BYTES), size), bytes, size);
}

static uint8_t *put_text(uint8_t *out, unsigned number, const char *text)
{
    return put_bytes(out, number, text, strlen(text));
}

/* Returns where the payload goes. */
static uint8_t *put_head(uint8_t *out, uint64_t id, unsigned number, span body, size_t payload_size)
{
    uint8_t *header = out + sizeof(prefix);
    uint8_t *end = put_bytes(put_number(header, ID, id), number, body.next, body.end - body.next);
    prefix start = {{'B', 'F', 'L', 'Y'}, htole16(1), htole16(end - header), htole64(payload_size)};
    memcpy(out, &start, sizeof start);
    return end;
}

size_t bare_open(uint8_t *out, uint64_t id, size_t stream)
{
    uint8_t body[BARE_HEAD_ROOM], part[BARE_HEAD_ROOM];
    uint8_t *end = put_number(body, OPEN_STREAM, stream);
    uint8_t *part_end = put_number(part, FEATURES_OUTPUTS, BFLY_MEL);
    part_end = put_text(part_end, FEATURES_PRESET, "kaldi");
    part_end = put_text(part_end, FEATURES_SETTINGS, "resampler=live");
    end = put_bytes(end, OPEN_FEATURES, part, part_end - part);
    part_end = put_number(put_number(part, AUDIO_FORMAT, BFLY_MULAW), AUDIO_RATE, BARE_RATE);
    end = put_bytes(end, OPEN_AUDIO, part, part_end - part);
    return put_head(out, id, REQUEST_OPEN, (span){body, end}, 0) - out;
}

size_t bare_push(uint8_t *out, uint64_t id, size_t first_stream, size_t count,
                 const uint8_t samples[BARE_CHUNK_SIZE])
{
    uint8_t body[BARE_MOST_CHUNKS * (BARE_CHUNK_ROOM - BARE_CHUNK_SIZE)], part[BARE_HEAD_ROOM];
    uint8_t *end = body;
    for (size_t i = 0; i < count; i++) {
        uint8_t *part_end = put_number(part, CHUNK_STREAM, first_stream + i);
        part_end = put_number(part_end, CHUNK_SIZE, BARE_CHUNK_SIZE);
        end = put_bytes(end, PUSH_CHUNKS, part, part_end - part);
    }
    end = put_head(out, id, REQUEST_PUSH, (span){body, end}, count * BARE_CHUNK_SIZE);
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, samples, BARE_CHUNK_SIZE);
    return end - out;
}

static _Noreturn void malformed(void)
{
    errx(EXIT_FAILURE, "a reply is malformed");
}

static uint64_t take_varint(span *from)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && from->next < from->end; shift += 7) {
        uint8_t byte = *from->next++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    malformed();
}

static bool take_field(span *from, field *taken)
{
    if (from->next == from->end)
        return false;
    uint64_t key = take_varint(from), value = take_varint(from);
    uint64_t size = (key & 7) == BYTES ? value : 0;
    if (((key & 7) != NUMBER && (key & 7) != BYTES) || size > (size_t)(from->end - from->next))
        malformed();
    *taken = (field){key >> 3, value, {from->next, from->next + size}};
    from->next += size;
    return true;
}

static void read_pushed(span pushed, bare_reply *reply, uint64_t *status, span *message)
{
    for (field each; take_field(&pushed, &each);) {
        if (each.number == PUSHED_MESSAGES)
            *message = each.bytes;
        if (each.number != PUSHED_RESULTS)
            continue;
        reply->chunk_count++;
        for (field part; take_field(&each.bytes, &part);)
            if (part.number == RESULT_STATUS && part.value != BFLY_OK)
                *status = part.value;
    }
}

size_t bare_read(const uint8_t *bytes, size_t size, bare_reply *reply)
{
    prefix start;
    if (size < sizeof start)
        return 0;
    memcpy(&start, bytes, sizeof start);
    if (memcmp(start.magic, "BFLY", sizeof start.magic) != 0)
        malformed();
    size_t head_size = sizeof start + le16toh(start.header_size);
    size_t payload_size = le64toh(start.payload_size);
    if (size < head_size || size - head_size < payload_size)
        return 0;

    *reply = (bare_reply){.payload = bytes + head_size, .payload_size = payload_size};
    span header = {bytes + sizeof start, bytes + head_size}, message = {bytes, bytes};
    uint64_t status = BFLY_OK;
    for (field each; take_field(&header, &each);) {
        if (each.number == ID)
            reply->id = each.value;
        else if (each.number == REPLY_STATUS)
            status = each.value;
        else if (each.number == REPLY_MESSAGE)
            message = each.bytes;
        else if (each.number == REPLY_PUSHED)
            read_pushed(each.bytes, reply, &status, &message);
    }
    reply->overloaded = status == BFLY_OVERLOADED;
    if (reply->id == 0 && status == BFLY_OK)
        errx(EXIT_FAILURE, "the daemon is stopping");
    if (reply->id == 0 || (status != BFLY_OK && !reply->overloaded))
        errx(EXIT_FAILURE, "the daemon refused with status %" PRIu64 ": %.*s", status,
             (int)(message.end - message.next), (const char *)message.next);
    return head_size + payload_size;
}
