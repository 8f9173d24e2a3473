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

static bfly_signal two_tones(test_rig *rig, double bin, double other_bin)
{
    bfly_signal clip = rig_noise(rig, BFLY_F32, 1024);
    for (int i = 0; i < clip.count; i++)
        ((float *)clip.samples)[i] = (float)(0.5 * sin(2 * M_PI * bin * i / 256 + 1) +
                                             0.48 * sin(2 * M_PI * other_bin * i / 256));
    return clip;
}

/* Away from its bin the first tone shows less power than the second, and must still come first. */
START_TEST(interpolates_tones_under_any_window)
{
    static const struct {
        const char *settings;
        double bin_error, power_error;
    } cases[] = {
        {"window=hann", 2e-4, 3e-4},
        {"window=blackman-symmetric", 2e-4, 3e-4},
        {"window=povey win=100 align=left", 2e-3, 1e-3},
        {"window=hamming", 5e-3, 2e-3},
        {"window=flat-top", 2e-3, 1e-3},
        {"window=none", 5e-2, 3e-2},
    };
    test_rig rig = rig_open(_i);
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        rig_compile(&rig, BFLY_PEAKS, NULL, NULL,
                    "n-fft=256 k=2 interpolate=on scaling=spectrum %s", cases[i].settings);
        for (int tenth = -5; tenth <= 5; tenth++) {
            double bin = 40 + tenth / 10.0;
            const float *peaks = rig_compute(&rig, two_tones(&rig, bin, 90)).peaks;
            ck_assert_double_eq_tol(peaks[0], bin, cases[i].bin_error);
            ck_assert_double_eq_tol(peaks[1] / (0.5 * 0.5 / 2), 1, cases[i].power_error);
            ck_assert_float_eq(roundf(peaks[2]), 90);
        }
    }
    rig_close(&rig);
}

START_TEST(finds_a_tone_between_two_equal_bins)
{
    test_rig rig = rig_open(0);
    rig_compile(&rig, BFLY_PEAKS, NULL, NULL, "n-fft=16 k=2 interpolate=on");
    const double sums[9] = {0, 0, 1, 25, 25, 1}; /* Hann's magnitudes there are as 1 to 5 */
    float peaks[4];
    bfly_welch_finish(rig.plan, sums, 1, NULL, peaks);
    ck_assert_float_eq_tol(peaks[0], 3.5F, 1e-3F);
    ck_assert(peaks[2] == -1 && peaks[3] == 0);
    rig_close(&rig);
}

/* Bins are 62.5 Hz apart, and the tones are at 2518.75 and 5625 Hz. */
START_TEST(keeps_to_the_band)
{
    static const struct {
        const char *settings;
        float bins[2];
    } cases[] = {
        {"band-low=5500 local-maxima=on band-high=5700", {90, -1}},
        {"band-low=2562.5 band-high=2625", {41, 42}},
        {"band-high=2500", {40, 39}},
        {"band-low=2510 band-high=2530 interpolate=on", {40.3F, -1}},
        {"band-low=2490 band-high=2510 interpolate=on", {-1, -1}},
    };
    test_rig rig = rig_open(_i);
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        rig_compile(&rig, BFLY_PEAKS, NULL, NULL, "feature-rate=16000 n-fft=256 k=2 %s",
                    cases[i].settings);
        const float *peaks = rig_compute(&rig, two_tones(&rig, 40.3, 90)).peaks;
        ck_assert_float_eq_tol(peaks[0], cases[i].bins[0], 1e-3F);
        ck_assert_float_eq(peaks[2], cases[i].bins[1]);
    }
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
    ADD_DEVICE_TEST(tests, interpolates_tones_under_any_window);
    ADD_DEVICE_TEST(tests, keeps_to_the_band);
    tcase_add_test(tests, finds_a_tone_between_two_equal_bins);
    tcase_add_test(tests, orders_peaks_with_ties_and_plateaus);
    tcase_add_test(tests, refuses_to_scale_by_an_empty_window);
}
