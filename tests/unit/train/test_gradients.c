/* Every device's losses and gradients against finite differences of the reference. Parameters are
 * random, since at the exact twiddles every gradient is zero. */
#include <math.h>
#include <stdlib.h>

#include "core/train/noise.h"
#include "tests/unit/train/devices.h"
#include "tests/unit/train/reference.h"

enum {
    BOTH = BFLY_STEP_ENCODER | BFLY_STEP_DECODER,
    PROBES = 48, /* of each tensor; all of a smaller one */
};

static const double tolerance = 2e-5;

/* A stepper and the reference, with the same parameters, and the loss to differentiate: that of
 * `step`, or else the dot product of the spectra of `rows` with `weights`. */
typedef struct bench {
    bfly_stepper *stepper;
    const bfly_step_backend *backend;
    reference_model model;
    const bfly_step *step;
    float *rows, *weights;
} bench;

static float *random_floats(size_t count, uint64_t seed)
{
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = test_noise(&seed);
    return values;
}

static bench bench_open(int device_index, bfly_step_shape shape)
{
    bfly_step_device *device = step_device_open(device_index);
    bench b = {.backend = device->backend, .model.shape = shape};
    ASSERT_OK(b.backend->create(device, &shape, &b.stepper, &test_error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!(shape.parameters >> tensor & 1))
            continue;
        size_t length = bfly_tensor_length(tensor, shape.n_fft);
        float *values = random_floats(length, tensor);
        b.model.tensors[tensor] = calloc(length, sizeof(double));
        for (size_t i = 0; i < length; i++) {
            if (tensor == BFLY_TENSOR_GATES) /* a quarter closed, and a quarter open */
                values[i] = fminf(fmaxf(values[i] + 0.5F, 0), 1);
            b.model.tensors[tensor][i] = values[i];
        }
        size_t cut = length / 3;
        ASSERT_OK(
            b.backend->write(b.stepper, tensor, cut, length - cut, values + cut, &test_error));
        ASSERT_OK(b.backend->write(b.stepper, tensor, 0, cut, values, &test_error));
        free(values);
    }
    return b;
}

static void bench_close(bench *b)
{
    bfly_step_device *device = b->stepper->device;
    b->backend->destroy(b->stepper);
    b->backend->close(device);
    reference_model_clear(&b->model);
    free(b->rows);
    free(b->weights);
}

static size_t bin_floats(const bfly_step_shape *shape)
{
    return 2 * ((size_t)shape->n_fft / 2 + 1);
}

static size_t row_floats(const bfly_step_shape *shape)
{
    return shape->parameters & BFLY_STEP_ENCODER ? (size_t)shape->n_fft : bin_floats(shape);
}

