/* Kaldi's wav-copy, and kaldiio by default, put a bare WAV file after the key. With soundfile,
 * kaldiio puts "AUDIO", a byte that counts the bytes of a length, that length in little-endian
 * order, and a file of any type. */
#include "client/cli/input/entry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/input/number.h"

enum {
    MOST_DIGITS = 18,
    HEAD_SIZE = 16,
    RIFF_SIZE_AT = 4,
    RIFF_HEADER_SIZE = 8,
    LEAST_RIFF_SIZE = 36,
    AUDIO_COUNT_AT = 5,
};

#define MARK(text) text, sizeof(text) - 1

static const struct {
    const char *mark;
    size_t size;
    const char *meaning;
} other_entries[] = {
    {MARK("\0B"), "a Kaldi matrix or vector, such as features, and not audio"},
    {MARK(" ["), "a Kaldi matrix or vector as text, and not audio"},
    {MARK("["), "a Kaldi matrix or vector as text, and not audio"},
    {MARK("NPY"), "a NumPy array, and not audio"},
    {MARK("PKL"), "a Python pickle, and not audio"},
    {MARK("fLaC"), "FLAC without the AUDIO header that would tell where it ends"},
};

bool entry_parse(const char *text, char archive[PATH_MAX], int64_t *offset)
{
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text || colon - text >= PATH_MAX)
        return false;
    size_t digits = strspn(colon + 1, "0123456789");
    if (digits == 0 || digits > MOST_DIGITS || colon[1 + digits])
        return false;
    bfly_text_copy(archive, (size_t)(colon - text) + 1, text);
    *offset = strtoll(colon + 1, NULL, 10);
    return true;
}

static bfly_status refuse(const uint8_t *head, bfly_error *error)
{
    for (size_t i = 0; i < BFLY_COUNT(other_entries); i++)
        if (memcmp(head, other_entries[i].mark, other_entries[i].size) == 0)
            return BFLY_FAIL(error, BFLY_INVALID, "this entry is %s", other_entries[i].meaning);
    return BFLY_FAIL(error, BFLY_INVALID,
                     "no recording starts at this offset; the list may be for another archive, or "
                     "for an earlier form of this one");
}

bfly_status entry_locate(int archive, int64_t archive_size, int64_t offset, int64_t *start,
                         int64_t *size, bfly_error *error)
{
    if (offset >= archive_size)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the offset is past the end of the archive, which has %" PRId64 " bytes",
                         archive_size);
    uint8_t head[HEAD_SIZE];
    memset(head, 0xFF, sizeof head); /* A head that is cut short then declares too much. */
    if (pread(archive, head, sizeof head, offset) < 0)
        return BFLY_FAIL_ERRNO(error, "cannot read it");
    uint64_t declared = 0;
    *start = offset;
    if (memcmp(head, MARK("RIFF")) == 0) {
        declared = RIFF_HEADER_SIZE + stored_number(head + RIFF_SIZE_AT, sizeof(uint32_t), false);
        if (declared < RIFF_HEADER_SIZE + LEAST_RIFF_SIZE)
            return BFLY_FAIL(error, BFLY_INVALID, "its WAV header does not tell where it ends");
    } else if (memcmp(head, MARK("AUDIO")) == 0 && head[AUDIO_COUNT_AT] <= sizeof declared) {
        declared = stored_number(head + AUDIO_COUNT_AT + 1, head[AUDIO_COUNT_AT], false);
        *start += AUDIO_COUNT_AT + 1 + head[AUDIO_COUNT_AT];
    } else {
        return refuse(head, error);
    }
    int64_t present = BFLY_MAX(archive_size - *start, 0);
    if (declared > (uint64_t)present)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is truncated: the archive has %" PRId64 " of the %" PRIu64
                         " bytes that this entry declares",
                         present, declared);
    *size = (int64_t)declared;
    return BFLY_OK;
}
