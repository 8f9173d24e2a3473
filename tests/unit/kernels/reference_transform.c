#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "tests/unit/kernels/reference.h"
#include "tests/unit/runner.h"

typedef struct circle {
    size_t size;
    double complex *roots;
} circle;

/* Splits off the smallest factor, which for a prime size is the defining sum. */
static void dft(const circle *unit, size_t size, const double complex *in, double complex *out,
                double complex *spare)
{
    if (size <= 1) {
        *out = *in;
        return;
    }
    size_t stride = unit->size / size;
    size_t factor = 2;
    while (size % factor != 0)
        factor++;
    size_t rest = size / factor;
    for (size_t part = 0; part < factor; part++)
        dft(unit, rest, in + part * stride, spare + part * rest, out);
    for (size_t bin = 0; bin < size; bin++) {
        out[bin] = 0;
        for (size_t part = 0; part < factor; part++)
            out[bin] += spare[part * rest + bin % rest] * unit->roots[part * bin % size * stride];
    }
}

static void exact_transform(size_t size, double complex *values)
{
    double complex *memory = calloc(3 * size, sizeof *memory);
    ck_assert_ptr_nonnull(memory);
    circle unit = {size, memory};
    for (size_t i = 0; i < size; i++)
        unit.roots[i] = cexp(-2 * M_PI * I * (double)i / (double)size);
    memcpy(memory + size, values, size * sizeof *values);
    dft(&unit, size, memory + size, values, memory + 2 * size);
    free(memory);
}

static void reverse_bits(size_t size, double complex *values)
{
    for (size_t i = 0; i < size; i++) {
        size_t reversed = 0;
        for (size_t bit = 1; bit < size; bit *= 2)
            reversed = 2 * reversed + ((i & bit) != 0);
        if (i < reversed) {
            double complex kept = values[i];
            values[i] = values[reversed];
            values[reversed] = kept;
        }
    }
}

static void network(const float *twiddles, const float *gates, const float *modes, double threshold,
                    size_t size, double complex *values)
{
    reverse_bits(size, values);
    size_t index = 0;
    for (size_t h = 1; h < size; h *= 2) {
        for (size_t b = 0; b < size / 2; b++, index++) {
            float mode = modes ? modes[index] : 1;
            if (mode == 0 || (gates && gates[index] < threshold))
                continue;
            double complex w = twiddles ? twiddles[2 * index] + I * twiddles[2 * index + 1]
                                        : cexp(-I * M_PI * (double)(b % h) / (double)h);
            size_t i = b / h * 2 * h + b % h;
            double complex p = values[i];
            double complex q = values[i + h];
            values[mode > 0 ? i : i + h] = p + w * q;
            values[mode > 0 ? i + h : i] = p - w * q;
        }
    }
}

static void conjugate(size_t size, double *values)
{
    for (size_t i = 0; i < size; i++)
        values[2 * i + 1] *= -1;
}

void reference_transform(const bfly_checkpoint *model, double gate_threshold, bool inverse,
                         int size, double *values)
{
    static const bfly_checkpoint none;
    model = model ? model : &none;
    float *const *tensors = model->tensors;
    const float *twiddles =
        tensors[inverse ? BFLY_TENSOR_DECODER_TWIDDLES : BFLY_TENSOR_ENCODER_TWIDDLES];
    twiddles = twiddles ? twiddles : tensors[BFLY_TENSOR_TWIDDLES];
    const float *gates = inverse ? NULL : tensors[BFLY_TENSOR_GATES];
    const float *modes = inverse ? NULL : tensors[BFLY_TENSOR_GATE_MODES];

    if (inverse)
        conjugate((size_t)size, values);
    if (twiddles || gates || modes)
        network(twiddles, gates, modes, gate_threshold < 0 ? model->gate_threshold : gate_threshold,
                (size_t)size, (double complex *)values);
    else
        exact_transform((size_t)size, (double complex *)values);
    if (inverse)
        conjugate((size_t)size, values);

    for (int i = 0; !inverse && i < 2 * size; i++) {
        if (tensors[BFLY_TENSOR_FREQ_MASK])
            values[i] *= tensors[BFLY_TENSOR_FREQ_MASK][i];
        if (tensors[BFLY_TENSOR_DENOISE_SCALE])
            values[i] *= tensors[BFLY_TENSOR_DENOISE_SCALE][i];
        if (tensors[BFLY_TENSOR_DENOISE_BIAS])
            values[i] += tensors[BFLY_TENSOR_DENOISE_BIAS][i];
    }
}
