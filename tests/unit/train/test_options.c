#include <jansson.h>
#include <stdlib.h>

#include "core/base/train_options.h"
#include "tests/unit/runner.h"

static bfly_train_options options;

static bfly_status resolve(const char *kind, const char *text)
{
    bfly_train_request request = {.kind = kind, .options = text};
    return bfly_train_options_resolve(&request, &options, &test_error);
}

START_TEST(defaults_follow_the_kind_and_the_start)
{
    ASSERT_OK(resolve("fft", "init=exact"));
    ck_assert(options.steps == 500 && options.lr == 1e-3 && options.n_fft == 64);
    ck_assert(options.batch == 4 && options.seed == 42 && !options.project);
    ASSERT_OK(resolve("multi", "init=noisy:0.1"));
    ck_assert(options.steps == 10000 && options.batch == 8 && options.lr == 5e-4);
    ck_assert(options.optimizer == BFLY_OPTIMIZER_SGD && options.until_converged);
    ck_assert(options.start == BFLY_START_NOISY && options.start_sigma == 0.1);
    ck_assert(options.size_count == 2 && options.schedule_count == 4);
    ASSERT_OK(resolve("phased", "init=exact joint_steps=7"));
    ck_assert(options.encoder_steps == 300 && options.joint_steps == 7);

    ASSERT_OK(resolve("fft", "batch=3 batch=5"));
    ck_assert(options.start == BFLY_START_RANDOM && options.steps == BFLY_TRAIN_AUTO);
    ck_assert(options.batch == 5 && options.beta1 == 0.7 && options.project);
}
END_TEST

START_TEST(schedules_are_a_list_in_any_case)
{
    ASSERT_OK(resolve("multi", "schedules=Balanced,RR,round-robin,ROUND_ROBIN sizes=32,8,32"));
    ck_assert(options.schedule_count == 2 && options.schedules[0] == BFLY_SCHEDULE_BALANCED &&
              options.schedules[1] == BFLY_SCHEDULE_ROUND_ROBIN);
    ck_assert(options.size_count == 2 && options.sizes[1] == 8 && options.n_fft == 32);
}
END_TEST

START_TEST(audio_kinds_take_a_front_end)
{
    ASSERT_OK(resolve("calibrate", "preset=whisper n-mels=40"));
    ck_assert(options.n_fft == 400 && options.front_end.n_mels == 40);
    ASSERT_OK(resolve("prune", "preset=whisper n-fft=512"));
    ck_assert(options.front_end.n_fft == 512 && options.max_error == 1);

    char front_end[BFLY_SETTINGS_TEXT_SIZE];
    bfly_settings_format(&options.front_end, front_end);
    ASSERT_OK(resolve("calibrate", "init=handset@2"));
    ck_assert(options.start == BFLY_START_MODEL);
    bfly_train_request request = {"calibrate", "init=handset@2", 512, front_end, {0}};
    ASSERT_OK(bfly_train_options_resolve(&request, &options, &test_error));
    ck_assert(options.n_fft == 512 && options.front_end.hop == 160);
    request.options = "init=handset@2 preset=whisper";
    ASSERT_FAILS(bfly_train_options_resolve(&request, &options, &test_error), BFLY_INVALID,
                 "is for n-fft=512");
}
END_TEST

START_TEST(mistakes_are_named)
{
    static const char *const cases[][3] = {
        {"fourier", "", "the kinds are fft, ifft"},
        {"fft", "stpes=4", "no training option \"stpes\""},
        {"fft", "steps", "name=value"},
        {"fft", "steps=1.5", "whole number"},
        {"fft", "lr=nan", "lr must be a number"},
        {"fft", "lr=0", "lr must be a number"},
        {"fft", "optimizer=lion", "sgd|adam|diag"},
        {"fft", "n-fft=400", "power of two"},
        {"fft", "init=noisy", "noisy:SIGMA"},
        {"fft", "init=noisy:-1", "noisy:SIGMA"},
        {"fft", "unpaired=on", "not an option of fft"},
        {"fft", "n-mels=40", "not an option of fft"},
        {"phased", "encoder-steps=0 decoder-steps=0 joint-steps=0", "at least one phase"},
        {"multi", "sizes=64,100", "not \"100\""},
        {"multi", "schedules=single,", "no schedule"},
        {"calibrate", "", "needs a preset"},
        {"calibrate", "preset=whisper twiddles=on", "power of two"},
        {"calibrate", "preset=kaldi init=random", "--twiddles"},
        {"prune", "preset=kaldi max-error=0", "budget"},
    };
    for (size_t i = 0; i < BFLY_COUNT(cases); i++)
        ASSERT_FAILS(resolve(cases[i][0], cases[i][1]), BFLY_INVALID, cases[i][2]);
    ASSERT_FAILS(resolve("fft", "n-fft=131072 batch=129"), BFLY_TOO_LARGE, "the batch to 128");
}
END_TEST

static bfly_status from_json(const char *json, char *text)
{
    return bfly_train_options_from_json(json, strlen(json), text, &test_error);
}

START_TEST(json_gives_options)
{
    char text[BFLY_TRAIN_TEXT_SIZE];
    ASSERT_OK(from_json(
        "\xEF\xBB\xBF{\"sizes\": [16, 32],\r\n\"grad_clip\": 0.1, \"fused\": false}", text));
    ASSERT_OK(resolve("multi", text));
    ck_assert(options.sizes[1] == 32 && options.grad_clip == 0.1 && !options.fused);

    ASSERT_FAILS(from_json("{\n\"steps\": }", text), BFLY_INVALID, "line 2");
    ASSERT_FAILS(from_json("[1]", text), BFLY_INVALID, "JSON object");
    ASSERT_FAILS(from_json("{\"init\": \"exact lr=9\"}", text), BFLY_INVALID, "without spaces");
    ASSERT_FAILS(from_json("{\"lr=9 steps\": 1}", text), BFLY_INVALID, "no training option");
}
END_TEST

START_TEST(reported_options_repeat_the_job)
{
    ASSERT_OK(resolve(bfly_train_kind_table[_i].name,
                      bfly_train_kind_takes_audio(_i) ? "preset=kaldi" : "seed=9007199254740991"));
    bfly_train_options first = options;
    json_t *object = bfly_train_options_to_json(&options);
    char *json = json_dumps(object, 0);
    char text[BFLY_TRAIN_TEXT_SIZE];
    ASSERT_OK(from_json(json, text));
    ASSERT_OK(resolve(bfly_train_kind_table[_i].name, text));
    options.given = first.given;
    ck_assert_mem_eq(&options, &first, sizeof options);
    free(json);
    json_decref(object);
}
END_TEST

TEST_SUITE(options)
{
    tcase_add_test(tests, defaults_follow_the_kind_and_the_start);
    tcase_add_test(tests, schedules_are_a_list_in_any_case);
    tcase_add_test(tests, audio_kinds_take_a_front_end);
    tcase_add_test(tests, mistakes_are_named);
    tcase_add_test(tests, json_gives_options);
    tcase_add_loop_test(tests, reported_options_repeat_the_job, 0, BFLY_TRAIN_KIND_COUNT);
}
