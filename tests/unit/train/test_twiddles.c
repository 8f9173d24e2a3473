/* The kinds that learn twiddles from noise. Results are judged by the double-precision reference.
 */
#include <math.h>
#include <stdio.h>

#include "tests/unit/train/devices.h"
#include "tests/unit/train/job.h"
#include "tests/unit/train/reference.h"

static double true_error(const bfly_checkpoint *checkpoint, bfly_objective objective)
{
    double n = checkpoint->n_fft;
    const double target_power[] = {n / 3, 2 * n / 3, n * n / 3};
    reference_model model = reference_model_of(checkpoint, BFLY_MAX(1024 / checkpoint->n_fft, 1));
    double loss = reference_loss(&model, &(bfly_step){objective, .key = 12345});
    reference_model_clear(&model);
    return sqrt(loss / target_power[objective]);
}

static void check_convergence(const char *kind, const char *text, bfly_step_device *device,
                              bfly_objective objective, double bound)
{
    job j = {kind, text, .device = device};
    ASSERT_OK(job_run(&j));
    ck_assert_str_eq(j.notes, "");
    ck_assert_str_eq(j.result->model.purpose, kind);
    for (int i = j.model_count - j.options.size_count; i < j.model_count; i++) {
        double error = true_error(&j.models[i].model, objective);
        ck_assert_msg(error < bound && j.models[i].error < bound, "%s %s: %g, reported as %g", kind,
                      text, error, j.models[i].error);
    }
    job_close(&j);
}

START_TEST(random_twiddles_become_the_fft)
{
    static const char *const cases[] = {"n-fft=4", "n-fft=64 seed=1", "n-fft=512 seed=2"};
    bfly_step_device *device = step_device_open(_i);
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        check_convergence("fft", cases[i], device, BFLY_OBJECTIVE_FORWARD, 1e-6);
        check_convergence("ifft", cases[i], device, BFLY_OBJECTIVE_INVERSE, 1e-6);
    }
    check_convergence("encdec", "n-fft=64", device, BFLY_OBJECTIVE_ROUND_TRIP, 1e-5);
    device->backend->close(device);
}
END_TEST

START_TEST(large_sizes_and_other_optimizers_converge)
{
    static const char *const cases[] = {"n-fft=4096", "optimizer=sgd", "optimizer=diag",
                                        "project=off", "optimizer=sgd project=off grad-clip=0"};
    for (size_t i = 0; i < BFLY_COUNT(cases); i++)
        check_convergence("fft", cases[i], NULL, BFLY_OBJECTIVE_FORWARD, 1e-6);
    check_convergence("encdec", "n-fft=256 fused=off", NULL, BFLY_OBJECTIVE_ROUND_TRIP, 1e-5);
    check_convergence("phased", "n-fft=256", NULL, BFLY_OBJECTIVE_ROUND_TRIP, 1e-5);
    check_convergence("multi", "schedules=random", NULL, BFLY_OBJECTIVE_ROUND_TRIP, 1e-5);
}
END_TEST

START_TEST(a_few_steps_leave_the_start_random)
{
    job j = {"fft", .text = "steps=3"};
    ASSERT_OK(job_run(&j));
    ck_assert_int_eq(j.progress.step, 3);
    ck_assert_double_gt(j.result->error, 1);
    ck_assert_double_eq_tol(j.result->error, true_error(&j.result->model, BFLY_OBJECTIVE_FORWARD),
                            0.1);
    job_close(&j);
}
END_TEST

START_TEST(fine_tuning_goes_on_from_a_model)
{
    job first = {"fft", .text = "init=noisy:0.05 steps=1"};
    ASSERT_OK(job_run(&first));
    ck_assert_double_eq_tol(first.result->error, 0.05 * sqrt(6 / 2.0), 0.015); /* of 6 stages */

    job second = {"encdec", "init=first", .start = &first.result->model};
    ASSERT_OK(job_run(&second));
    ck_assert_int_eq(second.progress.step, 500);
    ck_assert_int_eq(second.loss_count, 10);
    ck_assert_double_lt(true_error(&second.result->model, BFLY_OBJECTIVE_ROUND_TRIP),
                        true_error(&first.result->model, BFLY_OBJECTIVE_ROUND_TRIP) / 10);
    job_close(&second);
    job_close(&first);
}
END_TEST

static bool same_tensor(const delivery *a, const delivery *b, bfly_tensor tensor)
{
    return memcmp(a->model.tensors[tensor], b->model.tensors[tensor],
                  bfly_tensor_length(tensor, a->model.n_fft) * sizeof(float)) == 0;
}

