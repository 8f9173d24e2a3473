#include "core/fftw/accuracy.h"

#include <fftw3.h>
#include <math.h>
#include <stdlib.h>

#include "core/engine/runner.h"

enum {
    NOISE_SAMPLES = 32768 /* in as many rows as that makes, and at least one */
};

static void fill_with_noise(bfly_complex *values, size_t count, bool complex_noise)
{
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < count; i++) {
        values[i].re = (float)(2 * erand48(seed) - 1);
        values[i].im = complex_noise ? (float)(2 * erand48(seed) - 1) : 0;
    }
}

bfly_status bfly_model_transform(bfly_device *device, const bfly_checkpoint *checkpoint,
                                 bfly_output direction, const bfly_complex *in, size_t count,
                                 bfly_complex *out, bool *finite, bfly_error *error)
{
    bfly_settings_request request = {.outputs = (int32_t)direction,
                                     .row_length = checkpoint->n_fft};
    bfly_settings settings;
    BFLY_TRY(bfly_settings_resolve(&request, &settings, error));
    bfly_runner runner;
    bfly_status status = bfly_runner_open(&runner, device, &settings, checkpoint, error);
    if (status == BFLY_OK)
        status = bfly_runner_compute(&runner, BFLY_C64, in, (int64_t)count, out, finite, error);
    bfly_runner_close(&runner);
    return status;
}

static bfly_status run_fftw_in_place(bfly_complex *rows, int size, int row_count,
                                     bfly_output direction, bfly_error *error)
{
    fftwf_complex *data = (fftwf_complex *)rows;
    int sign = direction == BFLY_FFT ? FFTW_FORWARD : FFTW_BACKWARD;
    fftwf_make_planner_thread_safe();
    fftwf_plan plan = fftwf_plan_many_dft(1, &size, row_count, data, NULL, 1, size, data, NULL, 1,
                                          size, sign, FFTW_ESTIMATE);
    if (!plan)
        return BFLY_FAIL(error, BFLY_SYSTEM, "FFTW has no plan for size %d", size);
    fftwf_execute(plan);
    fftwf_destroy_plan(plan);
    return BFLY_OK;
}

static double relative_distance(const bfly_complex *values, const bfly_complex *reference,
                                size_t count)
{
    double difference = 0;
    double energy = 0;
    for (size_t i = 0; i < count; i++) {
        double re = reference[i].re;
        double im = reference[i].im;
        difference += pow(values[i].re - re, 2) + pow(values[i].im - im, 2);
        energy += re * re + im * im;
    }
    return sqrt(difference / energy);
}

bfly_status bfly_model_error(bfly_device *device, const bfly_checkpoint *checkpoint,
                             bfly_output direction, double *relative_error, bfly_error *error)
{
    int row_count = BFLY_MAX(NOISE_SAMPLES / checkpoint->n_fft, 1);
    size_t count = (size_t)row_count * (size_t)checkpoint->n_fft;
    bfly_complex *rows = calloc(2 * count, sizeof *rows);
    if (!rows)
        return BFLY_FAIL_MEMORY(error);
    bfly_complex *outputs = rows + count;
    fill_with_noise(rows, count, direction == BFLY_INVERSE_FFT);

    bool finite = true;
    bfly_status status =
        bfly_model_transform(device, checkpoint, direction, rows, count, outputs, &finite, error);
    if (status == BFLY_OK)
        status = run_fftw_in_place(rows, checkpoint->n_fft, row_count, direction, error);
    if (status == BFLY_OK)
        *relative_error = finite ? relative_distance(outputs, rows, count) : INFINITY;
    free(rows);
    return status;
}
