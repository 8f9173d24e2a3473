#include <math.h>

#include "core/stages/finisher.h"
#include "core/stages/flow.h"
#include "tests/unit/runner.h"

enum {
    MELS = 150,
    FRAMES = 5000, /* both are more than one block */
};

static float raw[FRAMES][MELS];
static float finished[FRAMES][MELS];

static bfly_settings settings;
static bfly_chain chain;

static void prepare(const char *preset)
{
    bfly_settings_request request = {
        .outputs = BFLY_MEL, .preset = preset, .overrides = "n-mels=150"};
    ASSERT_OK(bfly_settings_resolve(&request, &settings, &test_error));
    uint64_t seed = 1;
    for (int frame = 0; frame < FRAMES; frame++)
        for (int mel = 0; mel < MELS; mel++)
            raw[frame][mel] = mel == 0 ? -16.635532F : 80 * test_noise(&seed) / (float)mel - 5;
    memcpy(finished, raw, sizeof raw);
    bfly_chain_lay_out(&settings, &chain);
}

static void push(bfly_flow *flow, float *frames, int64_t count)
{
    float *place = NULL;
    ck_assert(bfly_flow_reserve(flow, &chain, count, false, frames, &place) && place == frames);
    ck_assert(!bfly_flow_run(flow, &chain, INT64_MAX));
}

START_TEST(normalising_matches_the_formula)
{
    prepare("nemo");
    bfly_finish_in_place(&chain, finished[0], FRAMES, 0);
    int wrong = 0;
    for (int mel = 1; mel < MELS; mel++) {
        double mean = 0;
        double squares = 0;
        for (int frame = 0; frame < FRAMES; frame++)
            mean += (double)raw[frame][mel] / FRAMES;
        for (int frame = 0; frame < FRAMES; frame++)
            squares += pow(raw[frame][mel] - mean, 2);
        double divisor = sqrt(squares / (FRAMES - 1)) + 1e-5;
        for (int frame = 0; frame < FRAMES; frame++)
            wrong += !(fabs(finished[frame][mel] - (raw[frame][mel] - mean) / divisor) < 2e-6);
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert_float_eq(finished[FRAMES / 2][0], 0); /* a silent band stays silent */
}
END_TEST

START_TEST(one_frame_normalises_to_zeros)
{
    prepare("nemo");
    bfly_finish_in_place(&chain, finished[0], 1, 0);
    for (int mel = 0; mel < MELS; mel++)
        ck_assert_float_eq(finished[0][mel], 0);
}
END_TEST

static const char *const presets[] = {"whisper", "librosa", "nemo"};

START_TEST(the_order_of_frames_does_not_matter)
{
    prepare(presets[_i]);
    bfly_finish_in_place(&chain, finished[0], FRAMES, 0);

    bfly_flow *flow = bfly_flow_of_stream(&chain, BFLY_SPAN_PASSES, 0);
    for (int end = FRAMES; end > 0; end -= 7)
        push(flow, raw[BFLY_MAX(end - 7, 0)], BFLY_MIN(end, 7));
    float finisher[BFLY_FINISHER_ROWS * MELS];
    bfly_flow_finisher(flow, &chain, finisher);
    bfly_finisher_apply(finisher, MELS, raw[0], FRAMES, raw[0]);
    ck_assert(memcmp((void *)raw, (void *)finished, sizeof raw) == 0);
    bfly_flow_destroy(flow);
}
END_TEST

START_TEST(a_running_frame_is_the_last_of_the_clip_so_far)
{
    prepare(presets[_i]);
    bfly_flow *flow = bfly_flow_of_stream(&chain, BFLY_SPAN_RUNNING, 0);
    push(flow, finished[0], 40);
    bfly_finish_in_place(&chain, raw[0], 23, 0);
    ck_assert_mem_eq(finished[22], raw[22], sizeof raw[0]);
    bfly_flow_destroy(flow);
}
END_TEST

START_TEST(the_last_frame_can_stand_for_its_repeats)
{
    prepare(presets[_i]);
    for (int frame = 100; frame < FRAMES; frame++)
        memcpy(raw[frame], raw[99], sizeof raw[0]);
    bfly_finish_in_place(&chain, raw[0], FRAMES, 0);
    bfly_finish_in_place(&chain, finished[0], 100, FRAMES - 100);
    ck_assert(memcmp((void *)raw, (void *)finished, 100 * sizeof raw[0]) == 0);
}
END_TEST

TEST_SUITE(stages)
{
    tcase_add_loop_test(tests, the_last_frame_can_stand_for_its_repeats, 0, BFLY_COUNT(presets));
    tcase_add_test(tests, normalising_matches_the_formula);
    tcase_add_test(tests, one_frame_normalises_to_zeros);
    tcase_add_loop_test(tests, the_order_of_frames_does_not_matter, 0, BFLY_COUNT(presets));
    tcase_add_loop_test(tests, a_running_frame_is_the_last_of_the_clip_so_far, 0,
                        BFLY_COUNT(presets));
}
