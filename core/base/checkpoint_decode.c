/* A file does not state its size. Packed tensors imply it by their shapes; without any, it is the
 * smallest that has room for every scalar. So the names are surveyed before any value is read. */
#include "core/base/checkpoint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"

typedef struct survey {
    const bfly_safetensor *packed[BFLY_TENSOR_COUNT];
    const char *scalar_example[BFLY_TENSOR_COUNT]; /* a name, where a tensor comes as scalars */
    int32_t packed_size, scalar_size;              /* n_fft as each kind implies it, or 0 */
    const char *packed_witness, *scalar_witness;   /* the tensors that imply those */
    const bfly_safetensor *tables[BFLY_TABLE_COUNT];
} survey;

static bfly_tensor find_packed(const char *name)
{
    bfly_tensor tensor = 0;
    while (tensor < BFLY_TENSOR_COUNT && strcmp(name, bfly_tensor_name(tensor)) != 0)
        tensor++;
    return tensor;
}

static bfly_table find_table(const char *name)
{
    bfly_table table = 0;
    while (table < BFLY_TABLE_COUNT && strcmp(name, bfly_table_name(table)) != 0)
        table++;
    return table;
}

/* The n_fft at which `tensor` has this shape, or 0 if there is none. */
static int32_t size_of_shape(bfly_tensor tensor, const bfly_shape *shape)
{
    bool staged = bfly_tensor_is_staged(tensor);
    size_t size = staged ? 2 * shape->sizes[1] : shape->sizes[0] / 2;
    if (size < BFLY_MIN_N_FFT || size > BFLY_MAX_N_FFT || (staged && (size & (size - 1))))
        return 0;
    bfly_shape expected = bfly_tensor_shape(tensor, (int32_t)size);
    bool equal = shape->rank == expected.rank &&
                 memcmp(shape->sizes, expected.sizes, expected.rank * sizeof *shape->sizes) == 0;
    return equal ? (int32_t)size : 0;
}

static bfly_status survey_packed(survey *found, bfly_tensor tensor, const bfly_safetensor *entry,
                                 bfly_error *error)
{
    static const char *const shapes[] = {
        [1] = "[2n], with n",
        [2] = "[log2 n, n/2], with n a power of two",
        [3] = "[log2 n, n/2, 2], with n a power of two",
    };
    char shape[BFLY_SHAPE_TEXT_SIZE];
    int32_t size = size_of_shape(tensor, &entry->shape);
    if (!size)
        return BFLY_FAIL(
            error, BFLY_INVALID, "tensor \"%s\" has shape %s; it must be %s from %d to %d",
            entry->name, bfly_shape_format(&entry->shape, shape),
            shapes[bfly_tensor_shape(tensor, BFLY_MIN_N_FFT).rank], BFLY_MIN_N_FFT, BFLY_MAX_N_FFT);
    if (found->packed_size && size != found->packed_size)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "tensor \"%s\" is for size %d, but \"%s\" is for size %d", entry->name,
                         size, found->packed_witness, found->packed_size);
    found->packed[tensor] = entry;
    found->packed_size = size;
    found->packed_witness = entry->name;
    return BFLY_OK;
}

static bfly_status survey_scalar(survey *found, bfly_scalar scalar, const bfly_safetensor *entry,
                                 bfly_error *error)
{
    char shape[BFLY_SHAPE_TEXT_SIZE];
    if (entry->shape.rank > 1 || bfly_shape_length(&entry->shape) != 1)
        return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" has shape %s; it must be [1]",
                         entry->name, bfly_shape_format(&entry->shape, shape));
    if (scalar.stage >= BFLY_MAX_STAGES || scalar.butterfly >= BFLY_MAX_N_FFT / 2)
        return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" lies outside the largest size, %d",
                         entry->name, BFLY_MAX_N_FFT);
    int32_t size = BFLY_MAX(BFLY_MIN_N_FFT, 2 << scalar.stage);
    while (scalar.butterfly >= size / 2)
        size *= 2;
    if (size > found->scalar_size) {
        found->scalar_size = size;
        found->scalar_witness = entry->name;
    }
    found->scalar_example[scalar.tensor] = entry->name;
    return BFLY_OK;
}

