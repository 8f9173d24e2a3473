/* The header of a NumPy file, versions 1 to 3: a Python dictionary of descr, fortran_order and
 * shape. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/input/input.h"

enum {
    VERSION_OFFSET = 6,
    LENGTH_OFFSET = 8,
    MAX_DICTIONARY = 1 << 16,
};

/* The text of a key's value, up to the end of the dictionary; empty if there is no such key. */
static const char *value_of(const char *dictionary, const char *key)
{
    const char *found = strstr(dictionary, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static bfly_status parse_type(const char *text, pcm_encoding *encoding, bfly_error *error)
{
    static const struct {
        char letter;
        pcm_kind kind;
        size_t least, most;
    } types[] = {{'i', PCM_SIGNED, 1, 8},
                 {'u', PCM_UNSIGNED, 1, 8},
                 {'f', PCM_FLOAT, 2, 8},
                 {'c', PCM_COMPLEX, 8, 16}};
    bool plain = strnlen(text, 4) == 4 && strchr("'\"", text[0]) && strchr("<>|=", text[1]);
    size_t size = plain ? strtoul(text + 3, NULL, 10) : 0;
    for (size_t i = 0; plain && i < BFLY_COUNT(types); i++) {
        if (text[2] != types[i].letter || size < types[i].least || size > types[i].most ||
            (size & (size - 1)) != 0)
            continue;
        encoding->kind = types[i].kind;
        encoding->size = size;
        encoding->big_endian = text[1] == '>';
        /* Audio has no agreed full scale in the other integer types. */
        bool scaled = size <= (encoding->kind == PCM_SIGNED ? 4 : 1) || encoding->kind == PCM_FLOAT;
        if (scaled || encoding->as_numbers)
            return BFLY_OK;
    }
    return BFLY_FAIL(error, BFLY_INVALID,
                     "its dtype is %.*s, which is not read here; save the array as float32",
                     (int)BFLY_MIN(strcspn(text, ",}"), 40), text);
}

static bfly_status parse_shape(const char *text, bool any_rank, audio_input *input,
                               bfly_error *error)
{
    uint64_t axes[2] = {0, 1};
    size_t rank = 0;
    bool too_large = false;
    input->batch = 1;
    if (*text++ != '(')
        return BFLY_FAIL(error, BFLY_INVALID, "its .npy header has no shape");
    for (text += strspn(text, " "); isdigit((unsigned char)*text); text += strspn(text, "L, ")) {
        char *end = NULL;
        uint64_t size = strtoull(text, &end, 10);
        text = end;
        if (any_rank && size == 1)
            continue;
        if (any_rank && rank == 2) {
            input->batch = axes[0];
            too_large |= __builtin_mul_overflow(axes[0], axes[1], &axes[0]);
            rank--;
        }
        axes[BFLY_MIN(rank, 1)] = size;
        rank++;
    }
    if (*text != ')')
        return BFLY_FAIL(error, BFLY_INVALID, "the shape in its .npy header is malformed");
    if (rank < 1 || rank > 2)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it has %zu dimensions; one is read as samples, and two as rows", rank);
    if (axes[1] == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "its rows are empty");
    if (too_large || __builtin_mul_overflow(axes[0], axes[1], &input->length) ||
        input->length >> 56)
        return BFLY_FAIL(error, BFLY_INVALID, "the shape in its .npy header is impossibly large");
    input->row_length = rank == 2 ? axes[1] : 0;
    return BFLY_OK;
}

/* Puts a Fortran-ordered array in the source's head, in C order. */
static bfly_status reorder(audio_input *input, bfly_error *error)
{
    byte_source *source = &input->source;
    size_t value_size = input->encoding.size;
    size_t size = input->length * value_size;
    if (size > BFLY_DEFAULT_MAX_PAYLOAD)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "it is too large to read in Fortran order; save it after "
                         "numpy.ascontiguousarray()");
    BFLY_TRY(source_peek(source, source->position + size, error));
    if (source->held < source->position + size)
        return BFLY_FAIL(error, BFLY_INVALID, "it is truncated: its header declares %zu bytes",
                         size);
    uint8_t *ordered = malloc(size);
    if (!ordered)
        return BFLY_FAIL_MEMORY(error);
    const uint8_t *from = source->head + source->position;
    size_t rows = input->length / input->row_length;
    for (size_t column = 0; column < input->row_length; column++)
        for (size_t row = 0; row < rows; row++, from += value_size)
            memcpy(ordered + (row * input->row_length + column) * value_size, from, value_size);
    free(source->head);
    source->head = ordered;
    source->held = size;
    source->position = 0;
    return BFLY_OK;
}

bfly_status npy_open(audio_input *input, const input_request *request, bfly_error *error)
{
    byte_source *source = &input->source;
    if (source->held < LENGTH_OFFSET + 4)
        return BFLY_FAIL(error, BFLY_INVALID, "it is truncated within its .npy header");
    int version = source->head[VERSION_OFFSET];
    if (version < 1 || version > 3)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, ".npy version %d is not known", version);
    size_t start = LENGTH_OFFSET + (version == 1 ? 2 : 4);
    size_t length = source_number(source, LENGTH_OFFSET, start - LENGTH_OFFSET, false);
    char dictionary[MAX_DICTIONARY];
    if (length >= sizeof dictionary)
        return BFLY_FAIL(error, BFLY_INVALID, "its .npy header is too long for a plain array");
    BFLY_TRY(source_peek(source, start + length, error));
    if (source->held < start + length)
        return BFLY_FAIL(error, BFLY_INVALID, "it is truncated within its .npy header");
    bfly_text_copy(dictionary, length + 1, (const char *)source->head + start);
    source->position = start + length;

    input->kind = INPUT_ARRAY;
    input->encoding.as_numbers = request->as_numbers;
    BFLY_TRY(parse_type(value_of(dictionary, "descr"), &input->encoding, error));
    BFLY_TRY(parse_shape(value_of(dictionary, "shape"), request->any_rank, input, error));
    bool by_columns = *value_of(dictionary, "fortran_order") == 'T';
    if (by_columns && input->batch > 1)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is a batch in Fortran order; save one item of it");
    return by_columns && input->row_length && input->length ? reorder(input, error) : BFLY_OK;
}
