/* Calibration on two voices, judged on a third by the features that a client would get. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/train/audio/response.h"
#include "tests/unit/train/job.h"
#include "tests/unit/train/sound.h"

enum {
    SYLLABLE = 2000,
    STRANGER = 99, /* the seed of the third voice */
};

typedef const sound *channel(const sound *clean);

static bfly_train_clip clips[4];
static char text[256];

static job calibration(const char *preset, const char *more, channel *first, channel *second)
{
    const sound *voices[] = {sound_voice(1, SYLLABLE), sound_voice(2, SYLLABLE)};
    clips[0] = sound_clip(voices[1], "b.flac", BFLY_ROLE_TARGET);
    clips[1] = sound_clip(first(voices[0]), "a.wav", BFLY_ROLE_INPUT);
    clips[2] = sound_clip(second(voices[1]), "b.wav", BFLY_ROLE_INPUT);
    clips[3] = sound_clip(voices[0], "a.flac", BFLY_ROLE_TARGET);
    snprintf(text, sizeof text, "preset=%s feature-rate=16000 fmax=0 steps=150 batch=16 %s", preset,
             more);
    return (job){"calibrate", text, .data = {clips, 4}};
}

/* The share of a stranger's error that the job's model removes. */
static double error_cut(const job *j, channel *through)
{
    const sound *voice = sound_voice(STRANGER, SYLLABLE);
    const sound *input = through(voice);
    return 1 - feature_error(j->options.preset, &j->result->model, input, voice) /
                   feature_error(j->options.preset, NULL, input, voice);
}

static void finish(job *j)
{
    job_close(j);
    sounds_free();
}

START_TEST(every_preset_is_calibrated)
{
    const bfly_preset *preset = &bfly_preset_table[_i];
    if (!(preset->outputs & BFLY_MEL))
        return;
    job j = calibration(preset->name, "", sound_handset, sound_handset);
    ASSERT_OK(job_run(&j));
    double cut = error_cut(&j, sound_handset);
    if (j.options.front_end.normalize) /* which removes most of a channel by itself */
        ck_assert_double_ge(cut, 0);
    else
        ck_assert_msg(cut > 0.9, "%s: %g", preset->name, cut);
    ck_assert_msg(!j.result->objected, "%s", preset->name);
    ck_assert(!j.result->model.tensors[BFLY_TENSOR_ENCODER_TWIDDLES]);
    ck_assert(strstr(j.result->model.front_end, "feature-rate=16000"));
    finish(&j);
}
END_TEST

static const sound *late(const sound *clean)
{
    return sound_delayed(clean, 1234, 0.5F);
}

static const sound *early_and_inverted(const sound *clean)
{
    return sound_delayed(clean, -7000, -0.5F);
}

START_TEST(delays_of_either_sign_are_removed)
{
    job j = calibration("kaldi", "", late, early_and_inverted);
    ASSERT_OK(job_run(&j));
    const json_t *delays = json_object_get(j.report, "delays");
    ck_assert_double_eq(number_in(json_array_get(delays, 0), "samples"), 1234);
    ck_assert_double_eq(number_in(json_array_get(delays, 1), "samples"), -7000);
    ck_assert_double_eq_tol(number_in(j.report, "no_model_error"), 20 * log10(2), 1e-3);
    ck_assert_double_lt(j.result->error, 0.01);
    ck_assert_str_eq(j.notes, "");
    finish(&j);
}
END_TEST

static const sound *another_voice(const sound *clean)
{
    (void)clean;
    return sound_voice(STRANGER, SYLLABLE + 100);
}

START_TEST(a_pair_that_does_not_line_up_is_named_and_left_out)
{
    job j = calibration("kaldi", "", sound_handset, another_voice);
    ASSERT_OK(job_run(&j));
    ck_assert_msg(strstr(j.notes, "1 of the 2 pairs, such as \"b.wav\""), "%s", j.notes);
    ck_assert_double_gt(error_cut(&j, sound_handset), 0.9);
    finish(&j);
}
END_TEST

