#include "core/base/table_formats.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/half.h"
#include "core/base/limits.h"
#include "core/base/npy.h"
#include "core/base/settings_text.h"

enum {
    MAX_VALUES = BFLY_MAX_BANK_WEIGHTS, /* which is the largest table */
    MAX_TEXT_VALUES = 2 * (BFLY_MAX_STATISTICS + 1),
    MAX_WORD = 256,
};

#define SAVE_STATISTICS "save the means and deviations with numpy.save(), as [2, columns]"

/* What is left of a file. */
typedef struct cursor {
    const uint8_t *next, *end;
} cursor;

static size_t left(const cursor *at)
{
    return (size_t)(at->end - at->next);
}

static bool skip_bytes(cursor *at, const char *bytes, size_t size)
{
    bool found = left(at) >= size && memcmp(at->next, bytes, size) == 0;
    at->next += found ? size : 0;
    return found;
}

#define SKIP(at, literal) skip_bytes(at, literal, sizeof(literal) - 1)

static bfly_status allocate(bfly_table_file *file, size_t count, bfly_error *error)
{
    if (count > MAX_VALUES)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "it has more than the limit of %d values",
                         MAX_VALUES);
    file->values = calloc(count + 1, sizeof *file->values);
    return file->values ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

/* ---- Binary values ---- */

static double value_at(const uint8_t *bytes, const bfly_npy_header *type)
{
    size_t size = type->value_size;
    union {
        uint64_t bits; /* at the top of the word */
        double wide;
        float narrow[2];
    } value = {0};
    for (size_t i = 0; i < size; i++)
        value.bits = value.bits >> 8 | (uint64_t)bytes[type->big_endian ? size - 1 - i : i] << 56;
    if (type->letter == 'f')
        return size == 8   ? value.wide
               : size == 4 ? value.narrow[1]
                           : bfly_half_to_float(value.bits >> 48);
    double whole = type->letter == 'i' ? (double)(int64_t)value.bits : (double)value.bits;
    return ldexp(whole, 8 * (int)size - 64);
}

/* Of the shape that the file has been given. */
static bfly_status read_values(cursor *at, const bfly_npy_header *type, bfly_table_file *file,
                               bfly_error *error)
{
    size_t rows = file->shape.rank > 0 ? file->shape.sizes[0] : 1;
    size_t columns = file->shape.rank > 1 ? file->shape.sizes[1] : 1;
    size_t count = BFLY_MAX(rows, columns) > MAX_VALUES ? SIZE_MAX : rows * columns;
    BFLY_TRY(allocate(file, count, error));
    if (left(at) < count * type->value_size)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is truncated: its header declares %zu bytes of values, and it has %zu",
                         count * type->value_size, left(at));
    for (size_t i = 0; i < count; i++, at->next += type->value_size)
        file->values[type->fortran_order ? i % rows * columns + i / rows : i] =
            value_at(at->next, type);
    return BFLY_OK;
}

static bfly_status read_npy(cursor *at, bfly_table_file *file, bfly_error *error)
{
    size_t start = 0;
    bfly_npy_header header;
    BFLY_TRY(bfly_npy_header_size(at->next, left(at), &start, error));
    BFLY_TRY(bfly_npy_read_header(at->next, left(at), &header, error));
    if (header.letter == 'c')
        return BFLY_FAIL(error, BFLY_INVALID, "its values are complex; they must be real");
    for (size_t axis = 0, spare = header.rank - BFLY_MIN(header.rank, 2); axis < header.rank;
         axis++) {
        if (spare && header.axes[axis] == 1)
            spare--;
        else if (file->shape.rank == 2)
            return BFLY_FAIL(error, BFLY_INVALID, "it has %zu dimensions, and no table has over 2",
                             header.rank);
        else
            file->shape.sizes[file->shape.rank++] = header.axes[axis];
    }
    at->next += start;
    BFLY_TRY(read_values(at, &header, file, error));
    if (SKIP(at, BFLY_NPY_MAGIC))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it holds several arrays; save them as one, with numpy.stack()");
    return BFLY_OK;
}

static bfly_status read_floats(const bfly_table_source *source, bfly_table_file *file,
                               bfly_error *error)
{
    size_t count = source->size / sizeof(float);
    if (source->size % sizeof(float) || count % source->rows)
        return BFLY_FAIL(error, BFLY_INVALID, "%zu bytes are not %zu equal rows of floats",
                         source->size, source->rows);
    file->shape = (bfly_shape){2, {source->rows, count / source->rows}};
    cursor at = {source->data, (const uint8_t *)source->data + source->size};
    return read_values(&at, &(bfly_npy_header){'f', .value_size = sizeof(float)}, file, error);
}

/* ---- Kaldi's forms ---- */

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Returns whether a line ended. */
static bool skip_spaces(cursor *at)
{
    bool ended = false;
    for (; left(at) && is_space(*at->next); at->next++)
        ended |= *at->next == '\n' || *at->next == '\r';
    return ended;
}