START_TEST(each_phase_trains_its_own_part)
{
    job j = {"phased", .text = "init=noisy:0.05 encoder-steps=30 decoder-steps=20 joint-steps=10"};
    ASSERT_OK(job_run(&j));
    const char *const labels[] = {"encoder", "decoder", "joint", ""};
    const int64_t steps[] = {30, 50, 60, 60};
    ck_assert_int_eq(j.model_count, 4);
    for (int i = 0; i < 4; i++) {
        ck_assert_str_eq(j.models[i].label, labels[i]);
        ck_assert_int_eq(j.models[i].step, steps[i]);
        ck_assert_int_eq(j.models[i].role, i < 3 ? BFLY_MODEL_PHASE : BFLY_MODEL_FINAL);
    }
    ck_assert(same_tensor(&j.models[0], &j.models[1], BFLY_TENSOR_ENCODER_TWIDDLES));
    ck_assert(!same_tensor(&j.models[0], &j.models[1], BFLY_TENSOR_DECODER_TWIDDLES));
    ck_assert(!same_tensor(&j.models[1], &j.models[2], BFLY_TENSOR_ENCODER_TWIDDLES));
    ck_assert_int_eq(json_array_size(json_object_get(j.report, "phases")), 3);
    job_close(&j);
}
END_TEST

START_TEST(schedules_share_the_steps_and_the_best_is_kept)
{
    job j = {"multi", .text = "init=noisy:0.1 sizes=8,16 steps=101 lr=0.01"};
    ASSERT_OK(job_run(&j));
    ck_assert_int_eq(j.progress.step, 2 * 101 + 3 * 101);
    const json_t *rows = json_object_get(j.report, "comparison");
    ck_assert_int_eq(json_array_size(rows), 8);
    const double first_steps[] = {101, 51, NAN, 51};
    for (size_t schedule = 0; schedule < 4; schedule++) {
        double small = number_in(json_array_get(rows, schedule), "steps");
        double large = number_in(json_array_get(rows, 4 + schedule), "steps");
        ck_assert_double_eq(small + large, schedule ? 101 : 202);
        ck_assert(schedule == 2 ? small > 30 && small < 70 : small == first_steps[schedule]);
    }
    for (size_t size = 0; size < 2; size++) {
        double best = INFINITY;
        for (size_t i = 4 * size; i < 4 * size + 4; i++)
            best = fmin(best, fmax(number_in(json_array_get(rows, i), "forward_error"),
                                   number_in(json_array_get(rows, i), "round_trip_error")));
        ck_assert_double_eq_tol(j.models[size].error, best, 1e-12);
        ck_assert_str_eq(j.models[size].label, size ? "-16" : "-8");
    }
    job_close(&j);
}
END_TEST

START_TEST(a_phase_stops_when_its_loss_is_flat)
{
    job flat = {"fft", .text = "init=noisy:0.1 lr=1e-12 steps=5000 until-converged=on"};
    ASSERT_OK(job_run(&flat));
    ck_assert_int_eq(flat.progress.step, 300 + 5 * 25);
    job_close(&flat);

    job falling = {"fft", .text = "init=noisy:0.5 lr=1e-4 steps=600 until-converged=on"};
    ASSERT_OK(job_run(&falling));
    ck_assert_int_eq(falling.progress.step, 600);
    job_close(&falling);
}
END_TEST

START_TEST(divergence_is_an_error_with_a_remedy)
{
    job j = {"fft", .text = "init=noisy:0.1 optimizer=sgd lr=1000 grad-clip=0"};
    ASSERT_FAILS(job_run(&j), BFLY_INVALID, "diverged at step 2");
    ck_assert(strstr(test_error.message, "lower lr"));
    ck_assert_int_eq(j.model_count, 0);
    job_close(&j);
}
END_TEST

TEST_SUITE(twiddles)
{
    ADD_STEP_DEVICE_TEST(tests, random_twiddles_become_the_fft);
    tcase_add_test(tests, large_sizes_and_other_optimizers_converge);
    tcase_add_test(tests, a_few_steps_leave_the_start_random);
    tcase_add_test(tests, fine_tuning_goes_on_from_a_model);
    tcase_add_test(tests, each_phase_trains_its_own_part);
    tcase_add_test(tests, schedules_share_the_steps_and_the_best_is_kept);
    tcase_add_test(tests, a_phase_stops_when_its_loss_is_flat);
    tcase_add_test(tests, divergence_is_an_error_with_a_remedy);
}
