#include <math.h>

#include "tests/unit/train/job.h"
#include "tests/unit/train/sound.h"

static const double decibels_per_unit = 10 * M_LOG10E; /* of Kaldi's features */

static int count_of(const bfly_checkpoint *model, bfly_tensor tensor, float value)
{
    int count = 0;
    for (size_t i = 0; i < bfly_tensor_length(tensor, model->n_fft); i++)
        count += model->tensors[tensor][i] == value;
    return count;
}

static void run_pruning(job *j)
{
    static bfly_train_clip clip;
    clip = sound_clip(sound_voice(1, 2000), "voice", BFLY_ROLE_INPUT);
    j->data = (bfly_train_data){&clip, 1};
    ASSERT_OK(job_run(j));
}

START_TEST(the_budget_holds_on_another_voice)
{
    static const char *const cases[] = {
        "preset=kaldi steps=800 batch=16",
        "preset=kaldi steps=800 batch=16 gates=ternary welch-weight=1 peak-weight=1",
    };
    job j = {"prune", .text = cases[_i]};
    run_pruning(&j);
    const bfly_checkpoint *model = &j.result->model;
    bfly_tensor gates = _i ? BFLY_TENSOR_GATE_MODES : BFLY_TENSOR_GATES;
    ck_assert(!model->tensors[_i ? BFLY_TENSOR_GATES : BFLY_TENSOR_GATE_MODES]);
    ck_assert_int_ge(count_of(model, gates, 0), 20);
    ck_assert_double_eq(count_of(model, gates, 0), number_in(j.report, "closed"));

    const sound *stranger = sound_voice(99, 2000);
    ck_assert_double_lt(decibels_per_unit * feature_error("kaldi", model, stranger, stranger), 1);
    job_close(&j);
    sounds_free();
}
END_TEST

START_TEST(a_tiny_budget_closes_nothing)
{
    job j = {"prune", .text = "preset=kaldi steps=40 max-error=0.001"};
    run_pruning(&j);
    ck_assert(strstr(j.notes, "no butterfly could be closed"));
    ck_assert_double_le(j.result->error, 0.001);
    ck_assert_int_eq(count_of(&j.result->model, BFLY_TENSOR_GATES, 1), 2304);
    job_close(&j);
    sounds_free();
}
END_TEST

START_TEST(swaps_survive_further_pruning)
{
    float modes[9 * 256];
    for (size_t i = 0; i < BFLY_COUNT(modes); i++)
        modes[i] = i == 8 * 256 + 250 ? -1 : 1;
    bfly_checkpoint start = {512, .tensors[BFLY_TENSOR_GATE_MODES] = modes};
    job j = {"prune", "preset=kaldi init=swapped gates=ternary steps=8", .start = &start};
    run_pruning(&j);
    ck_assert_int_eq(count_of(&j.result->model, BFLY_TENSOR_GATE_MODES, -1), 1);
    ck_assert_double_le(j.result->error, 0.5);
    job_close(&j);
    sounds_free();
}
END_TEST

TEST_SUITE(prune)
{
    tcase_add_loop_test(tests, the_budget_holds_on_another_voice, 0, 2);
    tcase_add_test(tests, a_tiny_budget_closes_nothing);
    tcase_add_test(tests, swaps_survive_further_pruning);
}