static bfly_status survey_table(survey *found, bfly_table table, const bfly_safetensor *entry,
                                bfly_error *error)
{
    bfly_error cause;
    if (bfly_table_check_shape(table, &entry->shape, &cause) != BFLY_OK)
        return BFLY_FAIL(error, cause.status, "tensor \"%s\" %s", entry->name, cause.message);
    found->tables[table] = entry;
    const bfly_safetensor *shifts = found->tables[BFLY_TABLE_SHIFTS];
    const bfly_safetensor *scales = found->tables[BFLY_TABLE_SCALES];
    if (shifts && scales && shifts->shape.sizes[0] != scales->shape.sizes[0])
        return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" has %zu values, but \"%s\" has %zu",
                         shifts->name, shifts->shape.sizes[0], scales->name,
                         scales->shape.sizes[0]);
    return BFLY_OK;
}

static bfly_status survey_tensor(survey *found, const bfly_safetensor *entry, bfly_error *error)
{
    bfly_tensor tensor = find_packed(entry->name);
    bfly_table table = find_table(entry->name);
    bool is_float = entry->dtype == BFLY_DTYPE_F32 || entry->dtype == BFLY_DTYPE_F16;
    bfly_scalar scalar;
    if (tensor == BFLY_TENSOR_COUNT && table == BFLY_TABLE_COUNT &&
        !bfly_scalar_parse(entry->name, &scalar))
        return BFLY_FAIL(error, BFLY_INVALID, "unknown tensor \"%.100s\"", entry->name);
    if (!is_float && tensor != BFLY_TENSOR_GATE_MODES)
        return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" has dtype %s; it must be F32 or F16",
                         entry->name, bfly_dtype_name(entry->dtype));
    if (table != BFLY_TABLE_COUNT)
        return survey_table(found, table, entry, error);
    if (tensor == BFLY_TENSOR_COUNT)
        return survey_scalar(found, scalar, entry, error);
    return survey_packed(found, tensor, entry, error);
}

static bfly_status survey_file(const bfly_safetensors *file, survey *found, bfly_error *error)
{
    for (size_t i = 0; i < file->count; i++)
        BFLY_TRY(survey_tensor(found, &file->tensors[i], error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (found->packed[tensor] && found->scalar_example[tensor])
            return BFLY_FAIL(error, BFLY_INVALID,
                             "tensor \"%s\" repeats a value of \"%s\"; keep one layout",
                             found->scalar_example[tensor], bfly_tensor_name(tensor));
    int32_t size = found->packed_size;
    if (size && found->scalar_size && (found->scalar_size > size || (size & (size - 1))))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "tensor \"%s\" needs a power of two from %d up, but \"%s\" is for size %d",
                         found->scalar_witness, found->scalar_size, found->packed_witness, size);
    return BFLY_OK;
}

/* Tensors that come as scalars start as NaN, which marks each value that has not been read. */
static bfly_status allocate_and_read_packed(const survey *found, bfly_checkpoint *checkpoint,
                                            bfly_error *error)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!found->packed[tensor] && !found->scalar_example[tensor])
            continue;
        size_t length = bfly_tensor_length(tensor, checkpoint->n_fft);
        float *values = checkpoint->tensors[tensor] = malloc(length * sizeof *values);
        if (!values)
            return BFLY_FAIL_MEMORY(error);
        if (found->packed[tensor])
            bfly_safetensor_to_floats(found->packed[tensor], values);
        else
            for (size_t i = 0; i < length; i++)
                values[i] = NAN;
    }
    return BFLY_OK;
}

static bfly_status read_tables(const survey *found, bfly_tables *tables, bfly_error *error)
{
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++) {
        const bfly_safetensor *entry = found->tables[table];
        if (!entry)
            continue;
        BFLY_TRY(bfly_tables_allocate(tables, table, &entry->shape, error));
        bfly_safetensor_to_floats(entry, tables->values[table]);
    }
    return BFLY_OK;
}

static bfly_status read_scalars(const bfly_safetensors *file, bfly_checkpoint *checkpoint,
                                bfly_error *error)
{
    for (size_t i = 0; i < file->count; i++) {
        const bfly_safetensor *entry = &file->tensors[i];
        bfly_scalar scalar;
        if (!bfly_scalar_parse(entry->name, &scalar))
            continue;
        float value;
        bfly_safetensor_to_floats(entry, &value);
        if (!isfinite(value))
            return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" is %g; it must be finite",
                             entry->name, value);
        checkpoint->tensors[scalar.tensor][bfly_scalar_index(scalar, checkpoint->n_fft)] = value;
    }
    return BFLY_OK;
}

