/* What a sweep computes, and its answers in double precision, from code that shares nothing with
 * the daemon's: the network of docs/models.md, and Welch's formula around it. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "client/cli/sweep/sweep.h"

enum {
    NATIVE_FACTOR = 7 /* no kernel of ours takes a size with this factor */
};

static const double learned_radians = 0.01; /* the most by which a twiddle is turned */
static const double closed_share = 0.25;

typedef struct network {
    const bfly_checkpoint *model;
    size_t n_fft;
    double complex *roots; /* exp(-2 pi i k / n_fft) */
    double complex *values, *spectrum;
    double *frame;
} network;

size_t subject_n_fft(sweep_variant variant, size_t size)
{
    return variant == SWEEP_NATIVE ? size / 8 * NATIVE_FACTOR : size;
}

static size_t reverse_bits(size_t index, size_t size)
{
    size_t reversed = 0;
    for (size_t bit = 1; bit < size; bit *= 2)
        reversed = 2 * reversed + ((index & bit) != 0);
    return reversed;
}

static double complex exact_twiddle(const network *self, size_t half, size_t butterfly)
{
    return self->roots[butterfly % half * (self->n_fft / 2 / half)];
}

/* Transforms `size` samples, `stride` apart, into self->values. */
static void run_network(const network *self, const double *samples, size_t size, size_t stride)
{
    const float *twiddles = self->model->tensors[BFLY_TENSOR_TWIDDLES];
    const float *gates = self->model->tensors[BFLY_TENSOR_GATES];
    for (size_t i = 0; i < size; i++)
        self->values[reverse_bits(i, size)] = samples[i * stride];
    for (size_t half = 1, index = 0; half < size; half *= 2) {
        for (size_t butterfly = 0; butterfly < size / 2; butterfly++, index++) {
            if (gates && gates[index] == 0)
                continue;
            double complex *top = self->values + butterfly / half * 2 * half + butterfly % half;
            double complex turned =
                top[half] * (twiddles ? twiddles[2 * index] + I * (double)twiddles[2 * index + 1]
                                      : exact_twiddle(self, half, butterfly));
            top[half] = *top - turned;
            *top += turned;
        }
    }
}

/* From self->frame to self->spectrum. A size with an odd factor is that many interleaved networks.
 */
static void transform(const network *self)
{
    size_t size = self->n_fft;
    size_t parts = size % NATIVE_FACTOR == 0 ? NATIVE_FACTOR : 1;
    for (size_t bin = 0; bin < size; bin++)
        self->spectrum[bin] = 0;
    for (size_t part = 0; part < parts; part++) {
        run_network(self, self->frame + part, size / parts, parts);
        for (size_t bin = 0; bin < size; bin++)
            self->spectrum[bin] +=
                self->roots[part * bin % size] * self->values[bin % (size / parts)];
    }
}

static void expect_transform(const network *self, const float *row, double *bins)
{
    for (size_t i = 0; i < self->n_fft; i++)
        self->frame[i] = row[i];
    transform(self);
    for (size_t bin = 0; bin < self->n_fft; bin++) {
        bins[2 * bin] = creal(self->spectrum[bin]);
        bins[2 * bin + 1] = cimag(self->spectrum[bin]);
    }
}

/* The preset `scipy`. The squares of a periodic Hann window sum to 3/8 of its length. */
static void expect_welch(const network *self, const float *row, double *densities)
{
    size_t size = self->n_fft;
    double scale = 1 / (SWEEP_RATE * 0.375 * (double)size * SWEEP_WELCH_SEGMENTS);
    for (int segment = 0; segment < SWEEP_WELCH_SEGMENTS; segment++, row += size / 2) {
        double mean = 0;
        for (size_t i = 0; i < size; i++)
            mean += row[i] / (double)size;
        for (size_t i = 0; i < size; i++)
            self->frame[i] = (row[i] - mean) * (1 - creal(self->roots[i])) / 2;
        transform(self);
        for (size_t bin = 0; bin <= size / 2; bin++) {
            double sides = bin == 0 || bin == size / 2 ? 1 : 2;
            densities[bin] +=
                sides * scale * creal(self->spectrum[bin] * conj(self->spectrum[bin]));
        }
    }
}

