/* Compiled models match the plain network, and the compiler simplifies what it should. */
#include <math.h>

#include "core/fftw/accuracy.h"
#include "tests/unit/kernels/reference.h"
#include "tests/unit/kernels/rig.h"

#define BOUND 1e-6

static bfly_checkpoint model_of_size(int size)
{
    return (bfly_checkpoint){.n_fft = size, .gate_threshold = 0.5};
}

static float *give_exact_twiddles(test_rig *rig, bfly_checkpoint *model)
{
    float *twiddles = rig_fill(rig, model, BFLY_TENSOR_TWIDDLES, 0);
    float *next = twiddles;
    for (int h = 1; h < model->n_fft; h *= 2) {
        for (int b = 0; b < model->n_fft / 2; b++) {
            *next++ = (float)cos(M_PI * (b % h) / h);
            *next++ = (float)-sin(M_PI * (b % h) / h);
        }
    }
    return twiddles;
}

static void check_every_output(test_rig *rig, const bfly_checkpoint *model, int64_t frame_count)
{
    int size = model->n_fft;
    rig_compile_fft(rig, BFLY_FFT, size, model);
    rig_check(rig, rig_noise(rig, BFLY_F32, size * frame_count), BOUND);
    rig_check(rig, rig_noise(rig, BFLY_C64, size * frame_count), BOUND);
    rig_compile_fft(rig, BFLY_INVERSE_FFT, size, model);
    rig_check(rig, rig_noise(rig, BFLY_C64, size * frame_count), BOUND);

    bfly_signal clip = rig_noise(rig, BFLY_S16, size + (frame_count - 1) * (size / 2));
    const char *kind = test_random(&rig->seed) % 2 ? "power" : "magnitude";
    rig_compile(rig, BFLY_SPECTRUM | BFLY_PSD, NULL, model, "n-fft=%d kind=%s gate-threshold=0.875",
                size, test_random(&rig->seed) % 2 ? kind : "complex");
    rig_check(rig, clip, BOUND);
    rig_compile(rig, BFLY_MEL, "torchaudio", model,
                "n-fft=%d hop=%d edges=none n-mels=5 fmin=2500 fmax=5000 kind=%s", size, size / 2,
                kind);
    rig_check(rig, clip, BOUND);
}

START_TEST(matches_the_network_for_random_models)
{
    test_rig rig = rig_open(_i);
    for (int trial = 0; trial < 55; trial++) {
        bfly_checkpoint model = model_of_size(4 << trial % 11);
        model.gate_threshold = (double)(test_random(&rig.seed) % 8) / 8;
        for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
            if (test_random(&rig.seed) % 2)
                rig_randomize(&rig, &model, tensor);
        check_every_output(&rig, &model, model.n_fft <= 128 ? 17 : 2);
    }
    rig_close(&rig);
}

/* With every gate open, real frames take a path of their own on the CPU. */
START_TEST(matches_open_networks_of_every_size)
{
    test_rig rig = rig_open(_i);
    for (int size = 4; size <= 8192; size *= 2) {
        bfly_checkpoint model = model_of_size(size);
        rig_randomize(&rig, &model, BFLY_TENSOR_TWIDDLES);
        bfly_signal clip = rig_noise(&rig, BFLY_S16, size + (size <= 512 ? 18 : 1) * 3);
        rig_compile(&rig, BFLY_SPECTRUM, NULL, &model, "n-fft=%d hop=3 kind=complex", size);
        rig_check(&rig, clip, BOUND);
        rig_compile(&rig, BFLY_SPECTRUM, NULL, &model,
                    "n-fft=%d win=%d hop=3 kind=power detrend=mean preemphasis=0.5", size,
                    size - 1);
        rig_check(&rig, clip, BOUND);
        rig_randomize(&rig, &model, BFLY_TENSOR_DENOISE_BIAS);
        rig_compile(&rig, BFLY_SPECTRUM, NULL, &model, "n-fft=%d hop=3 kind=power", size);
        rig_check(&rig, clip, BOUND);
    }
    rig_close(&rig);
}