/* Gives each skipped butterfly whose twiddle was left out the exact one. */
static void fill_skipped(const bfly_checkpoint *checkpoint, bfly_tensor tensor)
{
    const float *gates = checkpoint->tensors[BFLY_TENSOR_GATES];
    const float *modes = checkpoint->tensors[BFLY_TENSOR_GATE_MODES];
    size_t count = bfly_tensor_length(BFLY_TENSOR_GATES, checkpoint->n_fft);
    for (size_t i = 0; i < count; i++) {
        float *twiddle = checkpoint->tensors[tensor] + 2 * i;
        bool skipped = (modes && modes[i] == 0) || (gates && gates[i] < checkpoint->gate_threshold);
        if (!skipped || !isnan(twiddle[0]) || !isnan(twiddle[1]))
            continue;
        bfly_scalar place = bfly_scalar_at(tensor, 2 * i, checkpoint->n_fft);
        int32_t half = 1 << place.stage;
        double angle = -M_PI * (place.butterfly % half) / half;
        twiddle[0] = (float)cos(angle);
        twiddle[1] = (float)sin(angle);
    }
}

static bfly_status complete_scalars(const survey *found, bfly_tensor tensor,
                                    const bfly_checkpoint *checkpoint, bfly_error *error)
{
    /* Gates belong to the forward direction, so the decoder skips nothing. */
    if (tensor == BFLY_TENSOR_TWIDDLES || tensor == BFLY_TENSOR_ENCODER_TWIDDLES)
        fill_skipped(checkpoint, tensor);
    int32_t n_fft = checkpoint->n_fft;
    size_t length = bfly_tensor_length(tensor, n_fft);
    for (size_t i = 0; i < length; i++) {
        char name[BFLY_SCALAR_NAME_SIZE];
        if (isnan(checkpoint->tensors[tensor][i]))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "tensor \"%s\" is missing from a set of size %d, which \"%s\" implies",
                             bfly_scalar_format(bfly_scalar_at(tensor, i, n_fft), name), n_fft,
                             found->packed_size ? found->packed_witness : found->scalar_witness);
    }
    return BFLY_OK;
}

static bfly_status decode_file(const bfly_safetensors *file, bfly_checkpoint *checkpoint,
                               bfly_error *error)
{
    /* First, so that a newer format is reported as that, and not by its unknown tensors. */
    BFLY_TRY(bfly_checkpoint_read_metadata(file, checkpoint, error));
    survey found = {0};
    BFLY_TRY(survey_file(file, &found, error));
    checkpoint->n_fft = found.packed_size ? found.packed_size : found.scalar_size;
    BFLY_TRY(allocate_and_read_packed(&found, checkpoint, error));
    BFLY_TRY(read_tables(&found, &checkpoint->tables, error));
    BFLY_TRY(read_scalars(file, checkpoint, error));
    /* Backwards, so that a missing gate is reported before the twiddle that it would excuse. */
    for (int tensor = BFLY_TENSOR_COUNT - 1; tensor >= 0; tensor--)
        if (found.scalar_example[tensor])
            BFLY_TRY(complete_scalars(&found, tensor, checkpoint, error));
    return bfly_checkpoint_check(checkpoint, error);
}

bfly_status bfly_checkpoint_decode(const void *bytes, size_t size, size_t header_limit,
                                   bfly_checkpoint *checkpoint, bfly_error *error)
{
    *checkpoint = (bfly_checkpoint){0};
    if (size > BFLY_MAX_CHECKPOINT)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "the checkpoint has %zu bytes, over the limit of %d MiB", size,
                         (int)(BFLY_MAX_CHECKPOINT / BFLY_MIB));
    bfly_safetensors file;
    BFLY_TRY(bfly_safetensors_read(bytes, size, header_limit, &file, error));
    bfly_status status = decode_file(&file, checkpoint, error);
    bfly_safetensors_clear(&file);
    if (status != BFLY_OK)
        bfly_checkpoint_clear(checkpoint);
    return status;
}
