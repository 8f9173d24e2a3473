#include "client/cli/input/truncation.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/input/mp4_index.h"
#include "core/base/limits.h"

enum {
    MOST_BOXES = 1 << 16,
    SCAN_SIZE = 1 << 15,

    TS_PACKET_SIZE = 188,
    FLV_HEADER_SIZE = 11,

    PAGE_FLAGS = 5,
    PAGE_IS_LAST = 4,
    PAGE_GRANULE = 6,
    PAGE_CHECKSUM = 22,
    PAGE_HEADER_SIZE = 27, /* its last byte counts the lengths that follow */
    LARGEST_PAGE = PAGE_HEADER_SIZE + 255 + 255 * 255,
};

bool size_is_placeholder(uint64_t size)
{
    /* They lie near 2 and 4 GiB, rounded in various ways, and headers may be added to them. */
    return size == 0 || (size >= 0x7effff00 && size <= 0x7f000100) ||
           (size >= 0x7fff0000 && size <= 0x80000100) || (size >= 0xffff0000 && size <= UINT32_MAX);
}

/* ---- The size of a file by its header; 0 where it does not say ---- */

static uint64_t short_size(const byte_source *source, size_t offset, bool big_endian,
                           uint64_t added)
{
    uint64_t size = source_number(source, offset, 4, big_endian);
    return size_is_placeholder(size) ? 0 : size + added;
}

static uint64_t long_size(const byte_source *source, size_t offset)
{
    uint64_t size = source_number(source, offset, 8, false);
    return size < INT64_MAX ? size : 0;
}

static uint64_t asf_size(const byte_source *source)
{
    /* The file's properties: their GUID, their size and the file's GUID come before its size. */
    const uint8_t *properties = memmem(source->head, source->held, "\xa1\xdc\xab\x8c\x47\xa9", 6);
    return properties ? long_size(source, (size_t)(properties - source->head) + 40) : 0;
}

/* MP4 and CAF have no total, only a run of chunks. Those of another file may follow, or junk. */
static uint64_t chunks_size(const byte_source *source, bool is_caf)
{
    uint64_t end = is_caf ? 8 : 0;
    for (int count = 0; end < (uint64_t)source->size; count++) {
        uint8_t bytes[MP4_LONG_HEADER_SIZE];
        byte_source chunk = source_look_at(source, (int64_t)end, bytes, sizeof bytes);
        uint64_t size =
            is_caf ? source_number(&chunk, 4, 8, true) : mp4_box_header_of(&chunk).box_size;
        uint64_t next = end + BFLY_MIN(size, INT64_MAX) + (is_caf ? 12 : 0);
        bool is_needed = is_caf ? source_has(&chunk, 0, "data")
                                : source_has(&chunk, 4, "mdat") || source_has(&chunk, 4, "moo");
        bool is_sized = size >= (is_caf && !is_needed ? 0 : 8) && next < INT64_MAX;
        if ((is_needed && !is_sized) || count == MOST_BOXES)
            return 0;
        if (!is_sized || (!is_needed && next > (uint64_t)source->size) ||
            (end > 0 && source_has(&chunk, 4, "ftyp")))
            break;
        end = next;
    }
    return end;
}

static uint64_t declared_size(const byte_source *source)
{
    if (source_has(source, 0, "RIFF"))
        return short_size(source, 4, false, 8);
    if (source_has(source, 0, "RIFX") || source_has(source, 0, "FORM"))
        return short_size(source, 4, true, 8);
    if (source_has(source, 0, ".snd") || source_has(source, 0, "dns.")) {
        bool big_endian = source->head[0] == '.';
        return short_size(source, 8, big_endian, source_number(source, 4, 4, big_endian));
    }
    if (source_has(source, 0, "riff"))
        return long_size(source, 16);
    if (source_has(source, 0, "RF64"))
        return long_size(source, 20);
    if (source_has(source, 0, "\x30\x26\xb2\x75"))
        return asf_size(source);
    if (source_has(source, 0, "caff") || source_has(source, 4, "ftyp"))
        return chunks_size(source, source_has(source, 0, "caff"));
    return 0;
}

/* ---- The same, by a count of samples ---- */

