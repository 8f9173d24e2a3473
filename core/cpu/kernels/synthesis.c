/* From spectra back to audio: the inverse transform of each frame, and overlap-add.
 *
 * The exact inverse runs on the forward kernels, whatever the size. The real sequence with spectrum
 * X is H(H(X)) / n, where H takes re - im of each bin, and the second H is that of the forward
 * transform of the first: Hartley's transform is its own inverse.
 *
 * A task is a run of samples. It transforms every frame that lies over them, and adds those in
 * order, so a sample's bits depend on its position alone and tasks share no state. Neighbouring
 * tasks repeat the few frames that lie over both. A tile's frames may be of any tasks. */
#include "core/cpu/kernels/synthesis.h"

#include "core/cpu/kernels/tile.h"
#include "core/frontend/overlap.h"

/* Consecutive frames of one task. */
typedef struct frame_run {
    bfly_task *task;
    bfly_range frames;
    bfly_range of_task; /* all that lie over its samples */
} frame_run;

typedef struct synthesizer {
    bfly_kernel *transform;
    const bfly_cpu_program *program;
    const bfly_settings *settings;
    char *scratch;
    size_t run_count;
    int64_t frame_count;
    frame_run runs[LANES];
} synthesizer;

static float *area_of(const synthesizer *self, bfly_area area)
{
    return (float *)(self->scratch + self->program->areas[area]);
}

static bfly_range samples_of(const bfly_task *task)
{
    return (bfly_range){task->first_frame, task->first_frame + task->frame_count};
}

INLINE int64_t bounded(int64_t sample, bfly_range bounds)
{
    return BFLY_MIN(BFLY_MAX(sample, bounds.first), bounds.end);
}

/* The imaginary part of a bin that is real is ignored, unless it is not finite. */
INLINE float real_bin(bfly_complex bin)
{
    return bin.re + 0 * bin.im;
}

/* re - im of all `size` bins, from the lower half of them. */
static void hartley(const bfly_complex *bins, size_t size, float *restrict values)
{
    size_t pairs = (size + 1) / 2;
    float *restrict upper = values + pairs;
    values[0] = real_bin(bins[0]);
    for (size_t bin = 1; bin < pairs; bin++) {
        values[bin] = bins[bin].re - bins[bin].im;
        upper[size - pairs - bin] = bins[bin].re + bins[bin].im;
    }
    if (size % 2 == 0)
        upper[0] = real_bin(bins[pairs]);
}

/* For a learned decoder, whose size is even. */
static void mirror(const bfly_complex *bins, size_t size, bfly_complex *restrict whole)
{
    whole[0] = (bfly_complex){real_bin(bins[0]), 0};
    whole[size / 2] = (bfly_complex){real_bin(bins[size / 2]), 0};
    for (size_t bin = 1; bin < size / 2; bin++) {
        whole[bin] = bins[bin];
        whole[size - bin] = (bfly_complex){bins[bin].re, -bins[bin].im};
    }
}

static void take_real_parts(const bfly_complex *values, size_t size, float *restrict parts)
{
    for (size_t i = 0; i < size; i++)
        parts[i] = values[i].re;
}

/* `parts` say where each run has its frames. Their transforms become the rows of `results`. */
static void transform_runs(synthesizer *self, const bfly_cpu_program *program, bfly_task *parts,
                           float *results)
{
    for (size_t i = 0; i < self->run_count; i++) {
        parts[i].frame_count = self->runs[i].frames.end - self->runs[i].frames.first;
        parts[i].frames = results;
        results += parts[i].frame_count * program->frame_floats;
    }
    self->transform(program, (char *)area_of(self, BFLY_AREA_WORK), parts, self->run_count);
    for (size_t i = 0; i < self->run_count; i++)
        self->runs[i].task->not_finite |= parts[i].not_finite;
}

