/* IEEE 754 binary16: a sign, 5 bits of exponent biased by 15, and 10 bits of fraction. */
#ifndef BFLY_CORE_BASE_HALF_H
#define BFLY_CORE_BASE_HALF_H

#include <math.h>
#include <stdint.h>

static inline float bfly_half_to_float(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1f;
    int fraction = bits & 0x3ff;
    float magnitude = (float)fraction * 0x1p-24F;
    if (exponent == 0x1f)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent)
        magnitude = (float)(0x400 | fraction) * (float)(1 << exponent) * 0x1p-25F;
    return bits & 0x8000 ? -magnitude : magnitude;
}

#endif
