/* An open-loop load generator, on one thread. Message k is due at start + k x interval whatever
 * has become of those before it, and its latency counts from then, so a stall cannot hide. */
#ifndef BFLY_CLIENT_CLI_LOAD_GENERATOR_H
#define BFLY_CLIENT_CLI_LOAD_GENERATOR_H

#include "client/cli/load/histogram.h"
#include "core/base/status.h"

#include <bfly/bfly.h>

typedef struct load_plan {
    bfly_client **clients;
    size_t client_count;
    bfly_request request;
    size_t stream_count; /* 0 sends clips */
    size_t per_push;
    size_t sample_count; /* in a chunk or clip */
    double clips_per_second;
    size_t result_size; /* bytes that hold a clip's features */
    bool flat_out;
    bool shared;
    double seconds;
} load_plan;

/* Counts are of chunks or clips, and latencies are in nanoseconds. */
typedef struct load_outcome {
    double seconds; /* until the last reply */
    uint64_t sent;
    uint64_t unsent;     /* due, but the generator was still held up when time ran out */
    uint64_t unanswered; /* when it gave up waiting */
    uint64_t answered[BFLY_STATUS_COUNT];
    uint64_t turned_away; /* streams */
    uint64_t frames;
    bfly_error first_refusal;
    histogram latency;     /* of those answered with BFLY_OK */
    histogram early, late; /* of those answered in the first and the last quarter */
} load_outcome;

/* `outcome` starts zeroed. A refusal is counted. It follows an upgrade or an orderly restart, whose
 * pause shows as latency; any other lost connection is a failure. */
bfly_status load_generate(const load_plan *plan, load_outcome *outcome, bfly_error *error);

#endif
