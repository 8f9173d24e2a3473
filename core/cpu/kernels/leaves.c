/* The leaves of the real-input FFT of exact.c, which read the samples. */
#include "core/cpu/kernels/real_dft.h"
#include "core/cpu/kernels/tile.h"

INLINE void run_leaves_of_size(int size, const bfly_fft_tables *fft, points x, complex_vector *work)
{
    const uint32_t *end = fft->leaf_places + fft->leaf_count;
    for (const uint32_t *place = fft->leaf_places; place < end; place++) {
        real_dft(size, x, (complex_vector *)vector_at(work, *place));
        size_t width = x.kind == STRIP_POINTS ? QUAD : LANES;
        x.offset += width * sizeof(float);
        if (x.kind != PLAIN_POINTS)
            x.window += (size_t)size * width;
    }
}

INLINE void run_leaves(const bfly_fft_tables *fft, points x, complex_vector *work)
{
    if (fft->leaf_size == 20)
        run_leaves_of_size(20, fft, x, work);
    else if (fft->leaf_size == 16)
        run_leaves_of_size(16, fft, x, work);
    else if (fft->leaf_size == 8)
        run_leaves_of_size(8, fft, x, work);
    else if (fft->leaf_size == 4)
        run_leaves_of_size(4, fft, x, work);
    else
        run_leaves_of_size(2, fft, x, work);
}

void bfly_leaves_of_vectors(const bfly_fft_tables *fft, const vector *samples, complex_vector *work)
{
    const char *row = (const char *)samples;
    run_leaves(fft, (points){PLAIN_POINTS, &row, .stride = fft->leaf_count * sizeof(vector)}, work);
}

void bfly_leaves_of_frame(const bfly_fft_tables *fft, const float *window, const float *frame,
                          complex_vector *work)
{
    const char *row = (const char *)frame;
    run_leaves(fft, (points){FRAME_POINTS, &row, 0, fft->leaf_count * sizeof(vector), window},
               work);
}

INLINE bool run_if_shaped(int size, size_t count, const bfly_fft_tables *fft, points x,
                          complex_vector *work)
{
    if (fft->leaf_size != size || fft->leaf_count != count)
        return false;
    x.stride = count * QUAD * sizeof(float);
    run_leaves_of_size(size, fft, x, work);
    return true;
}

void bfly_leaves_of_strip(const bfly_fft_tables *fft, const float *window,
                          const char *const frames[LANES], complex_vector *work)
{
    const char *rows[LANES]; /* a copy that the stores cannot alias stays in registers */
    UNROLL
    for (int i = 0; i < LANES; i += QUAD)
        rows[i] = frames[i];
    points x = {STRIP_POINTS, rows, 0, fft->leaf_count * QUAD * sizeof(float), window};

    /* The usual sizes get a constant stride, which saves a register for each point. */
    if (!run_if_shaped(16, 4, fft, x, work) && !run_if_shaped(20, 5, fft, x, work) &&
        !run_if_shaped(16, 8, fft, x, work) && !run_if_shaped(16, 16, fft, x, work) &&
        !run_if_shaped(16, 32, fft, x, work))
        run_leaves(fft, x, work);
}