/* A bracket is a word by itself. The word is empty at the end, or before a zero byte. */
static const char *take_word(cursor *at, char word[MAX_WORD])
{
    skip_spaces(at);
    size_t length = 0;
    while (left(at) && length < MAX_WORD - 1 && *at->next && !is_space(*at->next)) {
        bool bracket = *at->next == '[' || *at->next == ']';
        if (bracket && length)
            break;
        word[length++] = (char)*at->next++;
        if (bracket)
            break;
    }
    word[length] = '\0';
    return word;
}

/* After a '[': appends the numbers up to its ']'. With `row_length`, each line must have as many.
 */
static bfly_status read_numbers(cursor *at, bfly_table_file *file, size_t *count,
                                size_t *row_length, bfly_error *error)
{
    for (size_t in_row = 0;; in_row++) {
        char word[MAX_WORD];
        bool new_line = skip_spaces(at);
        bool closed = strcmp(take_word(at, word), "]") == 0;
        if (row_length && in_row && (new_line || closed)) {
            if (*row_length && in_row != *row_length)
                return BFLY_FAIL(error, BFLY_INVALID, "it has rows of %zu and of %zu values",
                                 *row_length, in_row);
            *row_length = in_row;
            in_row = 0;
        }
        if (closed)
            return BFLY_OK;
        if (!left(at))
            return BFLY_FAIL(error, BFLY_INVALID, "it is truncated: a [ has no ]");
        if (*count == MAX_TEXT_VALUES)
            return BFLY_FAIL(error, BFLY_TOO_LARGE, "it has more than the limit of %d values",
                             MAX_TEXT_VALUES);
        if (!bfly_parse_number(word, &file->values[(*count)++]))
            return BFLY_FAIL(error, BFLY_INVALID, "it has \"%.40s\" where a number belongs", word);
    }
}

static bfly_status allocate_for_text(const cursor *at, bfly_table_file *file, bfly_error *error)
{
    return allocate(file, BFLY_MIN(left(at), MAX_TEXT_VALUES), error);
}

static bfly_status read_text_matrix(cursor *at, bfly_table_file *file, bfly_error *error)
{
    size_t count = 0;
    size_t columns = 0;
    BFLY_TRY(allocate_for_text(at, file, error));
    BFLY_TRY(read_numbers(at, file, &count, &columns, error));
    file->shape = (bfly_shape){2, {columns ? count / columns : 0, columns}};
    return BFLY_OK;
}

static bfly_status read_binary_matrix(cursor *at, bfly_table_file *file, bfly_error *error)
{
    bfly_npy_header type = {'f', .value_size = SKIP(at, "DM ") ? 8 : SKIP(at, "FM ") ? 4 : 0};
    if (!type.value_size && SKIP(at, "<Nnet>"))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is a binary Kaldi network; write it with nnet-copy --binary=false");
    if (!type.value_size)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is Kaldi's, but not an uncompressed matrix of floats or doubles");
    for (; file->shape.rank < 2; file->shape.rank++, at->next += sizeof(uint32_t)) {
        uint32_t size = 0;
        if (!SKIP(at, "\4") || left(at) < sizeof size)
            return BFLY_FAIL(error, BFLY_INVALID, "its matrix is truncated, or has no size");
        memcpy(&size, at->next, sizeof size);
        file->shape.sizes[file->shape.rank] = size;
    }
    return read_values(at, &type, file, error);
}

/* A layer is its tag, some sizes and options, and its values in brackets. */
static bfly_status read_layer(cursor *at, const char *tag, bfly_table_file *file, size_t *count,
                              bfly_error *error)
{
    char word[MAX_WORD];
    while (*take_word(at, word) && strcmp(word, "[") != 0)
        if (word[0] == '<' && strcmp(word, "<LearnRateCoef>") != 0)
            break;
    if (strcmp(word, "[") != 0)
        return BFLY_FAIL(error, BFLY_INVALID, "its %s has no values", tag);
    return read_numbers(at, file, count, NULL, error);
}

static bfly_status read_mvn(cursor *at, bfly_table_file *file, bfly_error *error)
{
    static const char *const layers[] = {"<AddShift>", "<Rescale>"};
    static const char ignored[] =
        "<Nnet>|</Nnet>|<Splice>|<!EndOfComponent>|<LearnRateCoef>|</LearnRateCoef>";
    size_t ends[BFLY_COUNT(layers)] = {0};
    size_t found = 0;
    BFLY_TRY(allocate_for_text(at, file, error));
    for (char word[MAX_WORD]; *take_word(at, word);) {
        if (word[0] != '<' || bfly_word_index(ignored, word) >= 0)
            continue;
        if (found == BFLY_COUNT(layers) || strcmp(word, layers[found]) != 0)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "it has %.40s, but statistics are one <AddShift> and then one "
                             "<Rescale>",
                             word);
        ends[found] = ends[0];
        BFLY_TRY(read_layer(at, layers[found], file, &ends[found], error));
        found++;
    }
    if (found < BFLY_COUNT(layers))
        return BFLY_FAIL(error, BFLY_INVALID, "it has no %s", layers[found]);
    if (ends[1] != 2 * ends[0])
        return BFLY_FAIL(error, BFLY_INVALID, "it has %zu shifts, but %zu scales", ends[0],
                         ends[1] - ends[0]);
    file->format = BFLY_FILE_MVN;
    file->shape = (bfly_shape){2, {2, ends[0]}};
    return BFLY_OK;
}

