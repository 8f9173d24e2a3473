/* A user of libbfly, which keeps to the interface of 0.1.0. harness/callers.py has its arguments.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <bfly/bfly.h>

enum {
    RATE = 16000,
    CHUNK = 1000,
    MOST_SAMPLES = 4 * RATE,
    MOST_BYTES = 1 << 24,
    FIRST_CASE = 3,
    WORDS_IN_A_CASE = 4,
};

static bfly_error error;
static int16_t samples[MOST_SAMPLES];
static size_t sample_count;
static float result[MOST_BYTES / sizeof(float)];
static size_t result_size;

static void require(bool condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "caller: %s\n", message);
        _Exit(1);
    }
}

static void check(bfly_status status)
{
    require(status == BFLY_OK, error.message);
}

static void keep(const float *values, size_t size)
{
    require(size <= sizeof result - result_size, "the result is too large");
    if (values && size) {
        memcpy((char *)result + result_size, values, size);
        result_size += size;
    }
}

static bfly_client *connect_to(const char *address)
{
    bfly_options options = {.struct_size = sizeof options, .address = address};
    bfly_client *client = NULL;
    check(bfly_connect(&options, &client, &error));
    return client;
}

static void compute_clip(const bfly_request *request)
{
    bfly_client *client = connect_to(NULL);
    bfly_reply *reply = NULL;
    check(bfly_compute(client, request, samples, sample_count * sizeof *samples, &reply, &error));
    const bfly_array *array = bfly_reply_array(reply, (bfly_output)request->outputs);
    keep(array->values, array->size);
    bfly_reply_free(reply);
    bfly_disconnect(client);
}

/* Pushes the samples from `start` to `end`, and returns the number of frames that they gave. */
static uint64_t push(bfly_stream *stream, size_t start, size_t end)
{
    const bfly_description *description = bfly_stream_description(stream);
    uint64_t frame_count = 0;
    while (start < end) {
        size_t count = end - start < CHUNK ? end - start : CHUNK;
        bfly_chunk chunk = {.stream = stream,
                            .samples = samples + start,
                            .size = count * sizeof *samples,
                            .flags = start + count == sample_count ? BFLY_CHUNK_CLOSE : 0};
        bfly_reply *reply = NULL;
        check(bfly_push(&chunk, &reply, &error));
        const bfly_frames *frames = bfly_reply_frames(reply, 0);
        require(frames->status == BFLY_OK, frames->message);
        keep(frames->values, frames->size);
        keep(frames->psd, (description->n_fft / 2 + 1) * sizeof(float));
        keep(frames->peaks, 2 * sizeof(float) * description->peak_count);
        frame_count += frames->count;
        start += count;
        bfly_reply_free(reply);
    }
    return frame_count;
}

static void compute_stream(const bfly_request *request, const char *move_to)
{
    bfly_client *client = connect_to(NULL);
    bfly_stream *stream = NULL;
    check(bfly_stream_open(client, request, &stream, &error));
    uint64_t frame_count = 0;
    uint64_t resume_sample = 0;
    if (*move_to) {
        frame_count = push(stream, 0, sample_count / 2);
        bfly_client *next = connect_to(move_to);
        check(bfly_stream_move(stream, next, &resume_sample, &error));
        bfly_disconnect(client);
        client = next;
    }
    frame_count += push(stream, resume_sample, sample_count);
    check(bfly_stream_finish(stream, result, frame_count, &error));
    bfly_stream_free(stream);
    bfly_disconnect(client);
}

static bfly_output output_named(const char *name)
{
    if (strcmp(name, "mel") == 0)
        return BFLY_MEL;
    if (strcmp(name, "spectrum") == 0)
        return BFLY_SPECTRUM;
    return strcmp(name, "welch") == 0 ? BFLY_PSD : BFLY_PEAKS;
}

int main(int argc, char **argv)
{
    require(argc > FIRST_CASE && (argc - FIRST_CASE) % WORDS_IN_A_CASE == 0, "wrong arguments");
    const char *mode = argv[1];
    const char *move_to = argv[2];
    sample_count = fread(samples, sizeof *samples, MOST_SAMPLES, stdin);
    require(feof(stdin), "the clip is too long");

    for (char **words = argv + FIRST_CASE; *words; words += WORDS_IN_A_CASE) {
        bfly_request request = {
            .struct_size = sizeof request,
            .outputs = output_named(words[0]),
            .preset = words[1],
            .settings = words[2],
            .model = words[3],
            .format = BFLY_S16,
            .rate = RATE,
        };
        result_size = 0;
        if (strcmp(mode, "clip") == 0) {
            compute_clip(&request);
        } else {
            request.clip_mode = strcmp(mode, "running") ? BFLY_CLIP_DEFERRED : BFLY_CLIP_RUNNING;
            compute_stream(&request, move_to);
        }
        uint64_t size = result_size;
        fwrite(&size, sizeof size, 1, stdout);
        fwrite(result, 1, result_size, stdout);
    }
    return fflush(stdout) != 0;
}
