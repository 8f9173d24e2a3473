/* What `bfly mel` is measured against: a mono s16 WAV file to a .npy file, around FFTW.
 *
 *     fftw_mel whisper|kaldi THREADS WISDOM INPUT.wav OUTPUT.npy
 *
 * Each thread takes blocks of frames that fit its cache: it reads their samples, runs the kernel
 * benchmark's FFTW loop and writes them in place. Whisper's floor needs the clip's maximum first,
 * so there the frames wait in huge pages, and a second pass finishes and writes them. */
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/kernel/peer.h"
#include "core/cpu/cpu.h"

enum {
    RATE = 16000,
    MELS = 80,
    HOP = 160,
    WINDOW = 400,
    BLOCK_FRAMES = 512,
    BLOCK_SAMPLES = (BLOCK_FRAMES - 1) * HOP + WINDOW,
    NPY_HEADER = 128,
    MAX_THREADS = 16,
};

typedef struct wav_header {
    char riff[4];
    uint32_t riff_size;
    char wave_fmt[8];
    uint32_t fmt_size;
    uint16_t encoding, channels;
    uint32_t rate, byte_rate;
    uint16_t block_size, bits;
    char data[4];
    uint32_t data_size;
} wav_header;

typedef struct job {
    int input, output;
    int64_t sample_count, frame_count;
    bfly_plan *plan;
    float *waiting; /* every frame, if they need a second pass; else NULL */
    float maximum;
    atomic_int_fast64_t next_frame;
} job;

typedef struct worker {
    job *work;
    pthread_t thread;
    peer fftw;
    float maximum;
    int16_t samples[BLOCK_SAMPLES];
    float frames[BLOCK_FRAMES * MELS];
} worker;

static void open_input(job *work, const char *path)
{
    wav_header header;
    work->input = open(path, O_RDONLY | O_CLOEXEC);
    if (work->input < 0 || read(work->input, &header, sizeof header) != sizeof header)
        err(EXIT_FAILURE, "%s", path);
    if (memcmp(header.data, "data", sizeof header.data) != 0 || header.channels != 1 ||
        header.bits != 16 || header.rate != RATE || header.data_size < RATE)
        errx(EXIT_FAILURE, "%s is not a plain WAV file of mono s16 at %d Hz", path, RATE);
    work->sample_count = header.data_size / 2;
}

static void open_output(job *work, const char *path)
{
    char header[NPY_HEADER + 1];
    char fields[NPY_HEADER];
    snprintf(fields, sizeof fields, "{'descr': '<f4', 'fortran_order': False, 'shape': (%ld, %d)}",
             (long)work->frame_count, MELS);
    snprintf(header, sizeof header, "\x93NUMPY%c%c%c%c%-117.117s\n", 1, 0, NPY_HEADER - 10, 0,
             fields);
    work->output = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (work->output < 0 || write(work->output, header, NPY_HEADER) != NPY_HEADER)
        err(EXIT_FAILURE, "%s", path);
    /* This only makes the writes faster, so it may fail. */
    fallocate(work->output, 0, NPY_HEADER, work->frame_count * MELS * (off_t)sizeof(float));
}

/* Beyond its ends the clip is reflected. */
static void read_block(worker *self, int64_t first_frame)
{
    const job *work = self->work;
    int64_t start = first_frame * HOP - work->plan->settings.pad;
    int64_t head = BFLY_MAX(-start, 0);
    int64_t end = BFLY_MIN(BLOCK_SAMPLES, work->sample_count - start);
    ssize_t size = 2 * (end - head);
    off_t offset = (off_t)sizeof(wav_header) + 2 * (start + head);
    if (pread(work->input, self->samples + head, (size_t)size, offset) != size)
        errx(EXIT_FAILURE, "cannot read the input");
    for (int64_t i = 0; i < head; i++)
        self->samples[i] = self->samples[2 * head - i];
    for (int64_t i = end; i < BFLY_MIN(BLOCK_SAMPLES, 2 * end - 1); i++)
        self->samples[i] = self->samples[2 * (end - 1) - i];
}

static void write_block(const job *work, const float *frames, int64_t first, int64_t count)
{
    ssize_t frame_size = MELS * sizeof *frames;
    if (pwrite(work->output, frames, (size_t)(count * frame_size),
               NPY_HEADER + first * frame_size) != count * frame_size)
        err(EXIT_FAILURE, "cannot write the output");
}

/* Returns the number of frames in the next block; 0 if there is none. */
static int64_t claim_block(job *work, int64_t *first)
{
    *first = atomic_fetch_add(&work->next_frame, BLOCK_FRAMES);
    return BFLY_MAX(0, BFLY_MIN(BLOCK_FRAMES, work->frame_count - *first));
}

