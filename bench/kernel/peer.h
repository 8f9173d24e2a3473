/* What bfly is measured against: the same features from a plain C loop around FFTW, as a careful
 * programmer would write it. A peer belongs to one thread. */
#ifndef BFLY_BENCH_KERNEL_PEER_H
#define BFLY_BENCH_KERNEL_PEER_H

#include <fftw3.h>

#include "core/plan/plan.h"

enum {
    PEER_MAX_BATCH = 8,
    PEER_BATCH_SAMPLES = 2048 /* so that a batch and its spectra stay in the L1 cache */
};

typedef struct peer peer;

/* Frames of natural logarithms, or complex spectra if the plan has no mel bank. Frame t starts at
 * sample t x hop, and `frame_count` is a multiple of the batch. There is one of these for each
 * instruction set. */
typedef void peer_loop(const peer *self, const void *samples, bfly_format format,
                       int64_t frame_count, float *output);
peer_loop peer_loop_baseline, peer_loop_avx2, peer_loop_avx512;

struct peer {
    const bfly_plan *plan; /* for its settings, window and mel bank only */
    peer_loop *loop;
    int batch;      /* frames in one call of FFTW */
    int bin_stride; /* keeps every spectrum aligned */
    fftwf_plan transform;
    float *frames;
    fftwf_complex *spectra;
    float *powers;
    bfly_arena memory;
};

/* Plans patiently, unless FFTW has the wisdom. A failure ends the program with a message. */
void peer_open(peer *self, const bfly_plan *plan, const char *instruction_set);
void peer_close(peer *self);

#endif
