/* The header of an uncompressed WAV or RF64 file. These need no decoder, so they start at once and
 * are read as they arrive. */
#include <ctype.h>
#include <string.h>

#include "client/cli/input/input.h"
#include "client/cli/input/truncation.h"
#include "client/cli/print.h"

enum {
    FIRST_CHUNK = 12,
    CHUNK_HEADER_SIZE = 8,
    MAX_HEADER_SIZE = 1 << 23, /* what has more before its samples is left to a decoder */
    FIRST_LOOK = 1 << 12,      /* bytes of samples, to see how they are stored */
    LAST_LOOK = 1 << 22,
    FORMAT_SIZE = 16,
    EXTENSIBLE_FORMAT_SIZE = 40,

    TAG_PCM = 1,
    TAG_FLOAT = 3,
    TAG_ALAW = 6,
    TAG_MULAW = 7,
    TAG_EXTENSIBLE = 0xfffe,
};

/* False for a format that needs a decoder. */
static bool read_format(audio_input *input, size_t offset, uint64_t size, bool *is_padded)
{
    const byte_source *source = &input->source;
    if (size < FORMAT_SIZE)
        return false;
    uint64_t tag = source_number(source, offset, 2, false);
    if (tag == TAG_EXTENSIBLE && size >= EXTENSIBLE_FORMAT_SIZE)
        tag = source_number(source, offset + 24, 2, false);
    input->channels = (uint32_t)source_number(source, offset + 2, 2, false);
    input->rate = (uint32_t)source_number(source, offset + 4, 4, false);
    size_t width = (source_number(source, offset + 14, 2, false) + 7) / 8;
    uint64_t block = source_number(source, offset + 12, 2, false);
    *is_padded = tag == TAG_PCM && width == 3 && block == 4 * (uint64_t)input->channels;
    width += *is_padded;
    if (block != width * input->channels)
        return false;

    input->encoding.size = width;
    if (tag == TAG_PCM && width >= 1 && width <= 4)
        input->encoding.kind = width == 1 ? PCM_UNSIGNED : PCM_SIGNED;
    else if (tag == TAG_FLOAT && (width == 4 || width == 8))
        input->encoding.kind = PCM_FLOAT;
    else if ((tag == TAG_ALAW || tag == TAG_MULAW) && width == 1)
        input->encoding.kind = tag == TAG_ALAW ? PCM_ALAW : PCM_MULAW;
    else
        return false;
    return input->channels > 0;
}

/* A header of 24 bits in 4 bytes does not say which byte is spare: ALSA leaves the top one, and
 * Windows the bottom one. */
static bfly_status find_spare_byte(audio_input *input, bfly_error *error)
{
    byte_source *source = &input->source;
    bool uses_bottom = false, uses_top = false, has_sound = false;
    uint64_t most =
        input->length == UNKNOWN_LENGTH ? LAST_LOOK : input->length * 4 * input->channels;
    size_t offset = source->position;
    for (size_t look = FIRST_LOOK; look <= LAST_LOOK && !uses_bottom && !uses_top; look *= 2) {
        size_t end = source->position + BFLY_MIN(look, most);
        BFLY_TRY(source_peek(source, end, error));
        for (; offset + 4 <= BFLY_MIN(end, source->held); offset += 4) {
            const uint8_t *bytes = source->head + offset;
            uses_bottom |= bytes[0] != 0;
            uses_top |= bytes[3] != 0 && bytes[3] != 0xff;
            has_sound |= source_number(source, offset, 4, false) != 0;
        }
    }
    if (uses_bottom && uses_top) {
        print_warning("%s declares 24 bits in 4 bytes, but uses all 32, and is read so",
                      source->name);
        return BFLY_OK;
    }
    if (has_sound && !uses_bottom && !uses_top)
        print_warning("%s has 24 bits in 4 bytes, and is too quiet to tell which three hold them; "
                      "the lower three are read",
                      source->name);
    input->encoding.padding = uses_top ? PCM_PADDED_BELOW : PCM_PADDED_ABOVE;
    return BFLY_OK;
}

static bfly_status start_samples(audio_input *input, size_t offset, uint64_t size,
                                 bfly_error *error)
{
    byte_source *source = &input->source;
    input->kind = INPUT_WAV;
    source->position = offset;
    bool trusted = !size_is_placeholder(size);
    if (size == 0) {
        /* A recording that really is empty may have tags after it. */
        BFLY_TRY(source_peek(source, offset + 4, error));
        trusted = source_has(source, offset, "LIST") || source_has(source, offset, "id3 ");
    }
    /* Some programs go on past 4 GiB, and let the size wrap. */
    if (!source->is_part &&
        source->size - (int64_t)offset - (int64_t)BFLY_MIN(size, INT64_MAX / 2) >= 4 * BFLY_GIB)
        trusted = false;
    if (trusted)
        input->length = size / (input->encoding.size * input->channels);
    return BFLY_OK;
}

bfly_status wav_open(audio_input *input, bfly_error *error)
{
    byte_source *source = &input->source;
    bool has_format = false, is_padded = false;
    uint64_t long_size = 0;
    for (size_t offset = FIRST_CHUNK;;) {
        size_t body = offset + CHUNK_HEADER_SIZE;
        BFLY_TRY(source_peek(source, body, error));
        if (source->held < body)
            break;
        uint64_t size = source_number(source, offset + 4, 4, false);
        if (source_has(source, offset, "data")) {
            size = size == UINT32_MAX && long_size ? long_size : size;
            if (!has_format)
                return BFLY_OK;
            BFLY_TRY(start_samples(input, body, size, error));
            return is_padded ? find_spare_byte(input, error) : BFLY_OK;
        }
        if (body + size > MAX_HEADER_SIZE)
            return BFLY_OK;
        BFLY_TRY(source_peek(source, body + size, error));
        if (source->held < body + size)
            break;
        if (source_has(source, offset, "fmt "))
            has_format = read_format(input, body, size, &is_padded);
        else if (source_has(source, offset, "ds64") && size >= 16)
            long_size = source_number(source, body + 8, 8, false);
        offset = body + size + size % 2;
    }
    return BFLY_OK; /* A decoder may make sense of it, or else will say what is wrong. */
}

/* A chunk other than another recording, or a tag that some programs append bare. */
static bool starts_metadata(const uint8_t *bytes, int64_t file_size)
{
    if (memcmp(bytes, "ID3", 3) == 0 || memcmp(bytes, "TAG", 3) == 0)
        return true;
    uint32_t size = 0;
    memcpy(&size, bytes + 4, sizeof size);
    bool is_chunk = size < file_size && memcmp(bytes, "RIFF", 4) != 0;
    for (int i = 0; i < 4; i++)
        is_chunk &= isprint(bytes[i]) != 0;
    return is_chunk;
}

bfly_status wav_check_tail(audio_input *input, bfly_error *error)
{
    /* A pipe's writer may keep it open for long after the audio has ended. */
    if (!input->source.is_file || input->source.is_part)
        return BFLY_OK;
    uint8_t tail[2 * CHUNK_HEADER_SIZE];
    size_t held = 0;
    for (size_t size = 1; held < sizeof tail && size > 0; held += size)
        BFLY_TRY(source_read(&input->source, tail + held, sizeof tail - held, &size, error));
    if (held == sizeof tail && !starts_metadata(tail + (tail[0] == 0), input->source.size))
        print_warning("%s goes on after the samples that its header declares, and the rest is not "
                      "read; sox --ignore-length can mend a header",
                      input->source.name);
    return BFLY_OK;
}
