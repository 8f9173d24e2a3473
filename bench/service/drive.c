/* The client of the throughput benchmarks. Unlike `bfly load` it does a fixed amount of work, on
 * any number of threads, and checks the replies' bits. */
#include "bench/service/drive.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char usage[] =
    "Usage: drive --preset NAME [OPTION]... AUDIO\n"
    "Sends AUDIO, raw mono s16 at the preset's rate, flat out, and prints the times as JSON.\n"
    "  --connect ADDRESS  the daemon; without it, the kernel is timed in this process\n"
    "  --settings TEXT    overrides, such as \"n-fft=1024\"\n"
    "  --rate HZ          of the audio (16000)\n"
    "  --f32              send it as float32\n"
    "  --psd              ask for Welch's estimate instead of log-mel frames\n"
    "  --shared           keep samples and results in shared memory\n"
    "  --turns N          times to send each clip, or chunks for each stream (32)\n"
    "  --connections N    (1)\n"
    "  --threads N        that share the connections (1)\n"
    "  --in-flight N      clips on each connection (1)\n"
    "  --streams N        in all, instead of clips\n"
    "  --chunk N          samples in a chunk (1600)\n"
    "  --per-push N       streams that share a message (32)\n"
    "  --save FILE        write the float32 values that replies are compared with\n";

static const struct option options[] = {
    {"preset", required_argument, NULL, 'p'},
    {"connect", required_argument, NULL, 'a'},
    {"settings", required_argument, NULL, 'o'},
    {"rate", required_argument, NULL, 'r'},
    {"f32", no_argument, NULL, 'f'},
    {"psd", no_argument, NULL, 'w'},
    {"shared", no_argument, NULL, 'm'},
    {"turns", required_argument, NULL, 'n'},
    {"connections", required_argument, NULL, 'c'},
    {"threads", required_argument, NULL, 't'},
    {"in-flight", required_argument, NULL, 'i'},
    {"streams", required_argument, NULL, 's'},
    {"chunk", required_argument, NULL, 'k'},
    {"per-push", required_argument, NULL, 'u'},
    {"save", required_argument, NULL, 'v'},
    {0},
};

/* Returns whether they make sense. */
static bool read_options(int argc, char **argv, workload *work, const char **save_path)
{
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) { /* clang-format off */
        case 'p': work->request.preset = optarg; break;
        case 'a': work->address = optarg; break;
        case 'o': work->request.settings = optarg; break;
        case 'r': work->request.rate = (uint32_t)positive(optarg); break;
        case 'f': work->request.format = BFLY_F32; break;
        case 'w': work->request.outputs = BFLY_PSD; break;
        case 'm': work->shared = true; break;
        case 'n': work->turns = positive(optarg); break;
        case 'c': work->connection_count = positive(optarg); break;
        case 't': work->thread_count = positive(optarg); break;
        case 'i': work->in_flight = positive(optarg); break;
        case 's': work->stream_count = positive(optarg); break;
        case 'k': work->chunk_samples = positive(optarg); break;
        case 'u': work->per_push = positive(optarg); break;
        case 'v': *save_path = optarg; break;
        default: return false;
        } /* clang-format on */
    }
    bool streams_fit = work->stream_count >= work->connection_count &&
                       work->request.outputs == BFLY_MEL && work->per_push <= BFLY_CHUNKS_PER_PUSH;
    return optind == argc - 1 && work->request.preset && (!work->stream_count || streams_fit);
}

static void *read_audio(const char *path, workload *work)
{
    FILE *file = fopen(path, "rbe");
    struct stat status;
    if (!file || fstat(fileno(file), &status) != 0)
        err(EXIT_FAILURE, "%s", path);
    int16_t *samples = allocate((size_t)status.st_size / sizeof *samples, sizeof *samples);
    work->sample_count =
        fread(samples, sizeof *samples, (size_t)status.st_size / sizeof *samples, file);
    work->sample_size = sizeof *samples;
    fclose(file);
    if (work->request.format == BFLY_S16)
        return samples;

    float *floats = allocate(work->sample_count, sizeof *floats);
    for (size_t i = 0; i < work->sample_count; i++)
        floats[i] = (float)samples[i] * 0x1p-15F;
    work->sample_size = sizeof *floats;
    free(samples);
    return floats;
}

static void save_expected(const char *path, const workload *work)
{
    FILE *file = fopen(path, "wbe");
    if (!file || fwrite(work->expected, work->expected_size, 1, file) != 1 || fclose(file) != 0)
        err(EXIT_FAILURE, "%s", path);
}

int main(int argc, char **argv)
{
    workload work = {
        .request = {sizeof work.request, .device = "cpu", .outputs = BFLY_MEL, .format = BFLY_S16,
                    .rate = 16000, .clip_mode = BFLY_CLIP_DEFERRED},
        .thread_count = 1,
        .connection_count = 1,
        .in_flight = 1,
        .per_push = 32,
        .chunk_samples = 1600,
        .turns = 32,
    };
    const char *save_path = NULL;
    if (!read_options(argc, argv, &work, &save_path)) {
        fputs(usage, stderr);
        return 2;
    }
    void *samples = read_audio(argv[optind], &work);
    work.samples = samples;

    timings result = drive_kernel(&work, work.address ? 0 : work.turns);
    if (work.address)
        result = drive_daemon(&work);
    if (save_path)
        save_expected(save_path, &work);
    printf("{\"setup_ns\": %.0f, \"total_ns\": %.0f, \"median_ns\": %.0f, \"frames\": %zu, "
           "\"checked\": %zu}\n",
           result.setup_ns, result.total_ns, result.median_ns, result.frames, result.checked);
    free(work.expected);
    free(samples);
    return EXIT_SUCCESS;
}
