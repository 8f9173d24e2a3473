#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "bench/kernel/peer.h"

enum {
    PLANNING_SECONDS = 10 /* for each plan; the largest sizes could take many minutes */
};

static peer_loop *loop_for(const char *instruction_set)
{
#ifdef __x86_64__
    if (strcmp(instruction_set, "avx2") == 0)
        return peer_loop_avx2;
    if (strcmp(instruction_set, "avx512") == 0)
        return peer_loop_avx512;
#endif
    (void)instruction_set;
    return peer_loop_baseline;
}

void peer_open(peer *self, const bfly_plan *plan, const char *instruction_set)
{
    int size = plan->settings.n_fft;
    *self = (peer){.plan = plan, .batch = PEER_MAX_BATCH, .loop = loop_for(instruction_set)};
    while (self->batch > 1 && self->batch * size > PEER_BATCH_SAMPLES)
        self->batch /= 2;
    size_t batch = (size_t)self->batch;
    size_t bins = bfly_round_up((size_t)size / 2 + 1, BFLY_CACHE_LINE / sizeof(fftwf_complex));
    self->bin_stride = (int)bins;
    self->frames = bfly_arena_array(&self->memory, batch * (size_t)size, sizeof *self->frames);
    self->spectra = bfly_arena_array(&self->memory, batch * bins, sizeof *self->spectra);
    self->powers = bfly_arena_array(&self->memory, bins, sizeof *self->powers);
    if (!self->frames || !self->spectra || !self->powers)
        errx(EXIT_FAILURE, "out of memory");

    fftwf_set_timelimit(PLANNING_SECONDS);
    self->transform = fftwf_plan_many_dft_r2c(1, &size, self->batch, self->frames, NULL, 1, size,
                                              self->spectra, NULL, 1, (int)bins, FFTW_PATIENT);
    if (!self->transform)
        errx(EXIT_FAILURE, "FFTW has no plan for size %d", size);
    memset(self->frames, 0, batch * (size_t)size * sizeof *self->frames); /* past a short window */
}

void peer_close(peer *self)
{
    fftwf_destroy_plan(self->transform);
    bfly_arena_clear(&self->memory);
}
