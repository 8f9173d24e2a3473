#include "client/cli/load/histogram.h"

#include "core/base/status.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS
};

void histogram_add(histogram *values, uint64_t value, uint64_t times)
{
    int shift = 63 - __builtin_clzll(value | STEPS) - HISTOGRAM_STEP_BITS;
    values->counts[(uint64_t)shift * STEPS + (value >> shift)] += times;
    values->total += times;
    values->largest = BFLY_MAX(values->largest, value);
}

uint64_t histogram_quantile(const histogram *values, double fraction)
{
    uint64_t seen = 0;
    for (uint64_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        seen += values->counts[bucket];
        if (seen == 0 || (double)seen < fraction * (double)values->total)
            continue;
        uint64_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
        uint64_t top = ((bucket - shift * STEPS + 1) << shift) - 1;
        return BFLY_MIN(top, values->largest);
    }
    return 0;
}