/* MATLAB's files hold two matrices: the rate, and then the samples. */
static uint64_t matlab_size(const byte_source *source)
{
    if (source_has(source, 0, "MATLAB 5")) {
        bool big_endian = source_has(source, 126, "MI");
        uint64_t second = 136 + source_number(source, 132, 4, big_endian);
        return second + source_number(source, second + 4, 4, big_endian);
    }
    bool big_endian = source_number(source, 0, 4, true) == 1000;
    /* double, float, int32 or int16 */
    uint64_t type = source_number(source, 39, 4, big_endian) % 100 / 10;
    uint64_t value_size = type == 0 ? 8 : type < 3 ? 4 : 2;
    uint64_t count =
        source_number(source, 43, 4, big_endian) * source_number(source, 47, 4, big_endian);
    return 59 + source_number(source, 55, 4, big_endian) + count * value_size;
}

static uint64_t counted_size(const byte_source *source)
{
    if (source_has(source, 0, "MATLAB 5") || source_has(source, 20, "samplerate"))
        return matlab_size(source);
    if (source_has(source, 0, "ALawSoundFile"))
        return short_size(source, 18, true, 32);
    if (source_has(source, 0, "2BIT")) /* AVR */
        return 128 + source_number(source, 26, 4, true) * source_number(source, 14, 2, true) / 8 *
                         (source_number(source, 12, 2, true) ? 2 : 1);
    return 0;
}

bfly_status check_declared_size(const byte_source *source, uint64_t *end, bool *is_whole,
                                bfly_error *error)
{
    *end = declared_size(source);
    uint64_t declared = *end ? *end : counted_size(source);
    *is_whole = declared > 0;
    if (declared > (uint64_t)source->size + 1) /* Some programs leave out a last padding byte. */
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is truncated: it has %" PRId64 " of the %" PRIu64
                         " bytes that its header declares",
                         source->size, declared);
    return BFLY_OK;
}

/* ---- Streams, which declare no size ---- */

/* A CRC-32 of the page, with zeros in its own place. */
static uint32_t page_checksum(const uint8_t *page, size_t size)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum ^= i - PAGE_CHECKSUM < sizeof sum ? 0 : (uint32_t)page[i] << 24;
        for (int bit = 0; bit < 8; bit++)
            sum = sum << 1 ^ (sum >> 31) * 0x04c11db7;
    }
    return sum;
}

ogg_page ogg_last_page(const byte_source *source)
{
    static const char mark[] = "OggS"; /* with its version, which is 0 */
    uint8_t bytes[LARGEST_PAGE];
    ogg_page page = {0};
    /* A tag or zeros may follow it. */
    for (int64_t end = source->size; !page.offset && end >= (int64_t)sizeof mark;) {
        int64_t start = BFLY_MAX(0, end - SCAN_SIZE);
        size_t held = source_look_at(source, start, bytes, (size_t)(end - start)).held;
        for (uint8_t *at = bytes;
             (at = memmem(at, held - (size_t)(at - bytes), mark, sizeof mark));)
            page.offset = start + (at++ - bytes);
        end = start + (int64_t)sizeof mark - 1;
    }
    byte_source header = source_look_at(source, page.offset, bytes, sizeof bytes);
    uint64_t length_count = source_number(&header, PAGE_HEADER_SIZE - 1, 1, false);
    uint64_t size = PAGE_HEADER_SIZE + length_count;
    for (size_t i = 0; i < length_count; i++)
        size += source_number(&header, PAGE_HEADER_SIZE + i, 1, false);
    page.granule = source_number(&header, PAGE_GRANULE, 8, false);
    page.ends_stream =
        source_number(&header, PAGE_FLAGS, 1, false) & PAGE_IS_LAST && size <= header.held &&
        page_checksum(bytes, size) == source_number(&header, PAGE_CHECKSUM, 4, false);
    return page;
}

/* Each of FLV's tags ends with its own size. */
static bool lacks_last_tag(const byte_source *source)
{
    uint8_t bytes[4];
    byte_source tail = source_look_at(source, source->size - 4, bytes, sizeof bytes);
    uint64_t size = source_number(&tail, 0, 4, true);
    byte_source tag = source_look_at(source, source->size - 4 - (int64_t)size, bytes, sizeof bytes);
    return source_number(&tag, 1, 3, true) + FLV_HEADER_SIZE != size;
}

bool ends_within_unit(const byte_source *source)
{
    if (source_has(source, 0, "FLV"))
        return lacks_last_tag(source);
    /* A camcorder's transport stream has a time before each packet. */
    for (size_t time = 0; time <= 4; time += 4) {
        size_t size = TS_PACKET_SIZE + time;
        if (source_has(source, time, "G") && source_has(source, time + size, "G") &&
            source_has(source, time + 2 * size, "G") && source_has(source, time + 3 * size, "G"))
            return source->size % (int64_t)size != 0;
    }
    return false;
}