START_TEST(pairs_that_all_fail_to_line_up_give_no_model)
{
    job j = calibration("kaldi", "swap-every=10", another_voice, another_voice);
    ASSERT_FAILS(job_run(&j), BFLY_INVALID, "2 of the 2 pairs");
    ck_assert_int_eq(j.model_count, 0);
    finish(&j);
}
END_TEST

static const sound *noisy_handset(const sound *clean)
{
    return sound_noisy(sound_handset(clean), 25);
}

static const json_t *highest_lost_bands(const job *j)
{
    const json_t *runs = json_object_get(j->report, "unrecovered_bands");
    ck_assert(strstr(j->notes, "could not be recovered"));
    return json_array_get(runs, json_array_size(runs) - 1);
}

START_TEST(bands_lost_to_noise_are_reported)
{
    job j = calibration("kaldi", "", noisy_handset, noisy_handset);
    ASSERT_OK(job_run(&j));
    ck_assert_double_gt(error_cut(&j, noisy_handset), 0.2);
    ck_assert_double_gt(number_in(highest_lost_bands(&j), "low_hz"), 1500);
    ck_assert_double_eq(number_in(highest_lost_bands(&j), "high_hz"), 8000);
    finish(&j);
}
END_TEST

START_TEST(bands_above_a_narrow_input_are_reported)
{
    job j = calibration("whisper", "", sound_at_half_rate, sound_at_half_rate);
    ASSERT_OK(job_run(&j));
    ck_assert_double_lt(j.result->error, number_in(j.report, "no_model_error"));
    ck_assert_double_eq_tol(number_in(highest_lost_bands(&j), "low_hz"), 3800, 300);
    finish(&j);
}
END_TEST

static const sound *faint(const sound *clean)
{
    return sound_delayed(clean, 0, 0.02F);
}

START_TEST(gains_are_capped)
{
    job j = calibration("whisper", "max-gain=20", faint, faint);
    ASSERT_OK(job_run(&j));
    float highest = 0;
    for (int i = 0; i < 2 * 400; i++)
        highest = fmaxf(highest, j.result->model.tensors[BFLY_TENSOR_FREQ_MASK][i]);
    ck_assert(highest > 9 && highest <= 10);
    ck_assert(!j.result->objected);
    ck_assert(json_is_true(json_object_get(highest_lost_bands(&j), "gain_capped")));
    finish(&j);
}
END_TEST

static const sound *untouched(const sound *clean)
{
    return clean;
}

START_TEST(the_result_is_never_worse_than_no_model)
{
    job j = calibration("kaldi", "twiddles=on lr=0.3", untouched, untouched);
    ASSERT_OK(job_run(&j));
    ck_assert(strstr(j.notes, "changes nothing"));
    ck_assert_double_eq(j.result->error, 0);
    finish(&j);
}
END_TEST

START_TEST(twiddles_learn_on_request_and_a_model_goes_on)
{
    job first = calibration("kaldi", "twiddles=on", sound_handset, sound_handset);
    ASSERT_OK(job_run(&first));
    ck_assert_double_gt(error_cut(&first, sound_handset), 0.9);
    const float *learned = first.result->model.tensors[BFLY_TENSOR_ENCODER_TWIDDLES];
    ck_assert(learned && learned[1] != 0);

    job second = {"calibrate", "init=first steps=1 lr=1e-6", first.data,
                  .start = &first.result->model};
    ASSERT_OK(job_run(&second));
    ck_assert_double_eq_tol(second.result->error, first.result->error, 1e-3);
    ck_assert_mem_eq(second.result->model.tensors[BFLY_TENSOR_ENCODER_TWIDDLES], learned,
                     bfly_tensor_length(BFLY_TENSOR_TWIDDLES, 512) * sizeof *learned);
    job_close(&second);
    finish(&first);
}
END_TEST

START_TEST(unrelated_sets_match_in_the_mean)
{
    job j = calibration("whisper", "unpaired=on", sound_handset, sound_handset);
    for (size_t i = 0; i < BFLY_COUNT(clips); i++) {
        const sound *voice = sound_voice(10 + i, SYLLABLE / 4);
        bool input = clips[i].role == BFLY_ROLE_INPUT;
        clips[i] =
            sound_clip(input ? sound_handset(voice) : voice, input ? "x" : "y", clips[i].role);
    }
    ASSERT_OK(job_run(&j));
    ck_assert_double_gt(error_cut(&j, sound_handset), 0.8);
    ck_assert(!j.result->objected);
    finish(&j);
}
END_TEST

