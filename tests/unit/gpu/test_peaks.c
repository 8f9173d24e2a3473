/* Peaks that the GPU selects are those that the host would, and nothing else crosses the bus. */
#include <stdlib.h>

#include "core/base/limits.h"
#include "tests/unit/kernels/rig.h"

enum {
    BATCH = 256 /* tasks */
};

/* Runs rows of eight segments in batches, and returns their peaks. Row 0 is silent, so it is all
 * ties, and has no local maximum. */
static float *find_peaks(test_rig *rig, int64_t row_count, uint64_t *bytes_read_back)
{
    int64_t length = rig->settings.n_fft + 7 * (int64_t)rig->settings.hop;
    int64_t width = 2 * (int64_t)rig->settings.peak_count;
    rig->seed = 0;
    const int16_t *samples = rig_noise(rig, BFLY_S16, row_count * length).samples;
    float *peaks = rig_allocate(rig, (size_t)(row_count * width) * sizeof *peaks);
    *bytes_read_back = 0;
    for (int64_t row = 0; row < row_count;) {
        bfly_task tasks[BATCH];
        for (int i = 0; i < BATCH; i++, row++) {
            bfly_signal signal = {samples + row * length, BFLY_S16, 0, row ? length : 0, length};
            tasks[i] = (bfly_task){signal, 0, 8, .whole = true, .peaks = peaks + row * width};
        }
        rig_run(rig, tasks, BATCH);
        for (int i = 0; i < BATCH; i++)
            *bytes_read_back += tasks[i].bytes_read_back;
    }
    return peaks;
}

START_TEST(reads_back_only_the_peaks)
{
    static const struct {
        const char *overrides;
        int64_t row_count;
    } cases[] = {
        {"n-fft=256 k=16", 8192},
        {"n-fft=256 k=129", BATCH},
        {"n-fft=1000 k=300 local-maxima=on", BATCH},
    };
    test_rig rig = rig_open(0);
    setenv("BFLY_HOST_PEAKS", "1", 1);
    test_rig on_host = rig_open(0);
    unsetenv("BFLY_HOST_PEAKS");
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        rig_compile(&rig, BFLY_PEAKS, NULL, NULL, "%s", cases[i].overrides);
        rig_compile(&on_host, BFLY_PEAKS, NULL, NULL, "%s", cases[i].overrides);
        uint64_t bytes = 0;
        uint64_t host_bytes = 0;
        const float *peaks = find_peaks(&rig, cases[i].row_count, &bytes);
        const float *expected = find_peaks(&on_host, cases[i].row_count, &host_bytes);

        size_t peak_bytes = (size_t)(cases[i].row_count * rig.settings.peak_count) * 8;
        ck_assert(i > 0 || peak_bytes == BFLY_MIB);
        ck_assert_int_eq(memcmp(peaks, expected, peak_bytes), 0);
        ck_assert_uint_ge(bytes, peak_bytes);
        ck_assert_uint_le(bytes, peak_bytes + 64 * BFLY_KIB);
        ck_assert_uint_ge(host_bytes, cases[i].row_count * rig.plan->bin_count * sizeof(double));
    }
    rig_close(&on_host);
    rig_close(&rig);
}

TEST_SUITE(peaks)
{
    tcase_add_test(tests, reads_back_only_the_peaks);
}
