/* However a pass is cut, and whatever it leaves out as padding, it gives the frames of the clip
 * with its zeros written out. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/cpu/cpu.h"
#include "core/engine/batch.h"
#include "core/engine/clips.h"
#include "core/engine/runner.h"
#include "tests/unit/runner.h"

enum {
    RATE = 16000,
    PADDED = 4000, /* samples, which are also a segment of 0.25 s */
    MOST_CLIPS = 3,
};

static bfly_device *device;

static void set_up(void)
{
    ASSERT_OK(bfly_cpu_open(NULL, NULL, &device, &test_error));
}

static void tear_down(void)
{
    device->backend->close(device);
}

static const struct {
    bfly_output output;
    const char *preset, *overrides;
} cases[] = {
    {BFLY_MEL, "whisper", ""},
    {BFLY_MEL, "nemo", ""},
    {BFLY_MEL, "kaldi", ""},
    {BFLY_MEL, "icefall", ""},
    {BFLY_MEL, "rlx", "hop=700"},
    {BFLY_MEL, "nemo", "edges=reflect pad=1500 window=none"},
    {BFLY_MEL, "nemo", "edges=mirror hop=37 window=none n-fft=551"},
    {BFLY_SPECTRUM, "stft",
     "kind=complex window=none n-fft=16 hop=1 edges=reflect preemphasis=1 "
     "preemphasis-span=clip"},
    {BFLY_SPECTRUM, "stft", "n-fft=64 win=9 edges=reflect pad=5000"},
};

static bfly_runner open_runner(int index, const char *padding)
{
    char overrides[256];
    snprintf(overrides, sizeof overrides, "%s %s", cases[index].overrides, padding);
    bfly_settings_request request = {cases[index].output, cases[index].preset, overrides,
                                     .input_rate = RATE};
    bfly_settings settings;
    bfly_runner runner;
    ASSERT_OK(bfly_settings_resolve(&request, &settings, &test_error));
    ASSERT_OK(bfly_runner_open(&runner, device, &settings, NULL, &test_error));
    return runner;
}

/* Gives the number of frames that were computed. */
static int64_t run_slices(bfly_runner *runner, bfly_pass *pass, int64_t most)
{
    while (!pass->prepared)
        ASSERT_OK(bfly_pass_prepare(pass, &test_error));
    int64_t computed = 0;
    while (!bfly_pass_is_handed_out(pass)) {
        bfly_slice slice = bfly_pass_slice(pass, most);
        bfly_batch batch;
        bfly_batch_begin(&batch, pass->extractor, runner->executor);
        bfly_batch_add(&batch, &slice);
        bfly_batch_end(&batch);
        bfly_pass_return(&slice);
        computed += slice.count;
        if (slice.count > most)
            ck_abort_msg("a slice is too large");
    }
    return computed;
}

/* The same, for a whole pass. */
static int64_t run_in_slices(bfly_runner *runner, const float *samples, int64_t clip_count,
                             int64_t length, int64_t most, float *result)
{
    const bfly_extractor *extractor = &runner->extractor;
    bfly_pcm pcm = {BFLY_F32, RATE, .channels = 1};
    bfly_clips clips = {{pcm, RATE, NULL}, (const uint8_t *)samples, clip_count, .length = length};
    bfly_clip_pass clip;
    bfly_pass *pass = &clip.base;
    bfly_clip_pass_start(&clip, extractor, &clips, result);
    int64_t computed = run_slices(runner, pass, most);
    ASSERT_OK(bfly_pass_finish(pass, &test_error));
    ck_assert(computed ==
              (int64_t)bfly_clips_sizes(&extractor->plan->settings, &clips).computed_frames);
    bfly_clip_pass_clear(&clip);
    return computed;
}

/* With pad-to there are that many clips of `length`. With segment, only the last is that short. */
static void check_padding(int index, bool segments, int64_t clip_count, int64_t length)
{
    static float samples[MOST_CLIPS * PADDED];
    uint64_t seed = (uint64_t)length;
    for (size_t i = 0; i < BFLY_COUNT(samples); i++)
        samples[i] = test_noise(&seed);
    bfly_runner plain = open_runner(index, "");
    bfly_runner padding = open_runner(index, segments ? "segment=0.25" : "pad-to=4000");
    size_t floats = (size_t)(bfly_frame_count(&plain.extractor.plan->settings, PADDED) *
                             plain.extractor.frame_floats);
    size_t size = (size_t)clip_count * floats * sizeof(float);
    float *expected = malloc(size);
    float *got = malloc(size);
    for (int64_t clip = 0; clip < clip_count; clip++) {
        float written_out[PADDED] = {0};
        int64_t held = segments && clip < clip_count - 1 ? PADDED : length;
        memcpy(written_out, samples + clip * (segments ? PADDED : length),
               (size_t)held * sizeof(float));
        ASSERT_OK(bfly_runner_compute(&plain, BFLY_F32, written_out, PADDED,
                                      expected + (size_t)clip * floats, NULL, &test_error));
    }

    static const int64_t slices[] = {7, 32, INT64_MAX};
    for (size_t i = 0; i < BFLY_COUNT(slices); i++) {
        memset(got, 0xff, size);
        run_in_slices(&padding, samples, segments ? 1 : clip_count,
                      segments ? (clip_count - 1) * PADDED + length : length, slices[i], got);
        ck_assert_msg(memcmp((void *)got, (void *)expected, size) == 0,
                      "%d clips of %d samples, in slices of %d", (int)clip_count, (int)length,
                      (int)slices[i]);
    }
    free(expected);
    free(got);
    bfly_runner_close(&plain);
    bfly_runner_close(&padding);
}

