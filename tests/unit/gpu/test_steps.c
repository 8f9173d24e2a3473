/* The GPU's steps against the CPU's, at sizes and batches that finite differences cannot reach and
 * that make every sort of team. */
#include <math.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "tests/unit/train/devices.h"

enum {
    BOTH = BFLY_STEP_ENCODER | BFLY_STEP_DECODER,
    CPU = 0,
    GPU = 1,
};

static const double tolerance = 1e-5;

/* Two steppers with the same parameters. */
typedef struct pair {
    bfly_step_shape shape;
    bfly_stepper *steppers[2];
    const bfly_step_backend *backends[2];
} pair;

static float *random_floats(size_t count, uint64_t seed)
{
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = test_noise(&seed);
    return values;
}

static pair pair_open(bfly_step_device *const devices[2], bfly_step_shape shape)
{
    pair p = {shape, .backends = {devices[CPU]->backend, devices[GPU]->backend}};
    for (int side = CPU; side <= GPU; side++)
        ASSERT_OK(p.backends[side]->create(devices[side], &shape, &p.steppers[side], &test_error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!(shape.parameters >> tensor & 1))
            continue;
        size_t length = bfly_tensor_length(tensor, shape.n_fft);
        float *values = random_floats(length, tensor);
        for (size_t i = 0; tensor == BFLY_TENSOR_GATES && i < length; i++)
            values[i] = fabsf(values[i]);
        for (int side = CPU; side <= GPU; side++)
            ASSERT_OK(
                p.backends[side]->write(p.steppers[side], tensor, 0, length, values, &test_error));
        free(values);
    }
    return p;
}

static void pair_close(pair *p)
{
    for (int side = CPU; side <= GPU; side++)
        p->backends[side]->destroy(p->steppers[side]);
}

/* Frees both arrays. */
static void assert_close(const pair *p, const char *what, float *values[2], size_t count)
{
    double miss = 0;
    double energy = 0;
    for (size_t i = 0; i < count; i++) {
        miss += pow(values[GPU][i] - values[CPU][i], 2);
        energy += pow(values[CPU][i], 2);
    }
    ck_assert_msg(sqrt(miss / energy) < tolerance, "%s at n = %d, batch %d, is off by %g", what,
                  p->shape.n_fft, p->shape.batch, sqrt(miss / energy));
    free(values[CPU]);
    free(values[GPU]);
}

static float *gradient_of(const pair *p, int side, bfly_tensor tensor, size_t first, size_t count)
{
    float *values = calloc(count, sizeof *values);
    ASSERT_OK(p->backends[side]->read_gradient(p->steppers[side], tensor, first, count, values,
                                               &test_error));
    return values;
}

static void compare_gradient(const pair *p, bfly_tensor tensor, size_t first, size_t count)
{
    float *gradients[] = {gradient_of(p, CPU, tensor, first, count),
                          gradient_of(p, GPU, tensor, first, count)};
    assert_close(p, bfly_tensor_name(tensor), gradients, count);
}

static double take_step(const pair *p, int side, const bfly_step *step)
{
    double loss = 0;
    ASSERT_OK(p->backends[side]->step(p->steppers[side], step, &loss, &test_error));
    return loss;
}

static void compare_step(const pair *p, bfly_step step)
{
    size_t n = (size_t)p->shape.n_fft;
    ck_assert_double_eq_tol(take_step(p, GPU, &step) / take_step(p, CPU, &step), 1, tolerance);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        for (int32_t stage = step.first_stage; stage < step.end_stage; stage++)
            if (step.wanted >> tensor & 1)
                compare_gradient(p, tensor, n * (size_t)stage, n);
}

static void compare_steps(bfly_step_device *const devices[2], bfly_step_shape shape)
{
    int32_t stages = bfly_stage_count(shape.n_fft);
    shape.parameters = BFLY_STEP_ENCODER;
    pair p = pair_open(devices, shape);
    compare_step(&p, (bfly_step){BFLY_OBJECTIVE_FORWARD, 1, 0, BFLY_STEP_ENCODER, stages, 0, true});
    pair_close(&p);

    shape.parameters = BOTH;
    p = pair_open(devices, shape);
    compare_step(&p, (bfly_step){BFLY_OBJECTIVE_INVERSE, 2, stages / 2, BFLY_STEP_DECODER,
                                 stages / 2 + 1, 0, true});
    for (int fused = 0; fused < 2; fused++)
        compare_step(&p, (bfly_step){BFLY_OBJECTIVE_ROUND_TRIP, 3 + (uint64_t)fused, 0, BOTH,
                                     stages, (float)shape.n_fft, fused});
    pair_close(&p);
}