static void encode(synthesizer *self, float *spectra)
{
    bfly_task parts[LANES];
    for (size_t i = 0; i < self->run_count; i++)
        parts[i] =
            (bfly_task){self->runs[i].task->signal, .first_frame = self->runs[i].frames.first};
    transform_runs(self, self->program->encoder, parts, spectra);
}

/* Fills BFLY_AREA_FRAME with what the decoder takes. */
static void load_decoder(synthesizer *self)
{
    const bfly_cpu_program *encoder = self->program->encoder;
    bool learned = self->program->decoder->base.plan->twiddles;
    size_t size = (size_t)self->settings->n_fft;
    int64_t width = bfly_settings_bin_count(self->settings);
    float *row = area_of(self, BFLY_AREA_FRAME);
    if (encoder)
        encode(self, learned ? row : area_of(self, BFLY_AREA_ROWS));
    if (encoder && learned)
        return;

    const bfly_complex *bins = (const bfly_complex *)area_of(self, BFLY_AREA_ROWS);
    for (const frame_run *run = self->runs; run < self->runs + self->run_count; run++) {
        const bfly_signal *signal = &run->task->signal;
        if (!encoder)
            bins =
                (const bfly_complex *)signal->samples + (run->frames.first * width - signal->first);
        for (int64_t frame = run->frames.first; frame < run->frames.end; frame++, bins += width) {
            if (learned)
                mirror(bins, size, (bfly_complex *)row);
            else
                hartley(bins, size, row);
            row += learned ? 2 * size : size;
        }
    }
}

static void decode(synthesizer *self)
{
    const bfly_cpu_program *decoder = self->program->decoder;
    int64_t length = self->frame_count * self->settings->n_fft;
    bfly_signal rows = {area_of(self, BFLY_AREA_FRAME),
                        decoder->base.plan->twiddles ? BFLY_C64 : BFLY_F32, 0, length, length};
    bfly_task parts[LANES];
    int64_t row = 0;
    for (size_t i = 0; i < self->run_count; i++) {
        parts[i] = (bfly_task){rows, .first_frame = row};
        row += self->runs[i].frames.end - self->runs[i].frames.first;
    }
    transform_runs(self, decoder, parts, area_of(self, BFLY_AREA_ROWS));
}

/* `values` are those under the frame's window. It is the first to write the samples that lie past
 * the frame before it. */
static void add_frame(const synthesizer *self, const frame_run *run, int64_t frame,
                      const float *values)
{
    const bfly_settings *settings = self->settings;
    bfly_range samples = samples_of(run->task);
    int64_t start = bfly_frame_start(settings, frame);
    int64_t first = bounded(start, samples);
    int64_t count = bounded(start + settings->win, samples) - first;
    int64_t shared = frame == run->of_task.first
                         ? 0
                         : bounded(start + settings->win - settings->hop, samples) - first;

    const float *weights = self->program->base.plan->synthesis.weights + (first - start);
    float *restrict sums = run->task->frames + (first - samples.first);
    values += first - start;
    for (int64_t i = 0; i < shared; i++)
        sums[i] += weights[i] * values[i];
    for (int64_t i = shared; i < count; i++)
        sums[i] = weights[i] * values[i];
}

/* The weights assume that a sample has all its frames, which near a spectrum's ends it has not. */
static void rescale(const synthesizer *self, bfly_task *task, int64_t first, int64_t end)
{
    const bfly_settings *settings = self->settings;
    const bfly_plan *plan = self->program->base.plan;
    int64_t origin = bfly_frame_start(settings, 0);
    int64_t last_start =
        bfly_frame_start(settings, bfly_overlap_all_frames(settings, task->signal.length).end - 1);
    int32_t phase = (int32_t)((first - origin) % settings->hop);
    for (int64_t sample = first; sample < end; sample++) {
        double envelope = 0;
        for (int64_t i = phase; i < settings->win && i <= sample - origin; i += settings->hop)
            if (sample - i <= last_start)
                envelope += (double)plan->window[i] * plan->window[i];
        float *value = &task->frames[sample - task->first_frame];
        *value = envelope < plan->synthesis.least_envelope
                     ? 0
                     : (float)(*value * (plan->synthesis.envelope[phase] / envelope));
        phase = phase + 1 < settings->hop ? phase + 1 : 0;
    }
}