/* Returns false if there is no memory. */
static bool make_model(sweep_subject *subject, const network *self, unsigned short seed[3])
{
    bool gated = subject->variant == SWEEP_GATED;
    bfly_tensor tensor = gated ? BFLY_TENSOR_GATES : BFLY_TENSOR_TWIDDLES;
    subject->model = (bfly_checkpoint){(int32_t)self->n_fft, .gate_threshold = 0.5};
    float *values = calloc(bfly_tensor_length(tensor, subject->model.n_fft), sizeof *values);
    subject->model.tensors[tensor] = values;
    for (size_t half = 1; values && half < self->n_fft; half *= 2) {
        for (size_t butterfly = 0; butterfly < self->n_fft / 2; butterfly++) {
            if (gated) {
                *values++ = erand48(seed) < closed_share ? 0 : 1;
                continue;
            }
            double angle = learned_radians * (2 * erand48(seed) - 1);
            double complex twiddle = exact_twiddle(self, half, butterfly) * cexp(I * angle);
            *values++ = (float)creal(twiddle);
            *values++ = (float)cimag(twiddle);
        }
    }
    return values != NULL;
}

static bfly_status fill(sweep_subject *subject, const network *self, bfly_error *error)
{
    if (!subject->rows || !subject->expected || !self->roots || !self->values || !self->spectrum ||
        !self->frame)
        return BFLY_FAIL_MEMORY(error);
    unsigned short seed[3] = {0};
    for (size_t i = 0; i < SWEEP_PATTERNS * subject->row_floats; i++)
        subject->rows[i] = (float)(2 * erand48(seed) - 1);
    for (size_t i = 0; i < self->n_fft; i++)
        self->roots[i] = cexp(-2 * M_PI * I * (double)i / (double)self->n_fft);
    bool has_model = subject->variant == SWEEP_LEARNED || subject->variant == SWEEP_GATED;
    if (has_model && !make_model(subject, self, seed))
        return BFLY_FAIL_MEMORY(error);

    for (size_t pattern = 0; pattern < SWEEP_PATTERNS; pattern++)
        (subject->variant == SWEEP_WELCH ? expect_welch : expect_transform)(
            self, subject->rows + pattern * subject->row_floats,
            subject->expected + pattern * subject->result_floats);
    return BFLY_OK;
}

bfly_status subject_make(sweep_subject *subject, sweep_variant variant, size_t size,
                         bfly_error *error)
{
    size_t n_fft = subject_n_fft(variant, size);
    bool is_welch = variant == SWEEP_WELCH;
    *subject = (sweep_subject){
        .variant = variant,
        .n_fft = n_fft,
        .row_floats = is_welch ? (SWEEP_WELCH_SEGMENTS + 1) * n_fft / 2 : n_fft,
        .result_floats = is_welch ? n_fft / 2 + 1 : 2 * n_fft,
    };
    subject->rows = calloc(SWEEP_PATTERNS * subject->row_floats, sizeof *subject->rows);
    subject->expected = calloc(SWEEP_PATTERNS * subject->result_floats, sizeof *subject->expected);
    network self = {
        .model = &subject->model,
        .n_fft = n_fft,
        .roots = calloc(n_fft, sizeof *self.roots),
        .values = calloc(n_fft, sizeof *self.values),
        .spectrum = calloc(n_fft, sizeof *self.spectrum),
        .frame = calloc(n_fft, sizeof *self.frame),
    };
    bfly_status status = fill(subject, &self, error);
    free(self.roots);
    free(self.values);
    free(self.spectrum);
    free(self.frame);
    return status;
}

void subject_clear(sweep_subject *subject)
{
    free(subject->rows);
    free(subject->expected);
    bfly_checkpoint_clear(&subject->model);
}

double subject_error(const sweep_subject *subject, const float *results, size_t batch)
{
    double distance = 0;
    double energy = 0;
    for (size_t row = 0; row < batch; row++, results += subject->result_floats) {
        const double *expected = subject->expected + row % SWEEP_PATTERNS * subject->result_floats;
        for (size_t i = 0; i < subject->result_floats; i++) {
            distance += (results[i] - expected[i]) * (results[i] - expected[i]);
            energy += expected[i] * expected[i];
        }
    }
    return sqrt(distance / energy);
}
