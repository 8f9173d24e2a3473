/* A NumPy file, as samples or rows. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/input/input.h"
#include "core/base/npy.h"

static bfly_status take_type(const bfly_npy_header *header, pcm_encoding *encoding,
                             bfly_error *error)
{
    encoding->kind = header->letter == 'i'   ? PCM_SIGNED
                     : header->letter == 'u' ? PCM_UNSIGNED
                     : header->letter == 'f' ? PCM_FLOAT
                                             : PCM_COMPLEX;
    encoding->size = header->value_size;
    encoding->big_endian = header->big_endian;
    /* Audio has no agreed full scale in the other integer types. */
    bool scaled =
        encoding->size <= (encoding->kind == PCM_SIGNED ? 4 : 1) || encoding->kind == PCM_FLOAT;
    return scaled || encoding->as_numbers ? BFLY_OK : bfly_npy_refuse_type(header, error);
}

/* float16 has no complex type, so such a spectrum is stored as pairs. */
static bfly_status join_pairs(bfly_npy_header *header, bfly_error *error)
{
    if (header->rank < 3)
        return BFLY_OK;
    if (header->rank > 3 || header->axes[2] != 2 || header->letter != 'f' || header->fortran_order)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it has %zu dimensions, but a spectrum is complex [frames, bins], or "
                         "floats of [frames, bins, 2] in C order; save one clip of one channel, "
                         "or give --each-channel if that made it",
                         header->rank);
    header->rank = 2;
    header->letter = 'c';
    header->value_size *= 2;
    return BFLY_OK;
}

/* Takes the first axis off the header. */
static bfly_status take_channels(bfly_npy_header *header, uint64_t *count, bfly_error *error)
{
    *count = header->axes[0];
    if (header->rank < 3 || header->fortran_order || *count < 1 || *count > BFLY_MAX_CHANNELS)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "--each-channel takes a spectrum of [channels, frames, bins] in C order, "
                         "with 1 to %d channels",
                         BFLY_MAX_CHANNELS);
    memmove(header->axes, header->axes + 1, --header->rank * sizeof *header->axes);
    return BFLY_OK;
}

static bfly_status take_shape(const bfly_npy_header *header, bool any_rank, audio_input *input,
                              bfly_error *error)
{
    uint64_t axes[2] = {0, 1};
    size_t rank = 0;
    bool too_large = false;
    input->batch = 1;
    for (size_t axis = 0; axis < header->rank; axis++) {
        uint64_t size = header->axes[axis];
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
                         "it is too large to read in Fortran order, or transposed; save it the "
                         "right way round, after numpy.ascontiguousarray()");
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
    size_t start = 0;
    bfly_npy_header header;
    BFLY_TRY(bfly_npy_header_size(source->head, source->held, &start, error));
    BFLY_TRY(source_peek(source, start, error));
    BFLY_TRY(bfly_npy_read_header(source->head, source->held, &header, error));
    source->position = start;

    input->kind = INPUT_ARRAY;
    input->encoding.as_numbers = request->as_numbers;
    uint64_t item_count = 0;
    if (request->item)
        BFLY_TRY(take_channels(&header, &item_count, error));
    if (request->is_spectrum)
        BFLY_TRY(join_pairs(&header, error));
    BFLY_TRY(take_type(&header, &input->encoding, error));
    BFLY_TRY(take_shape(&header, request->any_rank, input, error));
    if (request->item) {
        input->batch = item_count;
        source_drop(source,
                    (int64_t)(start + (request->item - 1) * input->length * input->encoding.size));
    }
    bool by_columns = header.fortran_order;
    if (by_columns && input->batch > 1)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is a batch in Fortran order; save one item of it");
    if (request->transposed && input->row_length && input->length) {
        input->row_length = input->length / input->row_length;
        by_columns = !by_columns;
    }
    return by_columns && input->row_length && input->length ? reorder(input, error) : BFLY_OK;
}
