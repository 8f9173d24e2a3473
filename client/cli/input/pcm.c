#include "client/cli/input/pcm.h"

#include <assert.h>
#include <stdint.h>

#include "core/base/half.h"

const pcm_encoding pcm_raw_encodings[] = {
    {.kind = PCM_SIGNED, .size = 2}, {.kind = PCM_SIGNED, .size = 3},
    {.kind = PCM_SIGNED, .size = 4}, {.kind = PCM_FLOAT, .size = 4},
    {.kind = PCM_FLOAT, .size = 8},  {.kind = PCM_UNSIGNED, .size = 1},
    {.kind = PCM_MULAW, .size = 1},  {.kind = PCM_ALAW, .size = 1},
};

static bool is_integer(const pcm_encoding *encoding)
{
    return encoding->kind == PCM_SIGNED || encoding->kind == PCM_UNSIGNED;
}

bfly_format pcm_wire_format(const pcm_encoding *encoding)
{
    static const bfly_format formats[] = {
        [PCM_SIGNED] = BFLY_F32,  [PCM_UNSIGNED] = BFLY_F32, [PCM_FLOAT] = BFLY_F32,
        [PCM_COMPLEX] = BFLY_C64, [PCM_MULAW] = BFLY_MULAW,  [PCM_ALAW] = BFLY_ALAW,
    };
    /* Floats hold 24 bits exactly. As s32, quiet ones would pass for values in the low bytes. */
    if (is_integer(encoding) && !encoding->as_numbers)
        return encoding->size <= 2                        ? BFLY_S16
               : encoding->size == 3 || encoding->padding ? BFLY_F32
                                                          : BFLY_S32;
    return formats[encoding->kind];
}

bool pcm_is_wire_format(const pcm_encoding *encoding)
{
    return encoding->size == bfly_format_size(pcm_wire_format(encoding)) && !encoding->big_endian &&
           !encoding->padding && encoding->kind != PCM_UNSIGNED &&
           !(is_integer(encoding) && encoding->as_numbers);
}

/* The value's bits, at the top of the word. */
static inline uint64_t load(const uint8_t *bytes, size_t size, bool big_endian)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits = bits >> 8 | (uint64_t)bytes[big_endian ? size - 1 - i : i] << 56;
    return bits;
}

static inline float to_float(pcm_kind kind, uint64_t bits, size_t size)
{
    union {
        uint64_t bits;
        double wide;
        float narrow[2];
    } value = {bits};
    if (kind == PCM_SIGNED)
        return (float)((int64_t)bits >> (64 - 8 * size));
    if (kind == PCM_UNSIGNED)
        return (float)(bits >> (64 - 8 * size));
    return size == 8   ? (float)value.wide
           : size == 4 ? value.narrow[1]
                       : bfly_half_to_float(bits >> 48);
}

static inline void convert(pcm_encoding encoding, size_t size, const uint8_t *from, size_t count,
                           void *to)
{
    assert(size >= 1 && size <= 8);
    bool fractions = is_integer(&encoding) && !encoding.as_numbers;
    int shift = encoding.padding == PCM_PADDED_ABOVE ? 8 : 0;
    uint64_t midpoint = encoding.kind == PCM_UNSIGNED ? UINT64_C(1) << 63 : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = load(from + i * size, size, encoding.big_endian) << shift;
        if (!fractions)
            ((float *)to)[i] = to_float(encoding.kind, bits, size);
        else if (size <= 2)
            ((uint16_t *)to)[i] = (uint16_t)((bits ^ midpoint) >> 48);
        else if (size == 3 || encoding.padding)
            ((float *)to)[i] = (float)(int32_t)((bits ^ midpoint) >> 32) * 0x1p-31F;
        else
            ((uint32_t *)to)[i] = (uint32_t)((bits ^ midpoint) >> 32);
    }
}

void pcm_convert(const pcm_encoding *encoding, const void *from, size_t count, void *to)
{
    size_t parts = encoding->kind == PCM_COMPLEX ? 2 : 1;
    /* 24-bit audio is common enough to have loops compiled for it. */
    if (encoding->size == 3 && !encoding->big_endian && !encoding->as_numbers)
        convert((pcm_encoding){.kind = PCM_SIGNED}, 3, from, count, to);
    else if (encoding->padding == PCM_PADDED_BELOW)
        convert((pcm_encoding){.kind = PCM_SIGNED, .padding = PCM_PADDED_BELOW}, 4, from, count,
                to);
    else
        convert(*encoding, encoding->size / parts, from, count * parts, to);
}
