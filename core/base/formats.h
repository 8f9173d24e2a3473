/* The sizes of samples and of results' values. Pure: any thread may call it. */
#ifndef BFLY_CORE_BASE_FORMATS_H
#define BFLY_CORE_BASE_FORMATS_H

#include <stdbool.h>
#include <stddef.h>

#include <bfly/types.h>

/* Bytes of one value; 0 for a format that is not known. */
size_t bfly_format_size(bfly_format format);

static inline bool bfly_format_is_complex(bfly_format format)
{
    return format == BFLY_C64 || format == BFLY_C32;
}

static inline bool bfly_format_is_half(bfly_format format)
{
    return format == BFLY_F16 || format == BFLY_C32;
}

/* What a result's format becomes in float16. */
static inline bfly_format bfly_format_halved(bfly_format format)
{
    return bfly_format_is_complex(format) ? BFLY_C32 : BFLY_F16;
}

/* In a reply, values are followed by zeros up to this size, so that the next ones are aligned. */
static inline size_t bfly_padded_size(size_t size)
{
    return (size + sizeof(float) - 1) / sizeof(float) * sizeof(float);
}

#endif
