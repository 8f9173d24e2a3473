/* Every other kind of audio, through libsndfile. Most of its decoders need to seek, so a pipe is
 * copied first. It reads a cut file without complaint, so that is looked for here. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/input/input.h"
#include "client/cli/print.h"

enum {
    LOG_SIZE = 16384
};

/* The size of the file by its header, for containers whose length libsndfile trims to fit the
 * file; 0 if it is not known. */
static uint64_t declared_size(const byte_source *source)
{
    if (source->held < 12)
        return 0;
    bool little = source_has(source, 0, "RIFF");
    bool chunked = little || source_has(source, 0, "RIFX") || source_has(source, 0, "FORM");
    if (!chunked && !source_has(source, 0, ".snd"))
        return 0;
    uint64_t size = source_number(source, chunked ? 4 : 8, 4, !little);
    if (size_is_placeholder(size))
        return 0;
    return size + (chunked ? 8 : source_number(source, 4, 4, true));
}

static bfly_format wire_format(int format)
{
    switch (format & SF_FORMAT_SUBMASK) {
    case SF_FORMAT_PCM_S8:
    case SF_FORMAT_PCM_U8:
    case SF_FORMAT_PCM_16:
    case SF_FORMAT_ULAW:
    case SF_FORMAT_ALAW:
        return BFLY_S16;
    default: /* libsndfile scales all the rest to +-1 as floats, and not always as integers. */
        return BFLY_F32;
    }
}

bfly_status decoder_open(audio_input *input, bfly_error *error)
{
    byte_source *source = &input->source;
    BFLY_TRY(source_make_file(source, error));
    uint64_t declared = declared_size(source);
    if (declared > (uint64_t)source->size + 1) /* Some programs leave out a last padding byte. */
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is truncated: it has %" PRId64 " of the %" PRIu64
                         " bytes that its header declares",
                         source->size, declared);

    /* libsndfile closes the descriptor when it fails, even if told not to, so it gets its own. */
    SF_INFO info = {0};
    lseek(source->descriptor, 0, SEEK_SET);
    input->decoder = sf_open_fd(dup(source->descriptor), SFM_READ, &info, SF_TRUE);
    if (!input->decoder && sf_error(NULL) == SF_ERR_UNRECOGNISED_FORMAT)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is not WAV, FLAC, Ogg, MP3, AIFF or .npy; give --raw and --rate for "
                         "bare samples, or pipe it from: ffmpeg -i FILE -f wav -");
    if (!input->decoder)
        return BFLY_FAIL(error, BFLY_INVALID, "it is damaged or truncated: %s", sf_strerror(NULL));
    input->format = wire_format(info.format);
    input->rate = (uint32_t)info.samplerate;
    input->channels = (uint32_t)info.channels;
    if (info.frames != SF_COUNT_MAX)
        input->length = (uint64_t)info.frames;
    input->length_is_estimate = (info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG;
    return BFLY_OK;
}

/* Ogg and MP3 are often cut from a broadcast, and are good up to the cut, so they only warn. */
static void warn_if_cut(const audio_input *input)
{
    char log[LOG_SIZE] = "";
    sf_command(input->decoder, SFC_GET_LOG_INFO, log, sizeof log);
    if (strcasestr(log, "end-of-stream"))
        print_warning("%s has no end mark, so it may be truncated", input->source.name);
    else if (input->length_is_estimate && input->length != UNKNOWN_LENGTH &&
             input->samples_read + input->length / 100 < input->length)
        print_warning("%s ends after %" PRIu64 " of about %" PRIu64
                      " samples, so it may be truncated",
                      input->source.name, input->samples_read, input->length);
}

bfly_status decoder_read(audio_input *input, void *target, size_t capacity, size_t *count,
                         bfly_error *error)
{
    sf_count_t decoded = input->format == BFLY_S16
                             ? sf_readf_short(input->decoder, target, (sf_count_t)capacity)
                             : sf_readf_float(input->decoder, target, (sf_count_t)capacity);
    *count = (size_t)decoded;
    /* What follows the last sample, such as a tag, may not decode, and does not matter. */
    uint64_t total = input->samples_read + *count;
    if (sf_error(input->decoder) != SF_ERR_NO_ERROR && total != input->length)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is damaged or truncated near sample %" PRIu64 ": %s", total,
                         sf_strerror(input->decoder));
    input->ended = decoded == 0;
    if (input->ended)
        warn_if_cut(input);
    return BFLY_OK;
}