START_TEST(matches_the_network_at_the_largest_size)
{
    test_rig rig = rig_open(_i);
    bfly_checkpoint model = model_of_size(131072);
    rig_randomize(&rig, &model, BFLY_TENSOR_TWIDDLES);
    rig_compile_fft(&rig, BFLY_FFT, model.n_fft, &model);
    rig_check(&rig, rig_noise(&rig, BFLY_C64, model.n_fft), BOUND);
    rig_compile(&rig, BFLY_SPECTRUM, NULL, &model, "n-fft=%d kind=complex", model.n_fft);
    rig_check(&rig, rig_noise(&rig, BFLY_F32, model.n_fft), BOUND);
    rig_close(&rig);
}

START_TEST(corrects_any_size_without_leaving_its_kernel)
{
    static const int sizes[] = {30, 77, 400, 4096};
    test_rig rig = rig_open(_i);
    for (size_t i = 0; i < BFLY_COUNT(sizes); i++) {
        bfly_checkpoint model = model_of_size(sizes[i]);
        for (bfly_tensor tensor = BFLY_TENSOR_FREQ_MASK; tensor < BFLY_TENSOR_COUNT; tensor++)
            rig_randomize(&rig, &model, tensor);
        check_every_output(&rig, &model, 3);
        ck_assert_str_eq(rig.program->kernel, sizes[i] % 2 ? "native" : "exact");
    }
    rig_close(&rig);
}

START_TEST(folds_gains_into_the_mel_bank_where_that_is_the_same)
{
    static const char *const kinds[] = {"power", "magnitude", "magnitude magnitude-epsilon=0.5"};
    test_rig rig = rig_open(_i);
    bfly_checkpoint model = model_of_size(400);
    float *mask = rig_randomize(&rig, &model, BFLY_TENSOR_FREQ_MASK);
    for (int i = 0; i < 2 * model.n_fft; i += 2)
        mask[i + 1] = -mask[i];
    for (size_t i = 0; i < BFLY_COUNT(kinds); i++) {
        rig_compile(&rig, BFLY_MEL, "torchaudio", &model, "kind=%s", kinds[i]);
        ck_assert((rig.plan->corrections == NULL) == (rig.settings.magnitude_epsilon == 0));
        rig_check(&rig, rig_noise(&rig, BFLY_F32, 2000), BOUND);
    }
    rig_close(&rig);
}

static const char *kernel_for(test_rig *rig, const bfly_checkpoint *model, bfly_output direction)
{
    rig_compile_fft(rig, direction, model->n_fft, model);
    return rig->program->kernel;
}

START_TEST(picks_the_exact_kernel_for_nearly_exact_models)
{
    test_rig rig = rig_open(_i);
    bfly_checkpoint model = model_of_size(64);
    float *twiddles = give_exact_twiddles(&rig, &model);
    float *gates = rig_fill(&rig, &model, BFLY_TENSOR_GATES, 0.7F);
    float *modes = rig_fill(&rig, &model, BFLY_TENSOR_GATE_MODES, 1);
    model.gate_threshold = 0.7;
    twiddles[301] += 8e-7F;
    ck_assert_str_eq(kernel_for(&rig, &model, BFLY_FFT), "exact");
    ck_assert_int_eq(rig.plan->live_butterflies, 0);

    modes[0] = -1;
    ck_assert_str_eq(kernel_for(&rig, &model, BFLY_FFT), "butterfly");
    twiddles[0] *= -1;
    ck_assert_str_eq(kernel_for(&rig, &model, BFLY_FFT), "exact");
    modes[0] = twiddles[0] = 1;

    gates[100] = 0.69F;
    ck_assert_str_eq(kernel_for(&rig, &model, BFLY_FFT), "butterfly");
    ck_assert_str_eq(kernel_for(&rig, &model, BFLY_INVERSE_FFT), "exact");
    twiddles[301] += 4e-7F;
    ck_assert_str_eq(kernel_for(&rig, &model, BFLY_INVERSE_FFT), "butterfly");
    rig_close(&rig);
}

