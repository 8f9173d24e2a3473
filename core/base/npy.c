#include "core/base/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION_OFFSET = 6,
    LENGTH_OFFSET = 8,
    MAX_DICTIONARY = 1 << 16,
};

static size_t dictionary_offset(const uint8_t *bytes)
{
    return LENGTH_OFFSET + (bytes[VERSION_OFFSET] == 1 ? 2 : 4);
}

static bfly_status refuse_truncated(bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID, "it is truncated within its .npy header");
}

bfly_status bfly_npy_header_size(const uint8_t *bytes, size_t held, size_t *size, bfly_error *error)
{
    if (held < LENGTH_OFFSET + 4)
        return refuse_truncated(error);
    int version = bytes[VERSION_OFFSET];
    if (version < 1 || version > 3)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, ".npy version %d is not known", version);
    size_t start = dictionary_offset(bytes);
    uint32_t length = 0;
    memcpy(&length, bytes + LENGTH_OFFSET, start - LENGTH_OFFSET);
    if (length >= MAX_DICTIONARY)
        return BFLY_FAIL(error, BFLY_INVALID, "its .npy header is too long for a plain array");
    *size = start + length;
    return BFLY_OK;
}

/* The text of a key's value, up to the end of the dictionary; empty if there is no such key. */
static const char *value_of(const char *dictionary, const char *key)
{
    const char *found = strstr(dictionary, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

bfly_status bfly_npy_refuse_type(const bfly_npy_header *header, bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID,
                     "its dtype is %s, which is not read here; save the array as float32",
                     header->type_text);
}

static bfly_status parse_type(const char *text, bfly_npy_header *header, bfly_error *error)
{
    static const struct {
        char letter;
        size_t least, most;
    } types[] = {{'i', 1, 8}, {'u', 1, 8}, {'f', 2, 8}, {'c', 8, 16}};
    bfly_text_copy(header->type_text, BFLY_MIN(strcspn(text, ",}") + 1, sizeof header->type_text),
                   text);
    bool plain = strnlen(text, 4) == 4 && strchr("'\"", text[0]) && strchr("<>|=", text[1]);
    size_t size = plain ? strtoul(text + 3, NULL, 10) : 0;
    for (size_t i = 0; plain && i < BFLY_COUNT(types); i++) {
        if (text[2] != types[i].letter || size < types[i].least || size > types[i].most ||
            (size & (size - 1)) != 0)
            continue;
        header->letter = text[2];
        header->value_size = size;
        header->big_endian = text[1] == '>';
        return BFLY_OK;
    }
    return bfly_npy_refuse_type(header, error);
}

static bfly_status parse_shape(const char *text, bfly_npy_header *header, bfly_error *error)
{
    if (*text++ != '(')
        return BFLY_FAIL(error, BFLY_INVALID, "its .npy header has no shape");
    text += strspn(text, " ");
    while (isdigit((unsigned char)*text) && header->rank < BFLY_NPY_MAX_RANK) {
        char *end = NULL;
        header->axes[header->rank++] = strtoull(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    if (*text != ')')
        return BFLY_FAIL(error, BFLY_INVALID, "the shape in its .npy header is malformed");
    return BFLY_OK;
}

bfly_status bfly_npy_read_header(const uint8_t *bytes, size_t held, bfly_npy_header *header,
                                 bfly_error *error)
{
    size_t size = 0;
    BFLY_TRY(bfly_npy_header_size(bytes, held, &size, error));
    if (held < size)
        return refuse_truncated(error);
    size_t start = dictionary_offset(bytes);
    char *dictionary = strndup((const char *)bytes + start, size - start);
    if (!dictionary)
        return BFLY_FAIL_MEMORY(error);
    *header = (bfly_npy_header){.fortran_order = *value_of(dictionary, "fortran_order") == 'T'};
    bfly_status status = parse_type(value_of(dictionary, "descr"), header, error);
    if (status == BFLY_OK)
        status = parse_shape(value_of(dictionary, "shape"), header, error);
    free(dictionary);
    return status;
}