static const sound *noisy(const sound *clean)
{
    return sound_noisy(clean, 5);
}

static const sound *quiet_and_noisy(const sound *clean)
{
    return sound_delayed(noisy(clean), 0, 0.1F);
}

static const sound *faint_with_a_hiss(const sound *clean)
{
    return sound_delayed(sound_noisy(clean, 20), 0, 0.01F);
}

static const sound *very_noisy_handset(const sound *clean)
{
    return noisy(sound_handset(clean));
}

static const sound *hissing_handset(const sound *clean)
{
    return sound_noisy(sound_handset(clean), 45);
}

static const sound *clipped(const sound *clean)
{
    return sound_clipped(clean, 0.03F);
}

static const struct {
    channel *through;
    const char *preset;
    bool harmful;
    double least_share, most_share; /* of the error, that a filter explains */
} troubles[] = {
    {sound_handset, "kaldi", false, 0.9, 1},
    {faint, "whisper", false, 0.99, 1},
    {hissing_handset, "kaldi", false, 0.5, 0.95},
    {sound_at_half_rate, "whisper", false, 0.3, 1},
    {clipped, "kaldi", false, 0, 0.2},
    {noisy, "kaldi", true, 0, 0.05},
    {noisy, "hifigan", true, 0, 0.05},
    {noisy, "nemo", false, 0, 0.2},
    {quiet_and_noisy, "kaldi", true, 0.3, 0.8},
    {faint_with_a_hiss, "kaldi", false, 0.7, 1},
    {very_noisy_handset, "whisper", true, 0, 0.3},
    {sound_reverberant, "whisper", true, 0, 0.4},
};

START_TEST(what_is_no_filter_is_reported_and_objected_to)
{
    job j = calibration(troubles[_i].preset, "", troubles[_i].through, troubles[_i].through);
    ASSERT_OK(job_run(&j));
    double whole = number_in(j.report, "no_model_error");
    double share = number_in(j.report, "explained_error") / whole;
    ck_assert_double_eq_tol(number_in(j.report, "unexplained_error"), (1 - share) * whole, 1e-6);
    ck_assert_msg(share >= troubles[_i].least_share && share <= troubles[_i].most_share, "%g",
                  share);
    ck_assert_int_eq(j.result->objected, troubles[_i].harmful);
    ck_assert_int_eq(strstr(j.notes, "a fixed filter explains only") != NULL, share < 0.5);
    finish(&j);
}
END_TEST

/* Noise comes with no filter, so all that the gains do is distortion. */
START_TEST(distortion_is_the_gain_that_no_filter_calls_for)
{
    job j = calibration("kaldi", "swap-every=100", noisy, noisy);
    j.resume_every = 1000;
    ASSERT_OK(job_run(&j));
    bfly_checkpoint gains = j.result->model;
    gains.tensors[BFLY_TENSOR_DENOISE_BIAS] = NULL;
    const sound *hiss = sound_noisy(sound_voice(STRANGER, SYLLABLE), -20);
    ck_assert_double_eq_tol(number_in(j.report, "distortion"),
                            10 * M_LOG10E * feature_error("kaldi", &gains, hiss, hiss), 1);
    ck_assert_double_lt(number_in(j.report, "straightened"), 1);
    ck_assert(j.models[0].role == BFLY_MODEL_INTERMEDIATE && j.models[0].objected);
    finish(&j);
}
END_TEST

START_TEST(unpaired_noise_is_no_filter_where_bands_are_normalised)
{
    job j = calibration("nemo", "unpaired=on", noisy, noisy);
    const sound *voice = sound_with_pauses(sound_voice(1, SYLLABLE));
    clips[0] = sound_clip(voice, "a", BFLY_ROLE_TARGET);
    clips[1] = sound_clip(noisy(voice), "a", BFLY_ROLE_INPUT);
    j.data.clip_count = 2;
    ASSERT_OK(job_run(&j));
    ck_assert(strstr(j.notes, "a fixed filter explains only"));
    ck_assert(!j.result->objected);
    finish(&j);
}
END_TEST