START_TEST(padding_has_the_bits_of_zeros)
{
    /* Some end just where a frame starts, and some within reach of the far edge. */
    static const int64_t lengths[] = {1,    279,  280,  281,  320,  1600,
                                      2499, 3790, 3991, 3992, 3999, PADDED};
    check_padding(_i, false, 1, 0);
    for (size_t i = 0; i < BFLY_COUNT(lengths); i++)
        for (int64_t clip_count = 1; clip_count <= MOST_CLIPS; clip_count += MOST_CLIPS - 1)
            for (int segments = 0; segments < 2; segments++)
                check_padding(_i, segments, clip_count, lengths[i]);
}
END_TEST

START_TEST(only_one_frame_of_padding_is_transformed)
{
    static float samples[3 * RATE];
    static float frames[3000][80];
    bfly_runner runner = open_runner(0, "pad-to=480000");
    /* Frames are centred, so two more than 300 reach back into the audio. */
    ck_assert_int_eq(run_in_slices(&runner, samples, 1, BFLY_COUNT(samples), 512, frames[0]), 303);
    bfly_runner_close(&runner);
}
END_TEST

/* Long padding is left out of the slices, and goes in steps. A pass may start again at any. */
START_TEST(long_padding_is_filled_in_steps)
{
    enum {
        LONG = 2000000,
        CLIPS = 2
    };
    float *samples = calloc(LONG, sizeof(float));
    uint64_t seed = 1;
    for (int i = 0; i < PADDED; i++)
        samples[i] = test_noise(&seed);
    bfly_runner plain = open_runner(_i / 2, "");
    bfly_runner padding = open_runner(_i / 2, "pad-to=2000000");
    const bfly_extractor *extractor = &padding.extractor;
    size_t floats = (size_t)(bfly_frame_count(&extractor->plan->settings, LONG) * 80);
    float *expected = malloc(floats * sizeof(float));
    float *got = malloc(CLIPS * floats * sizeof(float));
    ASSERT_OK(bfly_runner_compute(&plain, BFLY_F32, samples, LONG, expected, NULL, &test_error));

    memcpy(samples + PADDED, samples, PADDED * sizeof(float));
    bfly_pcm pcm = {BFLY_F32, RATE, .channels = 1};
    bfly_clips clips = {
        {pcm, RATE, NULL}, (const uint8_t *)samples, CLIPS, PADDED, .has_axis = true};
    bfly_clip_pass clip;
    bfly_pass *pass = &clip.base;
    bfly_clip_pass_start(&clip, extractor, &clips, got);
    int64_t most = _i % 2 ? 7 : 512;
    run_slices(&padding, pass, most);
    bfly_pass_fill(pass);
    bfly_pass_move(pass, extractor);

    memset(got, 0xff, CLIPS * floats * sizeof(float));
    run_slices(&padding, pass, most);
    for (size_t step = 1; bfly_pass_needs_fill(pass); step++) {
        ck_assert(isnan(got[(step - 1) * BFLY_STEP_FLOATS + floats / 100]));
        bfly_pass_fill(pass);
    }
    ck_assert(!isnan(got[CLIPS * floats - BFLY_STEP_FLOATS - 1]));
    ASSERT_OK(bfly_pass_finish(pass, &test_error));
    for (size_t i = 0; i < CLIPS; i++)
        ck_assert(memcmp((void *)(got + i * floats), (void *)expected, floats * sizeof *got) == 0);
    bfly_clip_pass_clear(&clip);
    free(samples);
    free(expected);
    free(got);
    bfly_runner_close(&plain);
    bfly_runner_close(&padding);
}
END_TEST

START_TEST(a_steep_ratio_is_resampled_beforehand_in_steps)
{
    const bool is_steep = _i;
    const int32_t rate = is_steep ? 48 * RATE : 3 * RATE;
    bfly_settings_request request = {BFLY_MEL, "kaldi", "resampler=ffmpeg", .input_rate = rate};
    bfly_settings settings;
    bfly_extractor extractor;
    ASSERT_OK(bfly_settings_resolve(&request, &settings, &test_error));
    ASSERT_OK(bfly_extractor_open(&extractor, &settings, rate, NULL, device, &test_error));

    static const int16_t silence[2 * BFLY_STEP_SAMPLES];
    bfly_pcm pcm = {BFLY_S16, rate, .channels = 1};
    bfly_clips clips = {bfly_extractor_conversion(&extractor, &pcm), (const uint8_t *)silence, 1,
                        .length = BFLY_COUNT(silence)};
    bfly_clip_pass clip;
    bfly_clip_pass_start(&clip, &extractor, &clips, NULL);
    ASSERT_OK(bfly_pass_prepare(&clip.base, &test_error));
    ck_assert_int_eq(clip.base.prepared, !is_steep);
    bfly_clip_pass_clear(&clip);
    bfly_extractor_close(&extractor);
}
END_TEST

TEST_SUITE(passes)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, padding_has_the_bits_of_zeros, 0, BFLY_COUNT(cases));
    tcase_add_test(tests, only_one_frame_of_padding_is_transformed);
    tcase_add_loop_test(tests, long_padding_is_filled_in_steps, 0, 6);
    tcase_add_loop_test(tests, a_steep_ratio_is_resampled_beforehand_in_steps, 0, 2);
}
