/* Every other kind of audio, through libsndfile. Most of its decoders need to seek, so a pipe is
 * copied first. It reads a cut file without complaint, so that is looked for here. */
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/input/input.h"
#include "client/cli/print.h"

enum {
    HEADER_SIZE = 24,
    LOG_SIZE = 16384,
    SHORT_READ = 576, /* samples: the smallest MP3 frame */
    TAIL_SIZE = 8192, /* more than tags and read-ahead leave unread */
};

/* The size of the file by its header, for containers whose length libsndfile trims to fit the
 * file; 0 if it is not known. */
static uint64_t declared_size(const byte_source *source)
{
    if (source->held < HEADER_SIZE)
        return 0;
    if (source_has(source, 0, "riff")) {
        uint64_t size = source_number(source, 16, 8, false);
        return size < INT64_MAX ? size : 0;
    }
    bool little = source_has(source, 0, "RIFF");
    bool chunked = little || source_has(source, 0, "RIFX") || source_has(source, 0, "FORM");
    if (!chunked && !source_has(source, 0, ".snd"))
        return 0;
    uint64_t size = source_number(source, chunked ? 4 : 8, 4, !little);
    if (size_is_placeholder(size))
        return 0;
    return size + (chunked ? 8 : source_number(source, 4, 4, true));
}

static sf_count_t file_size(void *source)
{
    return ((byte_source *)source)->size;
}

static sf_count_t file_read(void *target, sf_count_t size, void *source)
{
    return read(((byte_source *)source)->descriptor, target, (size_t)size);
}

static sf_count_t file_seek(sf_count_t offset, int whence, void *source)
{
    return whence == SEEK_END ? -1 : lseek(((byte_source *)source)->descriptor, offset, whence);
}

static sf_count_t file_tell(void *source)
{
    return file_seek(0, SEEK_CUR, source);
}

/* For an MP3 without a length header, libsndfile guesses the length from the first frame's bit rate
 * and stops there, which can lose half of the audio. If it cannot find the end, it reads it all. */
static SNDFILE *open_without_end(byte_source *source, SF_INFO *info)
{
    SF_VIRTUAL_IO calls = {
        .get_filelen = file_size, .seek = file_seek, .read = file_read, .tell = file_tell};
    *info = (SF_INFO){0};
    lseek(source->descriptor, 0, SEEK_SET);
    return sf_open_virtual(&calls, SFM_READ, info, source);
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

static bfly_status open_decoder(audio_input *input, bfly_error *error)
{
    /* libsndfile closes the descriptor when it fails, even if told not to, so it gets its own. */
    byte_source *source = &input->source;
    SF_INFO info = {0};
    lseek(source->descriptor, 0, SEEK_SET);
    input->decoder = sf_open_fd(dup(source->descriptor), SFM_READ, &info, SF_TRUE);
    int container = info.format & SF_FORMAT_TYPEMASK;
    if (input->decoder && container == SF_FORMAT_MPEG) {
        sf_close(input->decoder);
        input->decoder = open_without_end(source, &info);
    }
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
    input->may_be_cut = container == SF_FORMAT_MPEG || container == SF_FORMAT_OGG;
    return BFLY_OK;
}

bfly_status decoder_open(audio_input *input, bfly_error *error)
{
    byte_source *source = &input->source;
    BFLY_TRY(source_peek(source, HEADER_SIZE, error));
    BFLY_TRY(source_make_file(source, error));
    uint64_t declared = declared_size(source);
    if (declared > (uint64_t)source->size + 1) /* Some programs leave out a last padding byte. */
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is truncated: it has %" PRId64 " of the %" PRIu64
                         " bytes that its header declares",
                         source->size, declared);

    /* libsndfile keeps the cause of a failure to open, and more, in globals. */
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&opening);
    bfly_status status = open_decoder(input, error);
    pthread_mutex_unlock(&opening);
    return status;
}

/* Ogg and MP3 are often cut from a broadcast, and are good up to the cut, so they only warn. */
static void warn_if_cut(audio_input *input, uint64_t total, bool cut_within_frame)
{
    const char *name = input->source.name;
    char log[LOG_SIZE] = "";
    sf_command(input->decoder, SFC_GET_LOG_INFO, log, sizeof log);
    bool is_short = input->length != UNKNOWN_LENGTH && total < input->length;
    /* An Ogg file's last page gives its length, and is marked as the last. */
    bool lacks_last_page =
        source_has(&input->source, 0, "OggS") &&
        (input->length == UNKNOWN_LENGTH || strstr(log, "lacks an end-of-stream"));
    if (is_short || cut_within_frame || lacks_last_page)
        print_warning("%s is truncated or damaged; %" PRIu64 " samples were read", name, total);
    else if (input->source.size - file_tell(&input->source) > TAIL_SIZE)
        print_warning("%s goes on after its first recording, and the rest is not read; if files "
                      "were joined, pipe it from: ffmpeg -i FILE -f wav -",
                      name);
}

bfly_status decoder_read(audio_input *input, void *target, size_t capacity, size_t *count,
                         bfly_error *error)
{
    if (input->may_be_cut) /* A read that meets a cut loses all that it has decoded. */
        capacity = BFLY_MIN(capacity, SHORT_READ);
    sf_count_t decoded = input->format == BFLY_S16
                             ? sf_readf_short(input->decoder, target, (sf_count_t)capacity)
                             : sf_readf_float(input->decoder, target, (sf_count_t)capacity);
    *count = (size_t)decoded;
    /* What follows the last sample, such as a tag, may not decode, and does not matter. */
    uint64_t total = input->samples_read + *count;
    bool at_end = total == input->length ||
                  (input->may_be_cut && file_tell(&input->source) == input->source.size);
    bool failed = sf_error(input->decoder) != SF_ERR_NO_ERROR;
    if (failed && !at_end)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is damaged or truncated near sample %" PRIu64 ": %s", total,
                         sf_strerror(input->decoder));
    input->ended = decoded == 0 || failed;
    if (input->ended && input->may_be_cut)
        warn_if_cut(input, total, failed && total != input->length);
    return BFLY_OK;
}
