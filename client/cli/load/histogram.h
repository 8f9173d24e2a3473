/* Latencies in constant memory, each kept to within 1%. Zero one to begin. */
#ifndef BFLY_CLIENT_CLI_LOAD_HISTOGRAM_H
#define BFLY_CLIENT_CLI_LOAD_HISTOGRAM_H

#include <stdint.h>

enum {
    HISTOGRAM_STEP_BITS = 7, /* each power of two has this many bits of buckets */
    HISTOGRAM_BUCKETS = (64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS,
};

typedef struct histogram {
    uint64_t total;
    uint64_t largest;
    uint64_t counts[HISTOGRAM_BUCKETS];
} histogram;

void histogram_add(histogram *values, uint64_t value, uint64_t times);

/* A value that at least `fraction` of them do not pass; 0 if there are none. */
uint64_t histogram_quantile(const histogram *values, double fraction);

#endif
