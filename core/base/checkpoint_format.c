#include "core/base/checkpoint_format.h"

#include <stdio.h>
#include <string.h>

#include "core/base/limits.h"

_Static_assert(1 << BFLY_MAX_STAGES == BFLY_MAX_N_FFT, "BFLY_MAX_STAGES follows BFLY_MAX_N_FFT");

static const struct tensor_format {
    const char *name;
    int parts; /* values for each butterfly; 0 for a tensor over the spectrum */
    /* What comes before the stage and before the butterfly in a scalar's name. */
    const char *stage_prefix;
    const char *butterfly_prefix;
} formats[BFLY_TENSOR_COUNT] = {
    [BFLY_TENSOR_TWIDDLES] = {"twiddle.packed", 2, "twiddle.s", ".b"},
    [BFLY_TENSOR_ENCODER_TWIDDLES] = {"encoder.twiddle.packed", 2, "encoder.twiddle.s", ".b"},
    [BFLY_TENSOR_DECODER_TWIDDLES] = {"decoder.twiddle.packed", 2, "decoder.twiddle.s", ".b"},
    [BFLY_TENSOR_GATES] = {"gates", 1, "gate.", "."},
    [BFLY_TENSOR_GATE_MODES] = {.name = "gate_modes", .parts = 1},
    [BFLY_TENSOR_FREQ_MASK] = {.name = "freq_mask"},
    [BFLY_TENSOR_DENOISE_SCALE] = {.name = "denoise.scale"},
    [BFLY_TENSOR_DENOISE_BIAS] = {.name = "denoise.bias"},
};

const char *bfly_tensor_name(bfly_tensor tensor)
{
    return formats[tensor].name;
}

bool bfly_tensor_is_staged(bfly_tensor tensor)
{
    return formats[tensor].parts > 0;
}

bool bfly_tensor_has_scalar_form(bfly_tensor tensor)
{
    return formats[tensor].stage_prefix != NULL;
}

bfly_shape bfly_tensor_shape(bfly_tensor tensor, int32_t n_fft)
{
    if (!bfly_tensor_is_staged(tensor))
        return (bfly_shape){1, {2 * (size_t)n_fft}};
    size_t stages = 0;
    while (n_fft >> stages > 1)
        stages++;
    if (formats[tensor].parts == 1)
        return (bfly_shape){2, {stages, n_fft / 2}};
    return (bfly_shape){3, {stages, n_fft / 2, 2}};
}

size_t bfly_tensor_length(bfly_tensor tensor, int32_t n_fft)
{
    bfly_shape shape = bfly_tensor_shape(tensor, n_fft);
    return bfly_shape_length(&shape);
}

size_t bfly_scalar_index(bfly_scalar scalar, int32_t n_fft)
{
    size_t butterfly = (size_t)scalar.stage * (n_fft / 2) + scalar.butterfly;
    return butterfly * formats[scalar.tensor].parts + scalar.part;
}

bfly_scalar bfly_scalar_at(bfly_tensor tensor, size_t index, int32_t n_fft)
{
    int parts = formats[tensor].parts;
    int32_t butterfly = (int32_t)(index / parts);
    return (bfly_scalar){tensor, butterfly / (n_fft / 2), butterfly % (n_fft / 2),
                         (int32_t)(index % parts)};
}

static const char *part_suffix(bfly_scalar scalar)
{
    if (formats[scalar.tensor].parts == 1)
        return "";
    return scalar.part ? ".im" : ".re";
}

const char *bfly_scalar_format(bfly_scalar scalar, char name[BFLY_SCALAR_NAME_SIZE])
{
    const struct tensor_format *format = &formats[scalar.tensor];
    snprintf(name, BFLY_SCALAR_NAME_SIZE, "%s%d%s%d%s", format->stage_prefix, scalar.stage,
             format->butterfly_prefix, scalar.butterfly, part_suffix(scalar));
    return name;
}

/* Steps over `prefix` and a number without leading zeros. */
static bool take_number(const char **text, const char *prefix, int32_t *number)
{
    if (strncmp(*text, prefix, strlen(prefix)) != 0)
        return false;
    const char *digits = *text + strlen(prefix);
    size_t count = strspn(digits, "0123456789");
    if (count == 0 || count > 9 || (count > 1 && digits[0] == '0'))
        return false;
    *number = 0;
    for (size_t i = 0; i < count; i++)
        *number = *number * 10 + (digits[i] - '0');
    *text = digits + count;
    return true;
}

bool bfly_scalar_parse(const char *name, bfly_scalar *scalar)
{
    for (scalar->tensor = 0; scalar->tensor < BFLY_TENSOR_COUNT; scalar->tensor++) {
        const struct tensor_format *format = &formats[scalar->tensor];
        const char *rest = name;
        if (!format->stage_prefix || !take_number(&rest, format->stage_prefix, &scalar->stage) ||
            !take_number(&rest, format->butterfly_prefix, &scalar->butterfly))
            continue;
        for (scalar->part = 0; scalar->part < format->parts; scalar->part++)
            if (strcmp(rest, part_suffix(*scalar)) == 0)
                return true;
    }
    return false;
}
