/* The contenders take turns in short rounds, timed by the thread's own clock, so that a busy
 * machine slows them alike. */
#include "bench/kernel/measure.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/kernel/mkl.h"
#include "bench/kernel/peer.h"
#include "bench/timing.h"
#include "core/base/limits.h"
#include "core/engine/batch.h"
#include "core/engine/clips.h"
#include "core/plan/network.h"

enum {
    RATE = 16000,
    ROUNDS = 31,
    LOAD_ROUNDS = 5,
    ROUND_POINTS = 1 << 21, /* frames x n_fft */
    BATCH_FRAMES = BFLY_DEFAULT_BATCH_FRAMES,
};

/* Models differ from the exact transform by this much: enough that no shortcut applies to them,
 * and so little that their output can still be compared with the peer's. */
#define PERTURBATION 2e-6F
#define MAX_DIFFERENCE 1e-4

typedef struct fixture {
    const bench_case *what;
    bfly_device *device;
    bfly_executor *executor;
    bfly_settings settings;
    bfly_extractor with_model, exact;
    peer fftw;
    mkl_transform *mkl; /* NULL without MKL */
    bfly_signal clip;
    int64_t frame_count;
    size_t output_floats;
    float *ours, *theirs;
    bfly_arena memory;
    bfly_error error;
} fixture;

static void require(const fixture *bench, bfly_status status)
{
    if (status != BFLY_OK)
        errx(EXIT_FAILURE, "%s: %s", bench->what->name, bench->error.message);
}

static void *allocate(fixture *bench, size_t count, size_t item_size)
{
    void *array = bfly_arena_array(&bench->memory, count, item_size);
    if (!array)
        errx(EXIT_FAILURE, "out of memory");
    return array;
}

static double now(void)
{
    return bench_nanoseconds(CLOCK_THREAD_CPUTIME_ID);
}

static void resolve_settings(fixture *bench)
{
    const bench_case *what = bench->what;
    char text[BFLY_SETTINGS_TEXT_SIZE];
    int used = snprintf(text, sizeof text, "n-fft=%d hop=%d ", what->n_fft, what->hop);
    snprintf(text + used, sizeof text - (size_t)used,
             what->n_mels ? "n-mels=%d log=ln clamp=none shift=0 divisor=1" : "kind=complex",
             what->n_mels);
    bfly_settings_request request = {
        .outputs = what->n_mels ? BFLY_MEL : BFLY_SPECTRUM,
        .preset = what->n_mels ? "rlx" : "stft",
        .overrides = text,
        .input_rate = RATE,
    };
    require(bench, bfly_settings_resolve(&request, &bench->settings, &bench->error));
}

static void make_clip(fixture *bench)
{
    const bench_case *what = bench->what;
    bench->frame_count = (int64_t)bfly_round_up(ROUND_POINTS / (size_t)what->n_fft, PEER_MAX_BATCH);
    int64_t length = (bench->frame_count - 1) * what->hop + what->n_fft;
    void *samples = allocate(bench, (size_t)length, sizeof(float));
    unsigned short seed[3] = {0};
    for (int64_t i = 0; i < length; i++) {
        double value = erand48(seed) - 0.5;
        if (what->format == BFLY_S16)
            ((int16_t *)samples)[i] = (int16_t)(value * 32768);
        else
            ((float *)samples)[i] = (float)value;
    }
    bench->clip = (bfly_signal){samples, what->format, .count = length, .length = length};
    bench->output_floats =
        (size_t)(bench->frame_count * bfly_settings_frame_floats(&bench->settings));
    bench->ours = allocate(bench, bench->output_floats, sizeof *bench->ours);
    bench->theirs = allocate(bench, bench->output_floats, sizeof *bench->theirs);
}