static bfly_status read_kaldi(cursor *at, bfly_table_file *file, bfly_error *error)
{
    cursor start = *at;
    char word[MAX_WORD];
    if (*take_word(at, word) == '<')
        return read_mvn(&start, file, error);
    if (strcmp(word, "[") == 0) /* Otherwise it is an archive's key, or nothing. */
        *at = start;
    skip_spaces(at);

    file->format = BFLY_FILE_KALDI;
    if (SKIP(at, "\0B"))
        BFLY_TRY(read_binary_matrix(at, file, error));
    else if (SKIP(at, "[") && !SKIP(at, "["))
        BFLY_TRY(read_text_matrix(at, file, error));
    else
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is not a .npy file, a Kaldi matrix or an am.mvn; " SAVE_STATISTICS);
    skip_spaces(at);
    if (left(at))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it goes on after its first matrix; if those are speakers' statistics, "
                         "add them up with Kaldi's matrix-sum");
    return BFLY_OK;
}

/* ---- WeNet's global_cmvn ---- */

static bfly_status take_sums(json_t *object, bfly_table_file *file, bfly_error *error)
{
    json_t *rows[2];
    double count = 0;
    if (json_unpack(object, "{so so sF}", "mean_stat", &rows[0], "var_stat", &rows[1], "frame_num",
                    &count) != 0)
        return BFLY_FAIL(
            error, BFLY_INVALID,
            "it is JSON without WeNet's mean_stat, var_stat and frame_num; " SAVE_STATISTICS);
    size_t columns = json_array_size(rows[0]);
    if (columns == 0 || json_array_size(rows[1]) != columns)
        return BFLY_FAIL(error, BFLY_INVALID, "it has %zu values in mean_stat, and %zu in var_stat",
                         columns, json_array_size(rows[1]));
    file->format = BFLY_FILE_KALDI;
    file->shape = (bfly_shape){2, {2, columns + 1}};
    BFLY_TRY(allocate(file, 2 * (columns + 1), error));
    file->values[columns] = count;
    for (size_t row = 0; row < 2; row++)
        for (size_t i = 0; i < columns; i++)
            if (json_unpack(json_array_get(rows[row], i), "F",
                            &file->values[row * (columns + 1) + i]) != 0)
                return BFLY_FAIL(error, BFLY_INVALID, "it has no number at index %zu of %s", i,
                                 row ? "var_stat" : "mean_stat");
    return BFLY_OK;
}

static bfly_status read_json(const cursor *at, bfly_table_file *file, bfly_error *error)
{
    json_error_t cause;
    json_t *object = json_loadb((const char *)at->next, left(at), JSON_DECODE_INT_AS_REAL, &cause);
    if (!object)
        return BFLY_FAIL(error, BFLY_INVALID, "its JSON is malformed on line %d: %s", cause.line,
                         cause.text);
    bfly_status status = take_sums(object, file, error);
    json_decref(object);
    return status;
}

bfly_status bfly_table_file_read(const bfly_table_source *source, bool any_format,
                                 bfly_table_file *file, bfly_error *error)
{
    if (source->size > BFLY_MAX_TABLE_FILE)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "it is over the limit of %d MiB",
                         (int)(BFLY_MAX_TABLE_FILE / BFLY_MIB));
    if (source->size == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "it is empty");
    if (source->rows)
        return read_floats(source, file, error);
    cursor at = {source->data, (const uint8_t *)source->data + source->size};
    cursor probe = at;
    if (SKIP(&probe, BFLY_NPY_MAGIC))
        return read_npy(&at, file, error);
    if (SKIP(&probe, "PK\3\4"))
        return BFLY_FAIL(error, BFLY_INVALID, "it is a zip archive, as .npz and .pt files are; %s",
                         any_format ? SAVE_STATISTICS : "save the one array with numpy.save()");
    if (SKIP(&probe, "version https://git-lfs"))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is a Git LFS pointer; fetch the file itself with git lfs pull");
    if (!any_format)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is not a .npy file; save the array with numpy.save()");
    if (SKIP(&probe, "\xff\xfe") || SKIP(&probe, "\xfe\xff"))
        return BFLY_FAIL(error, BFLY_INVALID, "it is text in UTF-16; save it as UTF-8");
    SKIP(&at, "\xef\xbb\xbf");
    skip_spaces(&at);
    return left(&at) && *at.next == '{' ? read_json(&at, file, error)
                                        : read_kaldi(&at, file, error);
}
