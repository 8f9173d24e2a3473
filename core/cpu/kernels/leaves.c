/* The leaves of the real-input FFT of exact.c, which read the samples. */
#include "core/cpu/kernels/real_dft.h"
#include "core/cpu/kernels/tile.h"

/* Only strips use `ahead`. */
INLINE void run_leaves_of(int size, const bfly_fft_tables *fft, points x, complex_vector *work,
                          bfly_lookahead *ahead)
{
    size_t width = x.kind == STRIP_POINTS ? QUAD : LANES; /* of a point, in floats */
    const uint32_t *end = fft->leaf_places + fft->leaf_count;
#pragma GCC unroll 1
    for (const uint32_t *place = fft->leaf_places; place < end; place++) {
        if (x.kind == STRIP_POINTS)
            prefetch_steps(ahead, steps_per_leaf(size));
        real_dft(size, x, (complex_vector *)vector_at(work, *place));
        x.offset += width * sizeof(float);
        if (x.kind != PLAIN_POINTS)
            x.window += (size_t)size * width;
    }
}

INLINE void run_leaves(const bfly_fft_tables *fft, points x, complex_vector *work,
                       bfly_lookahead *ahead)
{
    if (fft->leaf_size == 20)
        run_leaves_of(20, fft, x, work, ahead);
    else if (fft->leaf_size == 16)
        run_leaves_of(16, fft, x, work, ahead);
    else if (fft->leaf_size == 8)
        run_leaves_of(8, fft, x, work, ahead);
    else if (fft->leaf_size == 4)
        run_leaves_of(4, fft, x, work, ahead);
    else
        run_leaves_of(2, fft, x, work, ahead);
}

void bfly_leaves_of_vectors(const bfly_fft_tables *fft, const vector *samples, complex_vector *work)
{
    const char *row = (const char *)samples;
    run_leaves(fft, (points){PLAIN_POINTS, &row, .stride = fft->leaf_count * sizeof(vector)}, work,
               NULL);
}

void bfly_leaves_of_frame(const bfly_fft_tables *fft, const float *window, const float *frame,
                          complex_vector *work)
{
    const char *row = (const char *)frame;
    run_leaves(
        fft,
        (points){WIDE_POINTS, &row, .stride = fft->leaf_count * sizeof(vector), .window = window},
        work, NULL);
}

void bfly_leaves_of_strip(const bfly_cpu_program *program, const char *const frames[LANES],
                          complex_vector *work, bfly_lookahead *ahead)
{
    const bfly_fft_tables *fft = &program->fft;
    bfly_lookahead lookahead = *ahead;
    const char *rows[LANES]; /* a copy that the stores cannot alias stays in registers */
    UNROLL
    for (int i = 0; i < LANES; i += QUAD)
        rows[i] = frames[i];
    points x = {STRIP_POINTS, rows, .stride = fft->leaf_count * QUAD * sizeof(float),
                .window = program->window};

    /* 400 points get a constant stride, which saves a register for each point. */
    if (fft->size == 400) {
        x.stride = 400 / 20 * sizeof(float);
        run_leaves_of(20, fft, x, work, &lookahead);
    } else {
        run_leaves(fft, x, work, &lookahead);
    }
    *ahead = lookahead;
}
