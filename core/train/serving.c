#include "core/train/serving.h"

#include <math.h>
#include <stdlib.h>

#include "core/plan/accuracy.h"
#include "core/train/noise.h"
#include "core/train/run.h"

enum {
    ROUND_TRIP_SAMPLES = 32768 /* or one row, if that is more */
};

bfly_status bfly_serving_open(bfly_serving *serving, bfly_device *device,
                              const bfly_settings *settings, const bfly_checkpoint *model,
                              bfly_error *error)
{
    *serving = (bfly_serving){.device = device};
    BFLY_TRY(bfly_plan_compile(settings, model, &serving->plan, error));
    BFLY_TRY(device->backend->compile(device, serving->plan, &serving->program, error));
    return device->backend->create_executor(device, &serving->executor, error);
}

void bfly_serving_close(bfly_serving *serving)
{
    if (serving->device) {
        serving->device->backend->destroy_executor(serving->executor);
        serving->device->backend->destroy_program(serving->program);
    }
    bfly_plan_destroy(serving->plan);
    *serving = (bfly_serving){0};
}

bfly_status bfly_serving_run(bfly_serving *serving, const void *samples, int64_t length,
                             void *frames, bool *finite, bfly_error *error)
{
    const bfly_settings *settings = &serving->plan->settings;
    bfly_format format = settings->outputs & BFLY_FFT_OUTPUTS ? BFLY_C64 : BFLY_F32;
    bfly_task task = {
        .signal = {samples, format, .count = length, .length = length},
        .frame_count = bfly_frame_count(settings, length),
        .whole = true,
        .frames = frames,
    };
    BFLY_TRY(serving->device->backend->run(serving->executor, serving->program, &task, 1, error));
    *finite &= !task.not_finite;
    return BFLY_OK;
}

static bfly_status transform(bfly_device *device, const bfly_checkpoint *model,
                             bfly_output direction, const bfly_complex *in, size_t count,
                             bfly_complex *out, bool *finite, bfly_error *error)
{
    bfly_settings_request request = {.outputs = (int32_t)direction, .row_length = model->n_fft};
    bfly_settings settings;
    BFLY_TRY(bfly_settings_resolve(&request, &settings, error));
    bfly_serving serving;
    bfly_status status = bfly_serving_open(&serving, device, &settings, model, error);
    if (status == BFLY_OK)
        status = bfly_serving_run(&serving, in, (int64_t)count, out, finite, error);
    bfly_serving_close(&serving);
    return status;
}

static bfly_status measure_round_trip(bfly_device *device, const bfly_checkpoint *model,
                                      double *result, bfly_error *error)
{
    int32_t n = model->n_fft;
    size_t count = (size_t)n * (size_t)BFLY_MAX(ROUND_TRIP_SAMPLES / n, 1);
    bfly_complex *signals = calloc(3 * count, sizeof *signals);
    if (!signals)
        return BFLY_FAIL_MEMORY(error);
    bfly_complex *spectra = signals + count;
    bfly_complex *restored = spectra + count;
    uint64_t key = bfly_noise_key(0, BFLY_DRAW_HELD_OUT, -1);
    for (uint32_t i = 0; i < count; i++)
        signals[i].re = bfly_noise(key, i);

    bool finite = true;
    bfly_status status =
        transform(device, model, BFLY_FFT, signals, count, spectra, &finite, error);
    if (status == BFLY_OK)
        status =
            transform(device, model, BFLY_INVERSE_FFT, spectra, count, restored, &finite, error);
    double miss = 0;
    double energy = 0;
    for (size_t i = 0; i < count; i++) {
        double wanted = (double)n * signals[i].re;
        miss += pow(restored[i].re - wanted, 2) + pow(restored[i].im, 2);
        energy += wanted * wanted;
    }
    *result = finite ? sqrt(miss / energy) : INFINITY;
    free(signals);
    return status;
}

bfly_status bfly_transform_measure(bfly_device *device, int32_t n_fft, const bfly_checkpoint *model,
                                   bfly_transform_errors *errors, bfly_error *error)
{
    const bfly_checkpoint exact = {.n_fft = n_fft};
    model = model ? model : &exact;
    BFLY_TRY(bfly_model_error(device, model, BFLY_FFT, &errors->forward, error));
    BFLY_TRY(bfly_model_error(device, model, BFLY_INVERSE_FFT, &errors->inverse, error));
    return measure_round_trip(device, model, &errors->round_trip, error);
}

json_t *bfly_transform_errors_to_json(const bfly_transform_errors *errors)
{
    return json_pack("{so so so}", "forward_error", bfly_json_number(errors->forward),
                     "inverse_error", bfly_json_number(errors->inverse), "round_trip_error",
                     bfly_json_number(errors->round_trip));
}
