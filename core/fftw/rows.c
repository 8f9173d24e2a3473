#include "core/fftw/rows.h"

#include <fftw3.h>

/* One frame at a time and no measuring, because FFTW's bits depend on the batch and the plan. */
static void *create(int32_t size, size_t *memory)
{
    float *frame = fftwf_alloc_real((size_t)size);
    fftwf_complex *spectrum = fftwf_alloc_complex((size_t)size / 2 + 1);
    fftwf_make_planner_thread_safe(); /* puts planning and destroying under FFTW's own lock */
    fftwf_plan plan =
        frame && spectrum ? fftwf_plan_dft_r2c_1d(size, frame, spectrum, FFTW_ESTIMATE) : NULL;
    fftwf_free(frame);
    fftwf_free(spectrum);
    /* FFTW does not tell what it holds. This is about right for its costliest sizes, the primes. */
    *memory += 4 * (size_t)size * sizeof(fftwf_complex);
    return plan;
}

static void destroy(void *transform)
{
    fftwf_destroy_plan(transform);
}

static void run(void *transform, float *frame, bfly_complex *spectrum)
{
    fftwf_execute_dft_r2c(transform, frame, (fftwf_complex *)spectrum);
}

const bfly_row_transforms bfly_fftw_rows = {create, destroy, run};