static float *make_tensor(fixture *bench, bfly_tensor tensor, unsigned short seed[3])
{
    int size = bench->what->n_fft;
    size_t length = bfly_tensor_length(tensor, size);
    float *values = allocate(bench, length, sizeof *values);
    for (size_t i = 0; i < length; i++) {
        values[i] = PERTURBATION * (float)(2 * erand48(seed) - 1);
        if (tensor == BFLY_TENSOR_TWIDDLES) {
            int64_t half = INT64_C(1) << (i / (size_t)size);
            bfly_complex root = bfly_unit_root((int64_t)i / 2 % half, 2 * half);
            values[i] += i % 2 ? root.im : root.re;
        } else if (tensor != BFLY_TENSOR_DENOISE_BIAS) {
            values[i] += 1;
        }
    }
    return values;
}

static void compile(fixture *bench, const bfly_checkpoint *model, bfly_extractor *extractor)
{
    require(bench, bfly_extractor_open(extractor, &bench->settings, 0, model, bench->device,
                                       &bench->error));
}

/* Returns the time from a checkpoint's bytes to a program. */
static double load_model(fixture *bench)
{
    bfly_checkpoint model = {.n_fft = bench->what->n_fft, .gate_threshold = 0.5};
    unsigned short seed[3] = {1};
    if (bench->what->model == MODEL_TWIDDLES)
        model.tensors[BFLY_TENSOR_TWIDDLES] = make_tensor(bench, BFLY_TENSOR_TWIDDLES, seed);
    else
        for (bfly_tensor tensor = BFLY_TENSOR_FREQ_MASK; tensor < BFLY_TENSOR_COUNT; tensor++)
            model.tensors[tensor] = make_tensor(bench, tensor, seed);
    void *bytes = NULL;
    size_t size = 0;
    require(bench,
            bfly_checkpoint_encode(&model, BFLY_LAYOUT_PACKED, &bytes, &size, &bench->error));

    double times[LOAD_ROUNDS];
    for (int round = 0; round < LOAD_ROUNDS; round++) {
        bfly_extractor_close(&bench->with_model);
        double start = now();
        require(bench, bfly_checkpoint_decode(bytes, size, BFLY_MAX_CHECKPOINT_HEADER, &model,
                                              &bench->error));
        compile(bench, &model, &bench->with_model);
        times[round] = now() - start;
        bfly_checkpoint_clear(&model);
    }
    free(bytes);
    return bench_median(times, LOAD_ROUNDS);
}

/* In batches of the size that the daemon's workers take. */
static void run_bfly(fixture *bench, const bfly_extractor *extractor)
{
    int64_t task_frames = bench->what->task_frames ? bench->what->task_frames : BATCH_FRAMES;
    bfly_pcm pcm = {bench->clip.format, RATE, .channels = 1};
    bfly_clips clips = {{pcm, RATE, NULL}, bench->clip.samples, 1, .length = bench->clip.length};
    bfly_clip_pass clip;
    bfly_pass *pass = &clip.base;
    bfly_clip_pass_start(&clip, extractor, &clips, bench->ours);
    while (!pass->prepared)
        require(bench, bfly_pass_prepare(pass, &bench->error));
    while (!bfly_pass_is_handed_out(pass)) {
        bfly_slice slices[BATCH_FRAMES];
        bfly_batch batch;
        bfly_batch_begin(&batch, extractor, bench->executor);
        for (int64_t i = 0; i * task_frames < BATCH_FRAMES && bfly_pass_frames_left(pass); i++) {
            slices[i] = bfly_pass_slice(pass, task_frames);
            bfly_batch_add(&batch, &slices[i]);
        }
        bfly_batch_end(&batch);
        if (batch.error.status != BFLY_OK)
            errx(EXIT_FAILURE, "%s: %s", bench->what->name, batch.error.message);
    }
    require(bench, bfly_pass_finish(pass, &bench->error));
    bfly_clip_pass_clear(&clip);
}

