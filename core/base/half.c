#include "core/base/half.h"

enum {
    BLOCK = 1024,            /* values that are rounded at a time */
    EXACT_IN_FLOAT16 = 2048, /* whole numbers up to this */
};

bfly_status bfly_half_round(const float *values, size_t count, void *halves, bfly_error *error)
{
    int overflows = 0;
    for (size_t done = 0; done < count; done += BLOCK) {
        /* By way of a block, the loop vectorises even when the two arrays are one. */
        uint16_t block[BLOCK];
        size_t length = BFLY_MIN(count - done, BLOCK);
        for (size_t i = 0; i < length; i++) {
            block[i] = bfly_half_from_float(values[done + i]);
            overflows |= fabsf(values[done + i]) >= BFLY_HALF_OVERFLOW;
        }
        memcpy((char *)halves + done * sizeof *block, block, length * sizeof *block);
    }
    if (overflows)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the result overflows float16, which ends at 65504; use float32");
    return BFLY_OK;
}

bfly_status bfly_half_check(const bfly_settings *settings, bfly_error *error)
{
    if (settings->interpolate)
        return BFLY_FAIL(
            error, BFLY_INVALID,
            "float16 is too coarse for the place of an interpolated peak; use float32");
    if (settings->peak_count && settings->n_fft / 2 > EXACT_IN_FLOAT16)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "float16 cannot tell the bins of peaks apart past %d; use float32",
                         EXACT_IN_FLOAT16);
    return BFLY_OK;
}
