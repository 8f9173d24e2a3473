#include "core/train/transform_errors.h"

#include <math.h>
#include <stdlib.h>

#include "core/fftw/accuracy.h"
#include "core/train/noise.h"
#include "core/train/run.h"

enum {
    ROUND_TRIP_SAMPLES = 32768 /* or one row, if that is more */
};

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
        bfly_model_transform(device, model, BFLY_FFT, signals, count, spectra, &finite, error);
    if (status == BFLY_OK)
        status = bfly_model_transform(device, model, BFLY_INVERSE_FFT, spectra, count, restored,
                                      &finite, error);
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
