/* The `live` resampler: a Kaiser-windowed sinc, short enough for calls.
 *
 * Output j lies at input position j x from / to, and is a dot product of the inputs around it with
 * one of the filter's phases. It depends on nothing else, so chunking cannot change it, and a
 * stream can be taken up anywhere. */
#ifndef BFLY_CORE_FRONTEND_POLYPHASE_H
#define BFLY_CORE_FRONTEND_POLYPHASE_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/status.h"

/* The taps for one pair of rates. Immutable and reference-counted: any thread may use it. */
typedef struct bfly_phase_filter bfly_phase_filter;

/* One stream's position and recent inputs. It belongs to one thread at a time. */
typedef struct bfly_polyphase bfly_polyphase;

/* The greatest. Of two rates, it is how often a second their samples coincide. */
static inline int32_t bfly_common_divisor(int32_t a, int32_t b)
{
    while (b) {
        int32_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

bfly_status bfly_phase_filter_create(int32_t from_rate, int32_t to_rate, bfly_phase_filter **filter,
                                     bfly_error *error);
void bfly_phase_filter_release(bfly_phase_filter *filter);
size_t bfly_phase_filter_size(const bfly_phase_filter *filter);

/* Starts at input `first_input`, with the first output that needs nothing earlier. It keeps a
 * reference to `filter`. NULL if there is no memory. */
bfly_polyphase *bfly_polyphase_create(bfly_phase_filter *filter, int64_t first_input);
void bfly_polyphase_destroy(bfly_polyphase *resampler);
size_t bfly_polyphase_size(const bfly_phase_filter *filter);

int64_t bfly_polyphase_next_output(const bfly_polyphase *resampler);

/* The first input that `output` depends on. */
int64_t bfly_polyphase_first_input(const bfly_polyphase *resampler, int64_t output);

/* Takes `count` inputs, writes the outputs that they complete, and returns how many. */
int64_t bfly_polyphase_add(bfly_polyphase *resampler, const float *in, int64_t count, float *out);

/* Writes the outputs that lie before the end of the input, as if silence followed. */
int64_t bfly_polyphase_flush(bfly_polyphase *resampler, float *out);

#endif