static double dot(const double *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double loss_of(const bench *b)
{
    if (b->step)
        return reference_loss(&b->model, b->step);
    const bfly_step_shape *shape = &b->model.shape;
    double complex bins[REFERENCE_MAX_N];
    double loss = 0;
    for (size_t row = 0; row < (size_t)shape->batch; row++) {
        reference_spectrum(&b->model, b->rows + row * row_floats(shape), bins);
        loss += dot((double *)bins, b->weights + row * bin_floats(shape), bin_floats(shape));
    }
    return loss;
}

static void check_gradient(bench *b, bfly_tensor tensor, size_t first, size_t count)
{
    float *gradient = calloc(count, sizeof *gradient);
    ASSERT_OK(b->backend->read_gradient(b->stepper, tensor, first, count, gradient, &test_error));
    double largest = 0;
    double worst = 0;
    for (size_t i = 0; i < count; i += count / PROBES | 1) {
        const double nudge = 1e-4;
        double *value = &b->model.tensors[tensor][first + i];
        double original = *value;
        *value = original + nudge;
        double above = loss_of(b);
        *value = original - nudge;
        double expected = (above - loss_of(b)) / (2 * nudge);
        *value = original;
        ck_assert(isfinite(gradient[i]));
        largest = fmax(largest, fabs(expected));
        worst = fmax(worst, fabs(gradient[i] - expected));
    }
    ck_assert_msg(worst < tolerance * largest, "%s at n = %d is off by %g of %g",
                  bfly_tensor_name(tensor), b->model.shape.n_fft, worst, largest);
    free(gradient);
}

static void check_step(int device, bfly_step_shape shape, bfly_step step)
{
    bench b = bench_open(device, shape);
    b.step = &step;
    if (!step.end_stage)
        step.end_stage = bfly_stage_count(shape.n_fft);
    double loss = 0;
    for (int repeat = 0; repeat < 2; repeat++) { /* nothing may be left over from the first */
        step.key = bfly_noise_key(1, BFLY_DRAW_BATCH, repeat);
        ASSERT_OK(b.backend->step(b.stepper, &step, &loss, &test_error));
    }
    ck_assert_double_eq_tol(loss / loss_of(&b), 1, tolerance);
    size_t n = (size_t)shape.n_fft;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (step.wanted >> tensor & 1)
            check_gradient(&b, tensor, n * (size_t)step.first_stage,
                           n * (size_t)(step.end_stage - step.first_stage));
    bench_close(&b);
}

/* Odd and even numbers of stages, and batches that leave lanes spare. */
static const bfly_step_shape shapes[] = {{4, 1, 0}, {8, 37, 0}, {32, 16, 0}, {64, 5, 0}};

static void check_step_at_all_shapes(int device, uint32_t parameters, bfly_step step)
{
    for (size_t i = 0; i < BFLY_COUNT(shapes); i++)
        check_step(device, (bfly_step_shape){shapes[i].n_fft, shapes[i].batch, parameters}, step);
}

START_TEST(forward_objective)
{
    bfly_step step = {BFLY_OBJECTIVE_FORWARD, .wanted = BFLY_STEP_ENCODER};
    check_step_at_all_shapes(_i, BFLY_STEP_ENCODER, step);
    check_step(_i, (bfly_step_shape){512, 1, BOTH}, step);
}
END_TEST

START_TEST(inverse_objective)
{
    bfly_step step = {BFLY_OBJECTIVE_INVERSE, .wanted = BFLY_STEP_DECODER};
    check_step_at_all_shapes(_i, BFLY_STEP_DECODER, step);
    check_step(_i, (bfly_step_shape){16, 3, BOTH}, step);
}
END_TEST

START_TEST(round_trip_fused_and_apart)
{
    bfly_step step = {BFLY_OBJECTIVE_ROUND_TRIP, .wanted = BOTH, .fused = true};
    check_step_at_all_shapes(_i, BOTH, step);
    step.spectrum_weight = 7;
    check_step_at_all_shapes(_i, BOTH, step);
    step.fused = false;
    check_step_at_all_shapes(_i, BOTH, step);
}
END_TEST

START_TEST(round_trip_with_a_part_frozen)
{
    const uint32_t parts[] = {BFLY_STEP_ENCODER, BFLY_STEP_DECODER, 0};
    for (size_t i = 0; i < 2 * BFLY_COUNT(parts); i++)
        check_step(_i, (bfly_step_shape){32, 3, BOTH},
                   (bfly_step){BFLY_OBJECTIVE_ROUND_TRIP, .wanted = parts[i / 2],
                               .spectrum_weight = 3, .fused = i % 2});
}
END_TEST

START_TEST(one_stage_on_short_signals)
{
    for (int32_t stage = 0; stage < 5; stage++) {
        bfly_step step = {BFLY_OBJECTIVE_FORWARD, 0, stage, BFLY_STEP_ENCODER, stage + 1, 0, true};
        check_step(_i, (bfly_step_shape){32, 3, BOTH}, step);
        step.objective = BFLY_OBJECTIVE_INVERSE;
        step.wanted = BFLY_STEP_DECODER;
        check_step(_i, (bfly_step_shape){32, 3, BOTH}, step);
    }
}
END_TEST

static void check_frames(int device, bfly_step_shape shape)
{
    bench b = bench_open(device, shape);
    size_t count = (size_t)shape.batch * bin_floats(&shape);
    b.rows = random_floats((size_t)shape.batch * row_floats(&shape), 100);
    b.weights = random_floats(count, 101);
    float *spectra = calloc(count, sizeof *spectra);
    for (int repeat = 0; repeat < 2; repeat++) {
        ASSERT_OK(b.backend->forward(b.stepper, b.rows, (bfly_complex *)spectra, &test_error));
        ASSERT_OK(b.backend->backward(b.stepper, b.rows, (bfly_complex *)b.weights, &test_error));
    }
    double complex bins[REFERENCE_MAX_N];
    for (size_t i = 0; i < count; i++) {
        size_t at = i % bin_floats(&shape);
        if (at == 0)
            reference_spectrum(&b.model, b.rows + i / bin_floats(&shape) * row_floats(&shape),
                               bins);
        ck_assert_double_eq_tol(spectra[i], ((double *)bins)[at], tolerance);
    }
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (shape.parameters >> tensor & 1)
            check_gradient(&b, tensor, 0, bfly_tensor_length(tensor, shape.n_fft));
    free(spectra);
    bench_close(&b);
}

START_TEST(gates_mask_and_denoiser)
{
    for (size_t i = 0; i < BFLY_COUNT(shapes); i++) {
        bfly_step_shape shape = shapes[i];
        shape.parameters = BFLY_STEP_CORRECTIONS | BFLY_STEP_ENCODER;
        check_frames(_i, shape);
        shape.parameters |= BFLY_STEP_GATES;
        check_frames(_i, shape);
    }
    check_frames(_i, (bfly_step_shape){400, 19, BFLY_STEP_CORRECTIONS});
    check_frames(_i, (bfly_step_shape){15, 2, BFLY_STEP_CORRECTIONS});
}
END_TEST

START_TEST(noise_is_uniform_and_uncorrelated)
{
    const int count = 100000;
    uint64_t key = bfly_noise_key(0, BFLY_DRAW_BATCH, 0);
    uint64_t next_key = bfly_noise_key(0, BFLY_DRAW_BATCH, 1);
    double sums[4] = {0};
    for (uint32_t i = 0; i < (uint32_t)count; i++) {
        double value = bfly_noise(key, i);
        sums[0] += value;
        sums[1] += value * value - 1.0 / 3;
        sums[2] += value * bfly_noise(key, i + 2);
        sums[3] += value * bfly_noise(next_key, i);
    }
    for (size_t i = 0; i < BFLY_COUNT(sums); i++)
        ck_assert_double_eq_tol(sums[i] / count, 0, 0.006);
}
END_TEST

TEST_SUITE(gradients)
{
    ADD_STEP_DEVICE_TEST(tests, forward_objective);
    ADD_STEP_DEVICE_TEST(tests, inverse_objective);
    ADD_STEP_DEVICE_TEST(tests, round_trip_fused_and_apart);
    ADD_STEP_DEVICE_TEST(tests, round_trip_with_a_part_frozen);
    ADD_STEP_DEVICE_TEST(tests, one_stage_on_short_signals);
    ADD_STEP_DEVICE_TEST(tests, gates_mask_and_denoiser);
    tcase_add_test(tests, noise_is_uniform_and_uncorrelated);
}