static void run_contender(fixture *bench, bench_contender contender)
{
    if (contender == CONTENDER_BFLY && bench->with_model.program)
        run_bfly(bench, &bench->with_model);
    else if (contender == CONTENDER_BFLY || contender == CONTENDER_EXACT)
        run_bfly(bench, &bench->exact);
    else if (contender == CONTENDER_LOOP)
        bench->fftw.loop(&bench->fftw, bench->clip.samples, bench->clip.format, bench->frame_count,
                         bench->theirs);
    else if (contender == CONTENDER_FFTW)
        for (int64_t frame = 0; frame < bench->frame_count; frame += bench->fftw.batch)
            fftwf_execute(bench->fftw.transform);
    else if (bench->mkl)
        for (int64_t frame = 0; frame < bench->frame_count; frame += bench->fftw.batch)
            mkl_execute(bench->mkl, bench->fftw.frames, *bench->fftw.spectra);
}

static double require_close(const fixture *bench, const char *whose, const float *values,
                            const float *expected, size_t count)
{
    double distance = 0;
    double energy = 0;
    for (size_t i = 0; i < count; i++) {
        distance += ((double)values[i] - expected[i]) * ((double)values[i] - expected[i]);
        energy += (double)expected[i] * expected[i];
    }
    double difference = sqrt(distance / energy);
    if (!(difference < MAX_DIFFERENCE))
        errx(EXIT_FAILURE, "%s: %s output differs from FFTW's by %g", bench->what->name, whose,
             difference);
    return difference;
}

static double compare_outputs(fixture *bench)
{
    run_contender(bench, CONTENDER_BFLY);
    run_contender(bench, CONTENDER_LOOP);
    const peer *fftw = &bench->fftw;
    if (bench->mkl) {
        float *spectra =
            allocate(bench, (size_t)fftw->batch * (size_t)fftw->bin_stride, sizeof(fftwf_complex));
        mkl_execute(bench->mkl, fftw->frames, spectra);
        for (size_t i = 0; i < (size_t)fftw->batch; i++)
            require_close(bench, "MKL's", spectra + 2 * i * (size_t)fftw->bin_stride,
                          fftw->spectra[i * (size_t)fftw->bin_stride],
                          (size_t)bench->what->n_fft + 2);
    }
    return require_close(bench, "bfly's", bench->ours, bench->theirs, bench->output_floats);
}

bench_result bench_measure(bfly_device *device, const bench_case *what)
{
    fixture bench = {.what = what, .device = device};
    bench_result result = {0};
    resolve_settings(&bench);
    make_clip(&bench);
    require(&bench, device->backend->create_executor(device, &bench.executor, &bench.error));
    compile(&bench, NULL, &bench.exact);
    if (what->model != MODEL_NONE)
        result.load_nanoseconds = load_model(&bench);
    result.kernel = (bench.with_model.program ? bench.with_model : bench.exact).program->kernel;
    peer_open(&bench.fftw, bench.exact.plan, device->detail);
    if (mkl_description())
        bench.mkl = mkl_plan(what->n_fft, bench.fftw.batch, bench.fftw.bin_stride);
    result.difference = compare_outputs(&bench);

    double times[CONTENDER_COUNT][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < CONTENDER_COUNT; turn++) {
            /* The order alternates, so that nobody always inherits the same cache. */
            bench_contender contender = round % 2 ? turn : CONTENDER_COUNT - 1 - turn;
            double start = now();
            run_contender(&bench, contender);
            times[contender][round] = (now() - start) / (double)bench.frame_count;
        }
    }
    for (int contender = 0; contender < CONTENDER_COUNT; contender++)
        result.nanoseconds[contender] = bench_median(times[contender], ROUNDS);

    mkl_destroy(bench.mkl);
    peer_close(&bench.fftw);
    bfly_extractor_close(&bench.with_model);
    bfly_extractor_close(&bench.exact);
    device->backend->destroy_executor(bench.executor);
    bfly_arena_clear(&bench.memory);
    return result;
}
