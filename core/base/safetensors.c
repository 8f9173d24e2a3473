/* Types, shapes and values of single tensors. */
#include "core/base/safetensors.h"

#include <stdio.h>
#include <string.h>

#include "core/base/half.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[BFLY_DTYPE_COUNT] = {
    [BFLY_DTYPE_F32] = {"F32", 4}, [BFLY_DTYPE_F16] = {"F16", 2}, [BFLY_DTYPE_I8] = {"I8", 1},
    [BFLY_DTYPE_I16] = {"I16", 2}, [BFLY_DTYPE_I32] = {"I32", 4}, [BFLY_DTYPE_I64] = {"I64", 8},
};

const char *bfly_dtype_name(bfly_dtype dtype)
{
    return dtypes[dtype].name;
}

size_t bfly_shape_length(const bfly_shape *shape)
{
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        length *= shape->sizes[axis];
    return length;
}

const char *bfly_shape_format(const bfly_shape *shape, char text[BFLY_SHAPE_TEXT_SIZE])
{
    int used = snprintf(text, BFLY_SHAPE_TEXT_SIZE, "[");
    for (int axis = 0; axis < shape->rank; axis++)
        used += snprintf(text + used, BFLY_SHAPE_TEXT_SIZE - used, axis ? ",%zu" : "%zu",
                         shape->sizes[axis]);
    snprintf(text + used, BFLY_SHAPE_TEXT_SIZE - used, "]");
    return text;
}

size_t bfly_safetensor_size(const bfly_safetensor *tensor)
{
    return bfly_shape_length(&tensor->shape) * dtypes[tensor->dtype].size;
}

static float integer_value(const unsigned char *bytes, size_t size)
{
    int64_t value = bytes[size - 1] & 0x80 ? -1 : 0; /* extends the sign */
    memcpy(&value, bytes, size);
    return (float)value;
}

void bfly_safetensor_to_floats(const bfly_safetensor *tensor, float *values)
{
    const unsigned char *bytes = tensor->data;
    size_t length = bfly_shape_length(&tensor->shape);
    size_t size = dtypes[tensor->dtype].size;
    if (tensor->dtype == BFLY_DTYPE_F32) {
        memcpy(values, bytes, length * size);
        return;
    }
    for (size_t i = 0; i < length; i++, bytes += size)
        values[i] = tensor->dtype == BFLY_DTYPE_F16 ? bfly_half_to_float(bytes[0] | bytes[1] << 8)
                                                    : integer_value(bytes, size);
}