/* Finishes the samples that no later frame adds to. */
static void settle(const synthesizer *self, const frame_run *run)
{
    const bfly_settings *settings = self->settings;
    bfly_task *task = run->task;
    int64_t overlap = run->frames.end == run->of_task.end ? settings->win - settings->hop : 0;
    bfly_range done = {
        bounded(bfly_frame_start(settings, run->frames.first), samples_of(task)),
        bounded(bfly_frame_start(settings, run->frames.end) + overlap, samples_of(task)),
    };
    if (!self->program->encoder) {
        int64_t frame_count = bfly_overlap_all_frames(settings, task->signal.length).end;
        int64_t head_end = bounded(bfly_frame_start(settings, -1) + settings->win, done);
        int64_t tail = bounded(bfly_frame_start(settings, frame_count), done);
        rescale(self, task, done.first, head_end);
        rescale(self, task, BFLY_MAX(head_end, tail), done.end);
    }
    task->not_finite |= !bfly_row_is_finite(task->frames + (done.first - task->first_frame),
                                            (size_t)(done.end - done.first));
}

static void run_tile(synthesizer *self)
{
    const bfly_cpu_program *decoder = self->program->decoder;
    size_t size = (size_t)self->settings->n_fft;
    load_decoder(self);
    decode(self);

    const float *row = area_of(self, BFLY_AREA_ROWS);
    float *values = area_of(self, BFLY_AREA_FRAME);
    for (const frame_run *run = self->runs; run < self->runs + self->run_count; run++) {
        for (int64_t frame = run->frames.first; frame < run->frames.end; frame++) {
            if (decoder->base.plan->twiddles)
                take_real_parts((const bfly_complex *)row, size, values);
            else
                hartley((const bfly_complex *)row, size, values);
            add_frame(self, run, frame, values + bfly_window_offset(self->settings));
            row += decoder->frame_floats;
        }
        settle(self, run);
    }
    self->run_count = 0;
    self->frame_count = 0;
}

static void clear_uncovered(const bfly_settings *settings, bfly_task *task, bfly_range frames)
{
    bfly_range samples = samples_of(task), covered = {samples.end, samples.end};
    if (frames.first < frames.end)
        covered = (bfly_range){
            bounded(bfly_frame_start(settings, frames.first), samples),
            bounded(bfly_frame_start(settings, frames.end - 1) + settings->win, samples)};
    memset(task->frames, 0, (size_t)(covered.first - samples.first) * sizeof(float));
    memset(task->frames + (covered.end - samples.first), 0,
           (size_t)(samples.end - covered.end) * sizeof(float));
}

static void add_task(synthesizer *self, bfly_task *task)
{
    bfly_range frames = bfly_overlap_frames(self->settings, task->signal.length, samples_of(task));
    clear_uncovered(self->settings, task, frames);
    for (int64_t next = frames.first; next < frames.end;) {
        int64_t count = BFLY_MIN(frames.end - next, self->program->tile_frames - self->frame_count);
        self->runs[self->run_count++] = (frame_run){task, {next, next + count}, frames};
        self->frame_count += count;
        next += count;
        if (self->frame_count == self->program->tile_frames)
            run_tile(self);
    }
}

void bfly_synthesize(bfly_kernel *transform, const bfly_cpu_program *program, char *scratch,
                     bfly_task *tasks, size_t task_count)
{
    synthesizer self = {transform, program, &program->base.plan->settings, .scratch = scratch};
    for (size_t i = 0; i < task_count; i++) {
        tasks[i].not_finite = false;
        if (tasks[i].frame_count > 0)
            add_task(&self, &tasks[i]);
    }
    if (self.run_count > 0)
        run_tile(&self);
}
