/* The headers of .npy and WAV files, and the samples after them. An input is a byte of options,
 * then the file. What bfly leaves to FFmpeg or libsndfile is refused here, since those parsers are
 * not ours; the sizes that it reads beforehand, and the index of an MP4 file, are. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/input/input.h"
#include "client/cli/input/mp4_index.h"
#include "client/cli/input/truncation.h"
#include "tests/fuzz/fuzz.h"

#define AUDIO_FILE "audio"

enum {
    AS_NUMBERS = 1,
    ANY_RANK = 2,
    PIECE_SHIFT = 2,
    PIPE_CAPACITY = 65536,
};

__typeof__(decoder_open) __wrap_decoder_open;
__typeof__(sndfile_open) __wrap_sndfile_open;

bfly_status __wrap_decoder_open(audio_input *input, bool *recognized, bfly_error *error)
{
    *recognized = ends_within_unit(&input->source) || ogg_last_page(&input->source).ends_stream ||
                  holds_second_file(&input->source, input->joined);
    mp4_index *index = mp4_index_open(&input->source);
    int64_t offset = 0;
    uint32_t size = 0;
    for (int count = 0; index && count < PIPE_CAPACITY && mp4_index_next(index, &offset, &size);
         count++)
        REQUIRE(offset >= 0);
    free(index);
    return BFLY_FAIL(error, BFLY_INVALID, "it needs a decoder");
}

bool __wrap_sndfile_open(audio_input *input)
{
    (void)input;
    return false;
}

typedef struct recording {
    bool readable;
    uint32_t rate;
    size_t sample_size, count;
    uint8_t *samples;
} recording;

static bool read_all(audio_input *input, size_t file_size, size_t piece, recording *result)
{
    result->rate = input->rate;
    result->sample_size = input_sample_size(input);
    size_t most = file_size / (input->encoding.size * input->channels);
    result->samples = malloc((most + piece) * result->sample_size);
    REQUIRE(result->samples);
    uint64_t promised = input_remaining(input);
    for (size_t count = 0; !input->ended; result->count += count) {
        uint8_t *target = result->samples + result->count * result->sample_size;
        if (!ACCEPTS(input_read(input, target, piece, &count, &fuzz_error)))
            return false;
        REQUIRE(count <= piece && result->count + count <= most);
    }
    REQUIRE(input->stop != UNKNOWN_LENGTH || promised == UNKNOWN_LENGTH ||
            promised == result->count);
    REQUIRE(!input->row_length || result->count % input->row_length == 0);
    return true;
}

/* With `first`, from that sample on. */
static recording load(input_request request, size_t file_size, size_t piece, size_t first)
{
    recording result = {0};
    audio_input input;
    result.readable = ACCEPTS(input_open(&input, &request, &fuzz_error)) &&
                      (!first || ACCEPTS(input_select(&input, (double)first, 0, 1, &fuzz_error))) &&
                      read_all(&input, file_size, piece, &result);
    REQUIRE(result.readable || strstr(fuzz_error.message, input.source.name));
    input_close(&input);
    return result;
}

static recording load_piped(input_request request, fuzz_bytes file, size_t piece)
{
    int ends[2];
    REQUIRE(pipe(ends) == 0 && write(ends[1], file.data, file.size) == (ssize_t)file.size);
    REQUIRE(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
    close(ends[0]);
    close(ends[1]);
    request.path = "-";
    return load(request, file.size, piece, 0);
}

static void require_tail(const recording *whole, recording tail, size_t first)
{
    REQUIRE(tail.readable && tail.rate == whole->rate && tail.sample_size == whole->sample_size);
    REQUIRE(tail.count == whole->count - first);
    REQUIRE(memcmp(tail.samples, whole->samples + first * tail.sample_size,
                   tail.count * tail.sample_size) == 0);
}

void fuzz_one(fuzz_bytes input)
{
    uint8_t options = fuzz_take_byte(&input);
    size_t piece = 1 + (options >> PIECE_SHIFT);
    input_request request = {
        .path = AUDIO_FILE, .as_numbers = options & AS_NUMBERS, .any_rank = options & ANY_RANK};
    fuzz_bytes file = fuzz_take(&input, PIPE_CAPACITY);
    fuzz_write_file(AUDIO_FILE, file);

    /* Neither a pipe, nor smaller reads, nor seeking may change a sample. */
    recording whole = load(request, file.size, file.size + 1, 0);
    recording piped = load_piped(request, file, piece);
    REQUIRE(piped.readable == whole.readable);
    if (whole.readable)
        require_tail(&whole, piped, 0);
    if (whole.readable && whole.count > piece) {
        recording tail = load(request, file.size, file.size, piece);
        if (tail.readable || !strstr(fuzz_error.message, "holds rows"))
            require_tail(&whole, tail, piece);
        free(tail.samples);
    }
    free(whole.samples);
    free(piped.samples);
}