START_TEST(bands_that_the_targets_have_lost_may_be_cut)
{
    job j = calibration(_i ? "whisper" : "kaldi", "", faint, faint);
    const sound *voice = sound_with_pauses(sound_voice(1, SYLLABLE));
    clips[0] = sound_clip(sound_at_half_rate(voice), "a", BFLY_ROLE_TARGET);
    clips[1] = sound_clip(voice, "a", BFLY_ROLE_INPUT);
    j.data.clip_count = 2;
    ASSERT_OK(job_run(&j));
    ck_assert_double_gt(number_in(j.report, "error_cut"), 0.5);
    ck_assert(!j.result->objected);
    finish(&j);
}
END_TEST

/* Measured on speech: a high-pass in a room, which helps, and a low-pass with noise, which hurts.
 */
START_TEST(straightening_that_lowers_the_error_earns_more_distortion)
{
    bfly_filter_fit fit = {.explained = 13.1, .straightened = 13.6, .distortion = 5};
    ck_assert(!bfly_filter_fit_is_harmful(&fit, BFLY_PAIRED));
    fit.explained /= 2;
    ck_assert(bfly_filter_fit_is_harmful(&fit, BFLY_PAIRED));
    fit = (bfly_filter_fit){.explained = 3.4, .straightened = 5.6, .distortion = 2.6};
    ck_assert(bfly_filter_fit_is_harmful(&fit, BFLY_PAIRED));
    fit.explained += 20; /* as from a quieter input */
    ck_assert(bfly_filter_fit_is_harmful(&fit, BFLY_PAIRED));
}
END_TEST

static json_t *evaluate(const bfly_checkpoint *model, size_t clip_count)
{
    char *json = NULL;
    ASSERT_OK(bfly_train_evaluate(model, NULL, &(bfly_train_data){clips, clip_count}, NULL, &json,
                                  &test_error));
    json_t *object = json_loads(json, 0, NULL);
    free(json);
    return object;
}

START_TEST(a_bias_that_copies_the_targets_noise_is_objected_to)
{
    job j = calibration(_i ? "whisper" : "kaldi", "", faint, faint);
    const sound *voice = sound_with_pauses(sound_voice(1, SYLLABLE));
    clips[0] = sound_clip(noisy(voice), "a", BFLY_ROLE_TARGET);
    clips[1] = sound_clip(voice, "a", BFLY_ROLE_INPUT);
    j.data.clip_count = 2;
    ASSERT_OK(job_run(&j));
    ck_assert(j.result->objected);
    ck_assert_double_gt(number_in(j.report, "added_noise"), number_in(j.report, "explained_error"));
    ck_assert(strstr(j.notes, "a fixed filter explains only"));

    bfly_checkpoint normalised = j.result->model;
    char *setting = strstr(normalised.front_end, "normalize=none");
    ck_assert_ptr_nonnull(setting);
    memcpy(setting, "normalize=per-mel", sizeof "normalize=per-mel");
    json_t *reports[] = {evaluate(&j.result->model, 2), evaluate(&normalised, 2)};
    ck_assert_double_eq_tol(number_in(reports[1], "added_noise"),
                            number_in(reports[0], "added_noise"), 1e-3);
    for (size_t i = 0; i < BFLY_COUNT(reports); i++)
        json_decref(reports[i]);
    finish(&j);
}
END_TEST

START_TEST(noise_is_objected_to_without_a_search_for_delays)
{
    job j = calibration("whisper", _i ? "unpaired=on" : "max-delay=0", noisy, noisy);
    const sound *voice = sound_with_pauses(sound_voice(1, SYLLABLE));
    bool has_noise = _i < 2;
    clips[0] = sound_clip(voice, "a", BFLY_ROLE_TARGET);
    clips[1] = sound_clip(has_noise ? noisy(voice) : faint(voice), "a", BFLY_ROLE_INPUT);
    j.data.clip_count = 2;
    ASSERT_OK(job_run(&j));
    ck_assert_int_eq(j.result->objected, has_noise);
    finish(&j);
}
END_TEST

