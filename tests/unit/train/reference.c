#include "tests/unit/train/reference.h"

#include <math.h>
#include <stdlib.h>

#include "core/train/noise.h"
#include "tests/unit/runner.h"

reference_model reference_model_of(const bfly_checkpoint *checkpoint, int32_t batch)
{
    reference_model model = {.shape = {checkpoint->n_fft, batch, 0}};
    for (bfly_tensor tensor = BFLY_TENSOR_ENCODER_TWIDDLES; tensor <= BFLY_TENSOR_DECODER_TWIDDLES;
         tensor++) {
        const float *values = checkpoint->tensors[tensor];
        values = values ? values : checkpoint->tensors[BFLY_TENSOR_TWIDDLES];
        size_t length = bfly_tensor_length(tensor, checkpoint->n_fft);
        model.tensors[tensor] = calloc(length, sizeof(double));
        for (size_t i = 0; i < length; i++)
            model.tensors[tensor][i] = values[i];
    }
    return model;
}

void reference_model_clear(reference_model *model)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        free(model->tensors[tensor]);
}

static void network(int n, const double *twiddles, const double *gates, const double complex *in,
                    double complex *out)
{
    for (int i = 0; i < n; i++) {
        int reversed = 0;
        for (int bit = 1; bit < n; bit *= 2)
            reversed = 2 * reversed + (i / bit) % 2;
        out[reversed] = in[i];
    }
    size_t index = 0;
    for (int h = 1; h < n; h *= 2) {
        for (int b = 0; b < n / 2; b++, index++) {
            int i = b / h * 2 * h + b % h;
            double complex p = out[i];
            double complex q = out[i + h];
            double complex w = twiddles[2 * index] + I * twiddles[2 * index + 1];
            double gate = gates ? gates[index] : 1;
            out[i] = gate * (p + w * q) + (1 - gate) * p;
            out[i + h] = gate * (p - w * q) + (1 - gate) * q;
        }
    }
}

static void conjugate(int n, double complex *values)
{
    for (int i = 0; i < n; i++)
        values[i] = conj(values[i]);
}

/* `in` is lost. */
static void decode(const reference_model *model, double complex *in, double complex *out)
{
    conjugate(model->shape.n_fft, in);
    network(model->shape.n_fft, model->tensors[BFLY_TENSOR_DECODER_TWIDDLES], NULL, in, out);
    conjugate(model->shape.n_fft, out);
}

/* The DFT as a plain sum. */
static void dft(int n, int sign, const double complex *in, double complex *out)
{
    double complex roots[REFERENCE_MAX_N];
    for (int i = 0; i < n; i++)
        roots[i] = cexp(sign * 2 * M_PI * I * i / n);
    for (int k = 0; k < n; k++) {
        out[k] = 0;
        for (int i = 0; i < n; i++)
            out[k] += in[i] * roots[i * k & (n - 1)];
    }
}

static double squared_distance(int n, const double complex *a, const double complex *b, double gain)
{
    double sum = 0;
    for (int i = 0; i < n; i++) {
        double complex miss = a[i] - gain * b[i];
        sum += creal(miss * conj(miss));
    }
    return sum;
}

static double signal_loss(const reference_model *model, const bfly_step *step, int signal)
{
    int n = model->shape.n_fft;
    bool inverse = step->objective == BFLY_OBJECTIVE_INVERSE;
    double complex x[REFERENCE_MAX_N];
    x[0] = 0; /* for compilers that cannot see that n > 0 */
    double complex target[REFERENCE_MAX_N];
    double complex out[REFERENCE_MAX_N];
    for (int i = 0; i < n; i++) {
        uint32_t index = 2 * (uint32_t)(signal * n + i);
        x[i] = bfly_noise(step->key, index) + I * (inverse ? bfly_noise(step->key, index + 1) : 0);
        x[i] *= i < n >> step->first_stage;
    }
    dft(n, inverse ? 1 : -1, x, target);
    if (inverse)
        decode(model, x, out);
    else
        network(n, model->tensors[BFLY_TENSOR_ENCODER_TWIDDLES], NULL, x, out);
    double loss = squared_distance(n, out, target, 1);
    if (step->objective != BFLY_OBJECTIVE_ROUND_TRIP)
        return loss;
    decode(model, out, target);
    return squared_distance(n, target, x, n) + step->spectrum_weight * loss;
}

double reference_loss(const reference_model *model, const bfly_step *step)
{
    double sum = 0;
    for (int signal = 0; signal < model->shape.batch; signal++)
        sum += signal_loss(model, step, signal);
    return sum / model->shape.batch / model->shape.n_fft;
}

void reference_spectrum(const reference_model *model, const float *row, double complex *bins)
{
    int n = model->shape.n_fft;
    double *const *tensors = model->tensors;
    double complex in[REFERENCE_MAX_N];
    double complex out[REFERENCE_MAX_N] = {0};
    if (tensors[BFLY_TENSOR_ENCODER_TWIDDLES]) {
        for (int i = 0; i < n; i++)
            in[i] = row[i];
        network(n, tensors[BFLY_TENSOR_ENCODER_TWIDDLES], tensors[BFLY_TENSOR_GATES], in, out);
    } else {
        for (size_t bin = 0; bin <= (size_t)n / 2; bin++)
            out[bin] = row[2 * bin] + I * row[2 * bin + 1];
    }
    for (int i = 0; i < 2 * (n / 2 + 1); i++)
        ((double *)bins)[i] = ((double *)out)[i] * tensors[BFLY_TENSOR_FREQ_MASK][i] *
                                  tensors[BFLY_TENSOR_DENOISE_SCALE][i] +
                              tensors[BFLY_TENSOR_DENOISE_BIAS][i];
}
