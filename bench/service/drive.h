/* A fixed amount of work, either through a daemon or straight through the kernel. A failure, a
 * refusal or a wrong bit ends the program with a message. */
#ifndef BFLY_BENCH_SERVICE_DRIVE_H
#define BFLY_BENCH_SERVICE_DRIVE_H

#include <err.h>
#include <stdlib.h>

#include "bench/service/program.h"
#include "core/backend.h"

#include <bfly/bfly.h>

/* Filled once, and then read by every thread. */
typedef struct workload {
    const char *address; /* NULL times the kernel */
    bfly_request request;
    bool shared;
    size_t thread_count, connection_count;
    size_t in_flight;    /* clips on each connection */
    size_t stream_count; /* 0 sends clips */
    size_t per_push;
    size_t chunk_samples; /* a whole number of hops */
    size_t turns;         /* messages from each sender */

    const uint8_t *samples;
    size_t sample_count, sample_size;

    /* What the kernel gives for the clip; for streams, without the step over the whole clip. */
    bfly_settings settings;
    float *expected;
    size_t expected_size; /* bytes */
    size_t frame_count;
} workload;

typedef struct timings {
    double setup_ns;  /* to connect, and open the streams */
    double total_ns;  /* from then until the last reply */
    double median_ns; /* of one message, there and back */
    size_t frames;
    size_t checked; /* replies, or chunks of them, that were compared with the kernel's output */
} timings;

/* Fills the last part of `work`, and returns the times of `turns` more runs of the kernel. */
timings drive_kernel(workload *work, size_t turns);

timings drive_daemon(const workload *work);

static inline void require(bfly_status status, const bfly_error *error)
{
    if (status != BFLY_OK)
        errx(EXIT_FAILURE, "%s", error->message);
}

#endif
