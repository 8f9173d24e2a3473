/* Lengths that are given as durations, and the frames that count as valid. */
#include "core/frontend/extent.h"
#include "tests/unit/runner.h"

static bfly_status resolve(const char *preset, const char *overrides, bfly_settings *settings)
{
    bool is_welch = strcmp(preset, "scipy") == 0;
    bfly_settings_request request = {.outputs = is_welch ? BFLY_PSD : BFLY_MEL,
                                     .preset = preset,
                                     .overrides = overrides,
                                     .input_rate = 44100};
    return bfly_settings_resolve(&request, settings, &test_error);
}

static const struct {
    const char *preset, *timed, *counted;
} durations[] = {
    {"whisper", "win=25ms hop=10ms", ""},
    {"whisper", "feature-rate=24000 win=25ms", "feature-rate=24000 n-fft=600 win=600"},
    {"whisper", "pad-to=30s", "pad-to=480000"},
    {"kaldi", "win=25ms hop=0.01s", ""},
    {"kaldi", "feature-rate=11025 win=25ms", "feature-rate=11025 n-fft=512 win=275"},
    {"kaldi", "feature-rate=44100 win=25ms", "feature-rate=44100 n-fft=2048 win=1102"},
    {"kaldi", "n-fft=64ms win=25ms", "n-fft=1024"},
    {"kaldi", "win=10ms win=300", "win=300"},
    {"kaldi", "min-samples=0.5s lookahead=0ms", "min-samples=8000"},
    {"hifigan", "hop=11.609977324263039ms", ""},
    {"scipy", "win=1s overlap=250ms", "n-fft=44100 overlap=11025"},
};

START_TEST(durations_resolve_to_samples)
{
    bfly_settings timed, counted;
    ASSERT_OK(resolve(durations[_i].preset, durations[_i].timed, &timed));
    ASSERT_OK(resolve(durations[_i].preset, durations[_i].counted, &counted));
    ck_assert_mem_eq(&timed, &counted, sizeof timed);
}
END_TEST

static const char *const refusals[][2] = {
    {"hop=0.01ms", "is 0 samples at 16000 Hz"},
    {"win=9s", "is 144000 samples"},
    {"win=-1ms", "a duration such as 25ms"},
    {"win=ms", "a duration such as 25ms"},
    {"win=s", "a duration such as 25ms"},
    {"win=nans", "a duration such as 25ms"},
    {"pad-to=1e9s", "of up to 2000s"},
    {"n-mels=5ms", "whole number"},
    {"n-fft=512 win=40ms", "win (640) is longer"},
    {"pad-side=start", "pad-side has no effect"},
    {"edges=complete pad=3", "pad has no effect"},
    {"edges=mirror lookahead=1", "lookahead has no effect"},
    {"pad-with=repeats", "without pad-to or segment"},
    {"pad-to=900 min-samples=9", "min-samples has no effect"},
    {"segment=1 pad-multiple=9", "pad-multiple has no effect"},
    {"window-beta=3", "without a Kaiser window"},
    {"dither-seed=3", "without dither"},
    {"blank=padding", "blank has no effect"},
    {"blank=padding pad-to=900 normalize=per-mel", "set blank=none"},
    {"blank=last round-frames=2", "use frames-multiple"},
};

START_TEST(contradictions_are_refused)
{
    bfly_settings settings;
    ASSERT_FAILS(resolve("kaldi", refusals[_i][0], &settings), BFLY_INVALID, refusals[_i][1]);
}
END_TEST

#define GEMMA "lookahead=1 pad-multiple=128 "
#define GEMMA_4 GEMMA "win=320 edges=zeros pad=160 pad-side=start blank=padding"

/* As the attention masks of transformers' extractors have them. */
static const struct {
    const char *preset, *overrides;
    int64_t length, frames, valid;
} masks[] = {
    {"whisper", "pad-to=30s", 16000, 3000, 100},
    {"whisper", "pad-to=30s", 16001, 3000, 101},
    {"whisper", "pad-to=30s", 500000, 3000, 3000},
    {"whisper", "", 16001, 100, 100},
    {"whisper", "min-samples=8000", 300, 50, 50},
    {"whisper", "min-samples=8000", 0, 50, 50},
    {"whisper", "round-frames=2", 16160, 102, 102},
    {"whisper", "round-frames=2 pad-to=2s", 16001, 200, 100},
    {"nemo", "pad-to=2s", 16001, 200, 100},
    {"kaldi", "pad-to=2s", 16001, 198, 98},
    {"kaldi", "pad-to=2s", 399, 198, 0},
    {"kaldi", "pad-to=2s pad-with=repeats", 15000, 198, 186},
    {"kaldi", GEMMA "win=512", 650, 2, 2},
    {"kaldi", GEMMA_4, 300, 2, 1},
};

START_TEST(valid_frames_are_those_of_the_masks)
{
    bfly_settings settings;
    ASSERT_OK(resolve(masks[_i].preset, masks[_i].overrides, &settings));
    bfly_extent extent = bfly_extent_of_clips(&settings, NULL, BFLY_F32, 2, masks[_i].length);
    ck_assert_int_eq(extent.frame_count, masks[_i].frames);
    ck_assert_int_eq(bfly_extent_valid_frames(&settings, &extent, 1), masks[_i].valid);
}
END_TEST

TEST_SUITE(lengths)
{
    tcase_add_loop_test(tests, durations_resolve_to_samples, 0, BFLY_COUNT(durations));
    tcase_add_loop_test(tests, contradictions_are_refused, 0, BFLY_COUNT(refusals));
    tcase_add_loop_test(tests, valid_frames_are_those_of_the_masks, 0, BFLY_COUNT(masks));
}
