/* Welch's PSD, and the selection of its peaks. */
#include <math.h>

#include "core/plan/welch.h"
#include "tests/unit/kernels/rig.h"

START_TEST(matches_the_reference)
{
    static const char *const overrides[] = {
        "n-fft=1024",
        "n-fft=255 scaling=spectrum",
        "n-fft=400 win=250 overlap=249 window=hamming detrend=none",
        "n-fft=8192 overlap=0 max-segments=2 scaling=none",
    };
    test_rig rig = rig_open(_i);
    for (size_t i = 0; i < BFLY_COUNT(overrides); i++) {
        rig_compile(&rig, BFLY_PSD, NULL, NULL, "%s", overrides[i]);
        rig_check(&rig, rig_noise(&rig, BFLY_F32, rig.settings.win + 20 * rig.settings.hop), 1e-6);
    }
    rig_compile(&rig, BFLY_PSD, "rlx", NULL, " ");
    rig_check(&rig, rig_noise(&rig, BFLY_S16, 5000), 1e-6);
    rig_close(&rig);
}

START_TEST(detrends_a_constant_to_nothing)
{
    test_rig rig = rig_open(_i);
    for (int size = 400; size <= 40000; size *= 10) {
        bfly_signal clip = rig_noise(&rig, BFLY_S16, size);
        for (int i = 0; i < size; i++)
            ((int16_t *)clip.samples)[i] = 31337;
        rig_compile(&rig, BFLY_PEAKS, NULL, NULL, "n-fft=%d k=1", size);
        ck_assert_float_eq(rig_compute(&rig, clip).peaks[1], 0);
    }
    rig_close(&rig);
}

START_TEST(finds_tones_with_their_power)
{
    test_rig rig = rig_open(_i);
    bfly_signal clip = rig_noise(&rig, BFLY_F32, 4096);
    for (int i = 0; i < clip.count; i++)
        ((float *)clip.samples)[i] =
            (float)(0.1 * sin(2 * M_PI * 20 * i / 256) + 0.6 * cos(2 * M_PI * 90 * i / 256));
    rig_compile(&rig, BFLY_PEAKS, NULL, NULL, "n-fft=256 k=2 local-maxima=on scaling=spectrum");
    const float *peaks = rig_compute(&rig, clip).peaks;
    const double expected[] = {90, 0.6 * 0.6 / 2, 20, 0.1 * 0.1 / 2};
    for (size_t i = 0; i < BFLY_COUNT(expected); i++)
        ck_assert_double_eq_tol(peaks[i], expected[i], 1e-6);
    rig_close(&rig);
}

/* Picks by repeated search, and strikes out what it picked. */
static void assert_strongest(const bfly_settings *settings, const float *psd, const float *peaks,
                             bool *eligible)
{
    int last = settings->n_fft / 2;
    for (int bin = 0; bin <= last; bin++)
        eligible[bin] =
            !settings->local_maxima ||
            (bin > 0 && bin < last && psd[bin] > psd[bin - 1] && psd[bin] > psd[bin + 1]);
    for (int rank = 0; rank < settings->peak_count; rank++, peaks += 2) {
        int best = -1;
        for (int bin = 0; bin <= last; bin++)
            if (eligible[bin] && (best < 0 || psd[bin] > psd[best]))
                best = bin;
        ck_assert_float_eq(peaks[0], (float)best);
        ck_assert_float_eq(peaks[1], best < 0 ? 0 : psd[best]);
        if (best >= 0)
            eligible[best] = false;
    }
}

START_TEST(orders_peaks_with_ties_and_plateaus)
{
    enum {
        BINS = 33
    };
    test_rig rig = rig_open(0);
    for (int trial = 0; trial < 2 * BINS; trial++) {
        rig_compile(&rig, BFLY_PSD | BFLY_PEAKS, NULL, NULL, "n-fft=64 k=%d local-maxima=%s",
                    1 + trial / 2, trial % 2 ? "on" : "off");
        double sums[BINS];
        for (int bin = 0; bin < BINS; bin++)
            sums[bin] = (double)(test_random(&rig.seed) % 5);
        float psd[BINS], peaks[2 * BINS];
        bool eligible[BINS];
        bfly_welch_finish(rig.plan, sums, 3, psd, NULL);
        bfly_welch_finish(rig.plan, sums, 3, NULL, peaks);
        assert_strongest(&rig.settings, psd, peaks, eligible);
    }
    rig_close(&rig);
}

START_TEST(refuses_to_scale_by_an_empty_window)
{
    bfly_settings_request request = {BFLY_PSD, NULL, "win=2 window=povey", .input_rate = 8000};
    bfly_settings settings;
    bfly_plan *plan = NULL;
    ASSERT_OK(bfly_settings_resolve(&request, &settings, &test_error));
    ASSERT_FAILS(bfly_plan_compile(&settings, NULL, &plan, &test_error), BFLY_INVALID, "win=2");
}

TEST_SUITE(welch)
{
    ADD_DEVICE_TEST(tests, matches_the_reference);
    ADD_DEVICE_TEST(tests, detrends_a_constant_to_nothing);
    ADD_DEVICE_TEST(tests, finds_tones_with_their_power);
    tcase_add_test(tests, orders_peaks_with_ties_and_plateaus);
    tcase_add_test(tests, refuses_to_scale_by_an_empty_window);
}