START_TEST(only_a_bias_lets_gains_distort_bands_that_are_normalised)
{
    job j = calibration("nemo", "", noisy, noisy);
    ASSERT_OK(job_run(&j));
    static float bias[2 * 512] = {1};
    bfly_checkpoint model = j.result->model;
    for (size_t i = 0; i < BFLY_COUNT(bias); i++)
        model.tensors[BFLY_TENSOR_FREQ_MASK][i] = 0.1F;
    model.tensors[BFLY_TENSOR_DENOISE_BIAS] = _i ? bias : NULL;
    json_t *report = evaluate(&model, BFLY_COUNT(clips));
    ck_assert_int_eq(number_in(report, "distortion") > 3, _i);
    json_decref(report);
    finish(&j);
}
END_TEST

START_TEST(evaluation_gives_the_served_error_in_decibels)
{
    const double decibels_per_unit = 40; /* of Whisper's features */
    job j = calibration("whisper", "", sound_handset, sound_handset);
    ASSERT_OK(job_run(&j));
    const bfly_checkpoint *model = &j.result->model;
    const sound *voice = sound_voice(STRANGER, SYLLABLE);
    const sound *input = sound_noisy(voice, 30);
    clips[0] = sound_clip(input, "phone.wav", BFLY_ROLE_INPUT);
    clips[1] = sound_clip(voice, "studio.wav", BFLY_ROLE_TARGET);

    json_t *reports[] = {evaluate(model, 2), evaluate(model, 1), evaluate(model, 0)};
    ck_assert_double_eq_tol(number_in(reports[0], "held_out_error"),
                            decibels_per_unit * feature_error("whisper", model, input, voice),
                            1e-3);
    ck_assert_double_eq_tol(number_in(reports[0], "no_model_error"),
                            decibels_per_unit * feature_error("whisper", NULL, input, voice), 1e-3);
    ck_assert_double_eq_tol(number_in(reports[1], "held_out_error"),
                            decibels_per_unit * feature_error("whisper", model, input, input),
                            1e-3);
    ck_assert_double_lt(number_in(reports[2], "inverse_error"), 1e-6);
    for (size_t i = 0; i < BFLY_COUNT(reports); i++)
        json_decref(reports[i]);
    finish(&j);
}
END_TEST

TEST_SUITE(calibrate)
{
    tcase_add_loop_test(tests, every_preset_is_calibrated, 0, (int)bfly_preset_count);
    tcase_add_test(tests, delays_of_either_sign_are_removed);
    tcase_add_test(tests, a_pair_that_does_not_line_up_is_named_and_left_out);
    tcase_add_test(tests, pairs_that_all_fail_to_line_up_give_no_model);
    tcase_add_test(tests, bands_lost_to_noise_are_reported);
    tcase_add_test(tests, bands_above_a_narrow_input_are_reported);
    tcase_add_test(tests, gains_are_capped);
    tcase_add_test(tests, the_result_is_never_worse_than_no_model);
    tcase_add_test(tests, twiddles_learn_on_request_and_a_model_goes_on);
    tcase_add_test(tests, unrelated_sets_match_in_the_mean);
    tcase_add_loop_test(tests, what_is_no_filter_is_reported_and_objected_to, 0,
                        BFLY_COUNT(troubles));
    tcase_add_test(tests, distortion_is_the_gain_that_no_filter_calls_for);
    tcase_add_test(tests, unpaired_noise_is_no_filter_where_bands_are_normalised);
    tcase_add_loop_test(tests, only_a_bias_lets_gains_distort_bands_that_are_normalised, 0, 2);
    tcase_add_loop_test(tests, bands_that_the_targets_have_lost_may_be_cut, 0, 2);
    tcase_add_test(tests, straightening_that_lowers_the_error_earns_more_distortion);
    tcase_add_loop_test(tests, a_bias_that_copies_the_targets_noise_is_objected_to, 0, 2);
    tcase_add_loop_test(tests, noise_is_objected_to_without_a_search_for_delays, 0, 3);
    tcase_add_test(tests, evaluation_gives_the_served_error_in_decibels);
}
