/* Clocks and medians, for every benchmark written in C. */
#ifndef BFLY_BENCH_TIMING_H
#define BFLY_BENCH_TIMING_H

#include <stdlib.h>
#include <time.h>

static inline double bench_nanoseconds(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static inline int bench_compare_times(const void *one, const void *other)
{
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

/* Sorts `times`. */
static inline double bench_median(double *times, size_t count)
{
    qsort(times, count, sizeof *times, bench_compare_times);
    return times[count / 2];
}

#endif
