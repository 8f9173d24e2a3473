/* Types, shapes and values of single tensors. */
#include "core/base/safetensors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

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

/* IEEE 754 binary16: a sign, 5 bits of exponent biased by 15, and 10 bits of fraction. */
static float half_value(const unsigned char *bytes)
{
    int bits = bytes[0] | bytes[1] << 8;
    int exponent = bits >> 10 & 0x1f;
    int fraction = bits & 0x3ff;
    float magnitude = (float)fraction * 0x1p-24F;
    if (exponent == 0x1f)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent)
        magnitude = (float)(0x400 | fraction) * (float)(1 << exponent) * 0x1p-25F;
    return bits & 0x8000 ? -magnitude : magnitude;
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
        values[i] =
            tensor->dtype == BFLY_DTYPE_F16 ? half_value(bytes) : integer_value(bytes, size);
}
