#include "core/plan/accuracy.h"

#include <fftw3.h>
#include <math.h>
#include <stdlib.h>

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

static bfly_status run_model(bfly_device *device, const bfly_checkpoint *checkpoint,
                             bfly_output direction, bfly_task *task, bfly_error *error)
{
    const bfly_backend *backend = device->backend;
    bfly_settings_request request = {
        .outputs = (int32_t)direction,
        .model_n_fft = checkpoint->n_fft,
        .row_length = checkpoint->n_fft,
    };
    bfly_settings settings;
    bfly_plan *plan = NULL;
    bfly_program *program = NULL;
    bfly_executor *executor = NULL;

    bfly_status status = bfly_settings_resolve(&request, &settings, error);
    if (status == BFLY_OK)
        status = bfly_plan_compile(&settings, checkpoint, &plan, error);
    if (status == BFLY_OK)
        status = backend->compile(device, plan, &program, error);
    if (status == BFLY_OK)
        status = backend->create_executor(device, &executor, error);
    if (status == BFLY_OK)
        status = backend->run(executor, program, task, 1, error);

    backend->destroy_executor(executor);
    backend->destroy_program(program);
    bfly_plan_destroy(plan);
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

    bfly_task task = {
        .signal = {rows, BFLY_C64, .count = (int64_t)count, .length = (int64_t)count},
        .frame_count = row_count,
        .whole = true,
        .frames = (float *)outputs,
    };
    bfly_status status = run_model(device, checkpoint, direction, &task, error);
    if (status == BFLY_OK)
        status = run_fftw_in_place(rows, checkpoint->n_fft, row_count, direction, error);
    if (status == BFLY_OK)
        *relative_error = task.not_finite ? INFINITY : relative_distance(outputs, rows, count);
    free(rows);
    return status;
}
