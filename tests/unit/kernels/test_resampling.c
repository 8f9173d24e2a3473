/* Each instruction set's resampling, beside the plain sum of a filter's taps in double precision.
 */
#include <math.h>
#include <stdlib.h>

#include "core/cpu/cpu.h"
#include "core/frontend/polyphase.h"
#include "tests/unit/kernels/devices.h"

enum {
    LENGTH = 12000, /* more than two windows */
    CHECKED = 150,  /* outputs at each end, and as many between */
};

static double reference(const bfly_resampling_filter *filter, const float *in, int64_t output)
{
    double sum = 0;
    for (int32_t tap = 0; tap < filter->tap_count; tap++) {
        int64_t index = bfly_filter_first_input(filter, output) + tap;
        int64_t source = index < 0 ? -index : index >= LENGTH ? 2 * LENGTH - 1 - index : index;
        if (source == index || filter->reflects)
            sum += in[source] * bfly_filter_tap(filter, output, tap);
    }
    return sum;
}

static void check_filter(const bfly_polyphase *table, const float *in, uint64_t *seed)
{
    const bfly_resampling_filter *filter = bfly_polyphase_filter(table);
    int64_t length = bfly_filter_length(filter, LENGTH);
    float *whole = malloc((size_t)length * sizeof *whole);
    float *pieces = malloc((size_t)length * sizeof *pieces);
    bfly_pcm_view view = {&(bfly_pcm){BFLY_F32, .channels = 1}, in, 0, LENGTH, true};
    bfly_polyphase_run(table, &view, 0, length, whole, NULL);
    for (int64_t end = length, count = 0; end > 0; end -= count) { /* so an overrun shows */
        count = 1 + (int64_t)(test_random(seed) % (uint64_t)BFLY_MIN(end, 400));
        bfly_polyphase_run(table, &view, end - count, count, pieces + end - count, NULL);
    }
    ck_assert(memcmp((void *)whole, (void *)pieces, (size_t)length * sizeof *whole) == 0);

    double worst = 0;
    int64_t step = 1 + filter->tap_count / 100;
    for (int64_t i = 0; i < CHECKED; i += step) {
        const int64_t outputs[] = {i, length - 1 - i,
                                   (int64_t)(test_random(seed) % (uint64_t)length)};
        for (size_t k = 0; k < BFLY_COUNT(outputs); k++)
            worst = fmax(worst, fabs(whole[outputs[k]] - reference(filter, in, outputs[k])));
    }
    ck_assert_msg(worst < 1e-6, "%g, with %d taps at %d/%d", worst, filter->tap_count, filter->up,
                  filter->down);
    free(whole);
    free(pieces);
}

START_TEST(resampling_is_the_sum_of_its_taps_however_it_is_cut)
{
    static const struct {
        int kind;
        int32_t from, to;
    } cases[] = {
        {BFLY_RESAMPLER_LIVE, 8000, 16000},        {BFLY_RESAMPLER_LIVE, 192000, 8000},
        {BFLY_RESAMPLER_FFMPEG, 44100, 16000},     {BFLY_RESAMPLER_FFMPEG, 384000, 8000},
        {BFLY_RESAMPLER_FFMPEG, 16000, 22050},     {BFLY_RESAMPLER_TORCHAUDIO, 48000, 16000},
        {BFLY_RESAMPLER_TORCHAUDIO, 16000, 24000}, {BFLY_RESAMPLER_TORCHAUDIO, 9601, 1200},
    };
    static float in[LENGTH];
    uint64_t seed = 1;
    for (int i = 0; i < LENGTH; i++)
        in[i] = test_noise(&seed);
    bfly_device *device = test_device_open(_i);
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        bfly_polyphase *table = NULL;
        ASSERT_OK(bfly_polyphase_create(cases[i].kind, cases[i].from, cases[i].to,
                                        bfly_cpu_resampling_kernel(device), &table, &test_error));
        check_filter(table, in, &seed);
        bfly_polyphase_release(table);
    }
    device->backend->close(device);
}
END_TEST

TEST_SUITE(resampling_kernels)
{
    ADD_DEVICE_TEST(tests, resampling_is_the_sum_of_its_taps_however_it_is_cut);
}
