/* Rounds, pinned memory and other threads make no difference to a frame's bits. */
#include <pthread.h>
#include <sys/mman.h>

#include "core/base/limits.h"
#include "core/plan/welch.h"
#include "core/stages/finisher.h"
#include "tests/unit/kernels/rig.h"

enum {
    EVERYTHING = BFLY_SPECTRUM | BFLY_PSD | BFLY_PEAKS,
};

/* In runs so short that none needs a second round, and finished on the host. */
static bfly_task compute_in_short_runs(test_rig *rig, bfly_signal clip, int64_t step)
{
    bfly_task whole = rig_task(rig, clip);
    int64_t width = bfly_settings_frame_floats(&rig->settings);
    size_t sums_size = (size_t)rig->plan->bin_count * sizeof(double);
    double *sums = memset(rig_allocate(rig, sums_size), 0, sums_size);
    for (int64_t first = 0; first < whole.frame_count; first += step) {
        bfly_task slice = {clip, first, BFLY_MIN(step, whole.frame_count - first),
                           .frames = whole.frames ? whole.frames + first * width : NULL,
                           .power_sums = sums};
        rig_run(rig, &slice, 1);
    }
    bfly_finish_in_place(&rig->plan->chain, whole.frames, whole.frame_count, 0);
    bfly_welch_finish(rig->plan, sums, whole.frame_count, whole.psd, whole.peaks);
    return whole;
}

START_TEST(ignores_how_a_run_is_cut_into_rounds)
{
    static const struct {
        int32_t outputs;
        const char *preset, *overrides;
        int64_t frame_count, step;
    } cases[] = {
        {BFLY_MEL, "whisper", "", 40000, 999},
        {BFLY_MEL, "nemo", "", 20000, 999},
        {BFLY_MEL, "icefall", "hop=300001", 40, 1},
        {BFLY_MEL, "kaldi", "n-fft=441", 15000, 999},
        {EVERYTHING, NULL, "n-fft=512", 14000, 999},
        {BFLY_PSD, NULL, "n-fft=131072 hop=1000", 300, 7},
    };
    test_rig rig = rig_open(0);
    for (size_t i = 0; i < BFLY_COUNT(cases); i++) {
        rig_compile(&rig, cases[i].outputs, cases[i].preset, NULL, "%s", cases[i].overrides);
        int64_t length = rig.settings.n_fft + cases[i].frame_count * rig.settings.hop;
        bfly_signal clips[] = {rig_noise(&rig, BFLY_S16, length),
                               rig_noise(&rig, BFLY_F32, rig.settings.n_fft + length / 5)};
        bfly_task tasks[5];
        for (size_t j = 0; j < BFLY_COUNT(tasks); j++)
            tasks[j] = rig_task(&rig, clips[j % 3 != 1]);
        rig_run(&rig, tasks, BFLY_COUNT(tasks));
        bfly_task expected[] = {compute_in_short_runs(&rig, clips[0], cases[i].step),
                                compute_in_short_runs(&rig, clips[1], cases[i].step)};
        for (size_t j = 0; j < BFLY_COUNT(tasks); j++)
            rig_assert_same_bits(&rig, &expected[j % 3 != 1], &tasks[j]);
    }
    rig_close(&rig);
}

/* More tasks than a round has slices: short and long, pinned and not, touching and apart. */
START_TEST(ignores_pinning)
{
    enum {
        TASKS = 1500,
        REGION_BYTES = 64 * BFLY_MIB,
    };
    test_rig rig = rig_open(0);
    rig_compile(&rig, BFLY_MEL, "whisper", NULL, " ");
    char *region =
        mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(region, MAP_FAILED);
    ASSERT_OK(rig.device->backend->pin(rig.device, region, REGION_BYTES, &test_error));

    bfly_task *plain = rig_allocate(&rig, TASKS * sizeof *plain);
    bfly_task *mixed = rig_allocate(&rig, TASKS * sizeof *mixed);
    int16_t *samples = (int16_t *)region + 1;
    float *frames = (float *)(region + REGION_BYTES / 2) + 1;
    for (int i = 0; i < TASKS; i++) {
        int64_t length = (int64_t)(test_random(&rig.seed) % (i % 100 ? 900 : 500000));
        plain[i] = rig_task(&rig, rig_noise(&rig, BFLY_S16, length));
        mixed[i] = rig_task(&rig, plain[i].signal);
        if (i % 7 == 3)
            continue;
        mixed[i].signal.samples =
            memcpy(samples, plain[i].signal.samples, (size_t)length * sizeof *samples);
        mixed[i].frames = frames;
        samples += length + (i % 11 == 0);
        frames += mixed[i].frame_count * rig.settings.n_mels + (i % 13 == 0);
    }
    rig_run(&rig, mixed, TASKS);
    for (int i = 0; i < TASKS; i++) {
        rig_run(&rig, &plain[i], 1);
        rig_assert_same_bits(&rig, &plain[i], &mixed[i]);
    }
    rig.device->backend->unpin(rig.device, region);
    munmap(region, REGION_BYTES);
    rig_close(&rig);
}

typedef struct worker {
    const test_rig *rig;
    const float *expected;
    bfly_task task;
    pthread_t thread;
    int wrong_count;
} worker;

/* Each turn compiles its own program, as a hot swap does while others run. */
static void *run_and_swap(void *argument)
{
    worker *self = argument;
    bfly_device *device = self->rig->device;
    const bfly_backend *backend = device->backend;
    size_t size = (size_t)(self->task.frame_count * self->rig->settings.n_mels) * sizeof(float);
    bfly_executor *executor = NULL;
    self->wrong_count = backend->create_executor(device, &executor, NULL) != BFLY_OK;
    for (int turn = 0; executor && turn < 10; turn++) {
        bfly_program *program = NULL;
        memset(self->task.frames, 0, size);
        self->wrong_count += backend->compile(device, self->rig->plan, &program, NULL) != BFLY_OK ||
                             backend->run(executor, program, &self->task, 1, NULL) != BFLY_OK ||
                             memcmp(self->task.frames, self->expected, size) != 0;
        backend->destroy_program(program);
    }
    backend->destroy_executor(executor);
    return NULL;
}

START_TEST(runs_and_swaps_on_several_threads)
{
    test_rig rig = rig_open(0);
    rig_compile(&rig, BFLY_MEL, "kaldi", NULL, "n-fft=%d", _i ? 441 : 512);
    worker workers[3];
    for (size_t i = 0; i < BFLY_COUNT(workers); i++) {
        bfly_signal clip = rig_noise(&rig, BFLY_S16, 100000);
        workers[i] = (worker){&rig, rig_compute(&rig, clip).frames, .task = rig_task(&rig, clip)};
    }
    for (size_t i = 0; i < BFLY_COUNT(workers); i++)
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, run_and_swap, &workers[i]), 0);
    for (size_t i = 0; i < BFLY_COUNT(workers); i++) {
        pthread_join(workers[i].thread, NULL);
        ck_assert_int_eq(workers[i].wrong_count, 0);
    }
    rig_close(&rig);
}

TEST_SUITE(batches)
{
    tcase_add_test(tests, ignores_how_a_run_is_cut_into_rounds);
    tcase_add_test(tests, ignores_pinning);
    tcase_add_loop_test(tests, runs_and_swaps_on_several_threads, 0, 2);
}