static void compare_frames(bfly_step_device *const devices[2], bfly_step_shape shape)
{
    pair p = pair_open(devices, shape);
    size_t count = (size_t)shape.batch * 2 * ((size_t)shape.n_fft / 2 + 1);
    float *rows = random_floats(count, 100);
    float *weights = random_floats(count, 101);
    float *spectra[2];
    for (int side = CPU; side <= GPU; side++) {
        spectra[side] = calloc(count, sizeof(float));
        ASSERT_OK(p.backends[side]->forward(p.steppers[side], rows, (bfly_complex *)spectra[side],
                                            &test_error));
        ASSERT_OK(p.backends[side]->backward(p.steppers[side], rows, (bfly_complex *)weights,
                                             &test_error));
    }
    assert_close(&p, "the spectrum", spectra, count);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (shape.parameters >> tensor & 1)
            compare_gradient(&p, tensor, 0, bfly_tensor_length(tensor, shape.n_fft));
    free(rows);
    free(weights);
    pair_close(&p);
}

static void compare_all(bfly_step_device *const devices[2], int32_t n_fft, int32_t batch)
{
    const uint32_t networks[] = {0, BFLY_STEP_ENCODER, BFLY_STEP_ENCODER | BFLY_STEP_GATES};
    compare_steps(devices, (bfly_step_shape){n_fft, batch, 0});
    for (size_t i = 0; i < BFLY_COUNT(networks); i++)
        compare_frames(devices, (bfly_step_shape){networks[i] ? n_fft : n_fft - n_fft / 4, batch,
                                                  BFLY_STEP_CORRECTIONS | networks[i]});
}

static void open_devices(bfly_step_device *devices[2])
{
    ASSERT_OK(bfly_step_open_cpu(NULL, &devices[CPU], &test_error));
    devices[GPU] = step_device_open(0);
}

static void close_devices(bfly_step_device *devices[2])
{
    for (int side = CPU; side <= GPU; side++)
        devices[side]->backend->close(devices[side]);
}

START_TEST(agree_at_every_size)
{
    bfly_step_device *devices[2];
    open_devices(devices);
    for (int32_t n = BFLY_MIN_N_FFT; n <= BFLY_MAX_N_FFT; n *= 2)
        compare_all(devices, n, 19);
    close_devices(devices);
}
END_TEST

START_TEST(agree_with_more_groups_than_teams)
{
    bfly_step_device *devices[2];
    open_devices(devices);
    compare_all(devices, 16, 20001);
    compare_all(devices, 512, 1500);
    compare_all(devices, 4096, 600);
    close_devices(devices);
}
END_TEST

START_TEST(repeat_bit_for_bit)
{
    bfly_step_device *devices[2];
    open_devices(devices);
    pair p = pair_open(devices, (bfly_step_shape){512, 4096, BFLY_STEP_ENCODER});
    bfly_step step = {BFLY_OBJECTIVE_FORWARD, 5, 0, BFLY_STEP_ENCODER, 9, 0, true};
    size_t length = bfly_tensor_length(BFLY_TENSOR_ENCODER_TWIDDLES, 512);
    double loss = take_step(&p, GPU, &step);
    float *first = gradient_of(&p, GPU, BFLY_TENSOR_ENCODER_TWIDDLES, 0, length);
    for (int repeat = 0; repeat < 3; repeat++) {
        ck_assert_double_eq(take_step(&p, GPU, &step), loss);
        float *again = gradient_of(&p, GPU, BFLY_TENSOR_ENCODER_TWIDDLES, 0, length);
        ck_assert_mem_eq(again, first, length * sizeof *first);
        free(again);
    }
    free(first);
    pair_close(&p);
    close_devices(devices);
}
END_TEST

TEST_SUITE(steps)
{
    tcase_add_test(tests, agree_at_every_size);
    tcase_add_test(tests, agree_with_more_groups_than_teams);
    tcase_add_test(tests, repeat_bit_for_bit);
}