static float maximum_of(const float *frames, int64_t count, float maximum)
{
    float lanes[MELS];
    memcpy(lanes, frames, sizeof lanes);
    for (int64_t frame = 1; frame < count; frame++)
        for (int mel = 0; mel < MELS; mel++)
            lanes[mel] = BFLY_MAX(frames[frame * MELS + mel], lanes[mel]);
    for (int mel = 0; mel < MELS; mel++)
        maximum = BFLY_MAX(lanes[mel], maximum);
    return maximum;
}

static void *compute(void *argument)
{
    worker *self = argument;
    job *work = self->work;
    for (int64_t first, count; (count = claim_block(work, &first)) > 0;) {
        float *frames = work->waiting ? work->waiting + first * MELS : self->frames;
        read_block(self, first);
        self->fftw.loop(&self->fftw, self->samples, BFLY_S16, BLOCK_FRAMES, frames);
        if (work->waiting)
            self->maximum = maximum_of(frames, count, self->maximum);
        else
            write_block(work, frames, first, count);
    }
    return NULL;
}

/* The loop gave natural logarithms, and Whisper wants (log10 + 4) / 4 over a range of 8. */
static void *finish(void *argument)
{
    worker *self = argument;
    job *work = self->work;
    float floor = work->maximum - 8 * (float)M_LN10;
    for (int64_t first, count; (count = claim_block(work, &first)) > 0;) {
        const float *logs = work->waiting + first * MELS;
        for (int64_t i = 0; i < count * MELS; i++)
            self->frames[i] = BFLY_MAX(logs[i], floor) * (float)(M_LOG10E / 4) + 1;
        write_block(work, self->frames, first, count);
    }
    return NULL;
}

static void run_pass(worker *workers, long thread_count, void *(*pass)(void *))
{
    workers->work->next_frame = 0;
    for (long i = 1; i < thread_count; i++)
        if (pthread_create(&workers[i].thread, NULL, pass, &workers[i]) != 0)
            errx(EXIT_FAILURE, "cannot start a thread");
    pass(workers);
    for (long i = 1; i < thread_count; i++)
        pthread_join(workers[i].thread, NULL);
}

/* Only the window, the mel bank and the choice of instruction set are bfly's. */
static void plan_workers(job *work, const char *preset, worker *workers, long thread_count)
{
    bfly_settings_request request = {.outputs = BFLY_MEL, .preset = preset};
    bfly_settings settings;
    bfly_device *device = NULL;
    bfly_error error;
    if (bfly_settings_resolve(&request, &settings, &error) != BFLY_OK ||
        bfly_plan_compile(&settings, NULL, &work->plan, &error) != BFLY_OK ||
        bfly_cpu_open(NULL, NULL, &device, &error) != BFLY_OK)
        errx(EXIT_FAILURE, "%s", error.message);
    work->frame_count = bfly_frame_count(&settings, work->sample_count);
    for (long i = 0; i < thread_count; i++) {
        workers[i].work = work;
        workers[i].maximum = -INFINITY;
        peer_open(&workers[i].fftw, work->plan, device->detail);
    }
    device->backend->close(device);
}

static float *allocate_huge(size_t size)
{
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        err(EXIT_FAILURE, "cannot hold the frames");
    madvise(bytes, size, MADV_HUGEPAGE);
    return bytes;
}

int main(int argc, char **argv)
{
    long thread_count = argc == 6 ? strtol(argv[2], NULL, 10) : 0;
    bool is_whisper = argc == 6 && strcmp(argv[1], "whisper") == 0;
    if (thread_count < 1 || thread_count > MAX_THREADS ||
        !(is_whisper || strcmp(argv[1], "kaldi") == 0))
        errx(2, "usage: fftw_mel whisper|kaldi THREADS WISDOM INPUT.wav OUTPUT.npy");
    static worker workers[MAX_THREADS];
    static job work = {.maximum = -INFINITY};
    bool is_wise = fftwf_import_wisdom_from_filename(argv[3]);
    open_input(&work, argv[4]);
    plan_workers(&work, argv[1], workers, thread_count);
    if (!is_wise && !fftwf_export_wisdom_to_filename(argv[3]))
        err(EXIT_FAILURE, "%s", argv[3]);
    open_output(&work, argv[5]);

    if (is_whisper)
        work.waiting =
            allocate_huge((size_t)(work.frame_count + BLOCK_FRAMES) * MELS * sizeof(float));
    run_pass(workers, thread_count, compute);
    for (long i = 0; i < thread_count; i++)
        work.maximum = BFLY_MAX(workers[i].maximum, work.maximum);
    if (is_whisper)
        run_pass(workers, thread_count, finish);
    if (close(work.output) != 0)
        err(EXIT_FAILURE, "%s", argv[5]);
    return EXIT_SUCCESS;
}
