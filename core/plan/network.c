#include "core/plan/network.h"

#include <math.h>

bfly_complex bfly_unit_root(int64_t step, int64_t period)
{
    static const bfly_complex quarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
    step %= period;
    if (4 * step % period == 0)
        return quarters[4 * step / period];
    double angle = -2 * M_PI * (double)step / (double)period;
    return (bfly_complex){(float)cos(angle), (float)sin(angle)};
}

bool bfly_has_small_factors(int32_t size)
{
    for (int32_t factor = 2; factor <= 5; factor++)
        while (size % factor == 0)
            size /= factor;
    return size == 1;
}

uint32_t bfly_bit_reverse(uint32_t index, int32_t stage_count)
{
    uint32_t reversed = 0;
    for (int32_t bit = 0; bit < stage_count; bit++)
        reversed = reversed << 1 | (index >> bit & 1);
    return reversed;
}
