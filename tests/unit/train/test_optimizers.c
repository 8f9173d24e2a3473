/* Each optimizer against its formula in double precision, on one twiddle. */
#include <math.h>

#include "core/train/optimizer.h"
#include "tests/unit/runner.h"

static const double rate = 0.05;

/* What the optimizer takes from one value. */
static double expected_change(const bfly_train_options *options, double gradient, double moments[2],
                              int step)
{
    if (options->optimizer == BFLY_OPTIMIZER_SGD)
        return rate * gradient;
    moments[0] = options->beta1 * moments[0] + (1 - options->beta1) * gradient;
    moments[1] = options->beta2 * moments[1] + (1 - options->beta2) * gradient * gradient;
    if (options->optimizer == BFLY_OPTIMIZER_ADAM)
        gradient = moments[0] / (1 - pow(options->beta1, step));
    return rate * gradient / (sqrt(moments[1] / (1 - pow(options->beta2, step))) + options->eps);
}

static void expected_step(const bfly_train_options *options, const float *gradient, double w[2],
                          double moments[2][2], int step)
{
    double norm = hypotf(gradient[0], gradient[1]);
    double clip = options->grad_clip > 0 ? fmin(1, options->grad_clip / norm) : 1;
    if (options->project && options->optimizer != BFLY_OPTIMIZER_SGD) {
        double angle = atan2(w[1], w[0]);
        double slope = clip * (gradient[1] * cos(angle) - gradient[0] * sin(angle));
        angle -= expected_change(options, slope, moments[0], step);
        w[0] = cos(angle);
        w[1] = sin(angle);
        return;
    }
    for (int part = 0; part < 2; part++)
        w[part] -= rate * options->weight_decay * w[part] +
                   expected_change(options, clip * gradient[part], moments[part], step);
    double length = options->project ? hypot(w[0], w[1]) : 1;
    w[0] /= length;
    w[1] /= length;
}

START_TEST(steps_follow_the_formulas)
{
    bfly_train_options options = {
        .optimizer = _i % 3,
        .project = _i / 3 % 2,
        .grad_clip = _i / 6 ? 0.5 : 0,
        .weight_decay = _i / 6 ? 0.3 : 0,
        .beta1 = 0.8,
        .beta2 = 0.95,
        .eps = 1e-2,
    };
    bfly_arena arena = {0};
    bfly_parameter parameter;
    ck_assert(bfly_parameter_allocate(&parameter, 4, &arena));
    double w[2] = {0.6, -0.8};
    double moments[2][2] = {{0}};
    parameter.values[2] = (float)w[0];
    parameter.values[3] = (float)w[1];
    bfly_update update = {&parameter, 2, 2, rate, options.project};

    uint64_t seed = 1;
    for (int step = 1; step <= 20; step++) {
        for (int i = 0; i < 4; i++)
            parameter.gradient[i] = test_noise(&seed);
        expected_step(&options, parameter.gradient + 2, w, moments, step);
        ck_assert(bfly_optimize(&options, &update, 1, step));
    }
    ck_assert_double_eq_tol(parameter.values[2], w[0], 1e-5);
    ck_assert_double_eq_tol(parameter.values[3], w[1], 1e-5);
    ck_assert(parameter.values[0] == 0 && parameter.values[1] == 0);

    parameter.gradient[3] = NAN;
    ck_assert(!bfly_optimize(&options, &update, 1, 21));
    ck_assert_double_eq_tol(parameter.values[3], w[1], 1e-5);
    bfly_arena_clear(&arena);
}
END_TEST

TEST_SUITE(optimizers)
{
    tcase_add_loop_test(tests, steps_follow_the_formulas, 0, 3 * 2 * 2);
}