START_TEST(counts_only_the_butterflies_that_an_output_needs)
{
    test_rig rig = rig_open(_i);
    bfly_checkpoint model = model_of_size(64);
    rig_randomize(&rig, &model, BFLY_TENSOR_TWIDDLES);
    rig_compile_fft(&rig, BFLY_FFT, 64, &model);
    ck_assert_int_eq(rig.plan->live_butterflies, 192);

    /* One bin is the root of a binary tree over all the inputs. */
    rig_fill(&rig, &model, BFLY_TENSOR_FREQ_MASK, 0)[10] = 1;
    rig_compile_fft(&rig, BFLY_FFT, 64, &model);
    ck_assert_int_eq(rig.plan->live_butterflies, 63);
    rig_check(&rig, rig_noise(&rig, BFLY_F32, 640), BOUND);

    /* Closing that root leaves its upper subtree. */
    rig_fill(&rig, &model, BFLY_TENSOR_GATES, 1)[5 * 32 + 5] = 0;
    rig_compile_fft(&rig, BFLY_FFT, 64, &model);
    ck_assert_int_eq(rig.plan->live_butterflies, 31);
    rig_check(&rig, rig_noise(&rig, BFLY_F32, 640), BOUND);
    rig_close(&rig);
}

START_TEST(measures_a_model_against_fftw)
{
    test_rig rig = rig_open(_i);
    bfly_checkpoint model = model_of_size(256);
    give_exact_twiddles(&rig, &model);
    rig_fill(&rig, &model, BFLY_TENSOR_FREQ_MASK, 1.25F);
    double error = 0;
    ASSERT_OK(bfly_model_error(rig.device, &model, BFLY_FFT, &error, &test_error));
    ck_assert_double_eq_tol(error, 0.25, BOUND);
    ASSERT_OK(bfly_model_error(rig.device, &model, BFLY_INVERSE_FFT, &error, &test_error));
    ck_assert_double_lt(error, BOUND);
    rig_fill(&rig, &model, BFLY_TENSOR_TWIDDLES, 1e30F);
    ASSERT_OK(bfly_model_error(rig.device, &model, BFLY_FFT, &error, &test_error));
    ck_assert(isinf(error));
    rig_close(&rig);
}

START_TEST(refuses_a_model_of_another_size)
{
    test_rig rig = rig_open(0);
    rig_compile(&rig, BFLY_MEL, "whisper", NULL, " ");
    bfly_checkpoint model = model_of_size(512);
    bfly_plan *plan = NULL;
    ASSERT_FAILS(bfly_plan_compile(&rig.settings, &model, &plan, &test_error), BFLY_INVALID,
                 "n-fft=512, but the request has n-fft=400");
    rig_close(&rig);
}

START_TEST(gives_the_dense_mel_matrix)
{
    test_rig rig = rig_open(0);
    rig_compile(&rig, BFLY_MEL, "ast", NULL, " ");
    float(*matrix)[257] = rig_allocate(&rig, sizeof(float[128][257]));
    bfly_plan_mel_matrix(rig.plan, matrix[0]);
    int empty_count = 0;
    for (int row = 0; row < 128; row++) {
        double sum = 0;
        double distance = 0;
        for (int bin = 0; bin < 257; bin++) {
            sum += reference_mel_weight(&rig.settings, row, bin);
            distance += fabs(matrix[row][bin] - reference_mel_weight(&rig.settings, row, bin));
        }
        ck_assert_double_lt(distance, BOUND);
        empty_count += sum == 0;
    }
    ck_assert_int_gt(empty_count, 0);
    ck_assert_int_eq(rig.plan->empty_mel_count, empty_count);
    rig_close(&rig);
}

TEST_SUITE(models)
{
    ADD_DEVICE_TEST(tests, matches_the_network_for_random_models);
    ADD_DEVICE_TEST(tests, matches_open_networks_of_every_size);
    ADD_DEVICE_TEST(tests, matches_the_network_at_the_largest_size);
    ADD_DEVICE_TEST(tests, corrects_any_size_without_leaving_its_kernel);
    ADD_DEVICE_TEST(tests, folds_gains_into_the_mel_bank_where_that_is_the_same);
    ADD_DEVICE_TEST(tests, picks_the_exact_kernel_for_nearly_exact_models);
    ADD_DEVICE_TEST(tests, counts_only_the_butterflies_that_an_output_needs);
    ADD_DEVICE_TEST(tests, measures_a_model_against_fftw);
    tcase_add_test(tests, refuses_a_model_of_another_size);
    tcase_add_test(tests, gives_the_dense_mel_matrix);
}
