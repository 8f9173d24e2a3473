#include "core/fftw/rows.h"

#include <fftw3.h>
#include <math.h>

#include "core/cpu/fft_tables.h"

enum {
    LARGEST_CODELET = 13,  /* FFTW has unrolled code for the primes up to this, */
    FIRST_CONVOLVED = 173, /* plain sums below this, and Rader's or Bluestein's algorithm from it */
    FRAME_COST = 1500,     /* of taking frames one at a time, in the units of factor_cost() */
};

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

bool bfly_fftw_takes(int32_t size)
{
    return (size & (size - 1)) != 0 && !bfly_fft_supports(size);
}

/* What one factor adds to each sample, where a factor of 2 adds 1 in our kernels at their slowest.
 * The constants are fitted to measurements. */
static double factor_cost(int32_t prime)
{
    if (prime <= LARGEST_CODELET)
        return 4 * log2(prime);
    return prime < FIRST_CONVOLVED ? 2.0 * prime : 32 * log2(prime);
}

double bfly_fftw_slowdown(int32_t size)
{
    if (!bfly_fftw_takes(size))
        return 1;
    double cost = 0;
    int32_t rest = size;
    for (int32_t factor = 2; factor * factor <= rest; factor++)
        for (; rest % factor == 0; rest /= factor)
            cost += factor_cost(factor);
    if (rest > 1)
        cost += factor_cost(rest);
    /* An even number of real samples is transformed as half as many complex ones. */
    return (cost / (size % 2 ? 1 : 2) + (double)FRAME_COST / size) / log2(size);
}
