/* What libsndfile reads and FFmpeg lacks: formats such as HTK's and MATLAB's, big-endian WAV, and
 * exact IMA, Microsoft and Sun ADPCM. The source must be a file. */
#include <inttypes.h>
#include <pthread.h>
#include <sndfile.h>
#include <stdlib.h>

#include "client/cli/input/input.h"

struct sndfile {
    SNDFILE *file;
    const byte_source *source;
    sf_count_t position;
};

static sf_count_t file_size(void *context)
{
    return ((sndfile *)context)->source->size;
}

static sf_count_t file_read(void *target, sf_count_t capacity, void *context)
{
    sndfile *self = context;
    size_t size = 0;
    source_read_at(self->source, self->position, target, (size_t)capacity, &size, NULL);
    self->position += (sf_count_t)size;
    return (sf_count_t)size;
}

static sf_count_t file_seek(sf_count_t offset, int whence, void *context)
{
    sndfile *self = context;
    return self->position = offset + (whence == SEEK_CUR   ? self->position
                                      : whence == SEEK_END ? self->source->size
                                                           : 0);
}

static sf_count_t file_tell(void *context)
{
    return ((sndfile *)context)->position;
}

bool sndfile_open(audio_input *input)
{
    sndfile *self = input->sndfile = calloc(1, sizeof *self);
    if (!self)
        return false;
    self->source = &input->source;
    SF_VIRTUAL_IO calls = {
        .get_filelen = file_size, .seek = file_seek, .read = file_read, .tell = file_tell};
    SF_INFO info = {0};

    /* Opening writes to its globals. */
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&opening);
    self->file = sf_open_virtual(&calls, SFM_READ, &info, self);
    pthread_mutex_unlock(&opening);
    int container = info.format & SF_FORMAT_TYPEMASK;
    /* Of these it would misread what FFmpeg refuses, which lacks only MP3 of a free bit rate. */
    const byte_source *source = &input->source;
    bool is_free_rate = source->held > 2 && source->head[0] == 0xff && source->head[2] >> 4 == 0;
    if (!self->file || container == SF_FORMAT_OGG || container == SF_FORMAT_FLAC ||
        (container == SF_FORMAT_MPEG && !is_free_rate)) {
        sndfile_close(input);
        return false;
    }
    /* It scales everything to +-1 as floats, and not always as integers. */
    input->encoding = (pcm_encoding){.kind = PCM_FLOAT, .size = sizeof(float)};
    input->rate = (uint32_t)info.samplerate;
    input->channels = (uint32_t)info.channels;
    input->length = info.frames == SF_COUNT_MAX ? UNKNOWN_LENGTH : (uint64_t)info.frames;
    return true;
}

void sndfile_close(audio_input *input)
{
    if (input->sndfile && input->sndfile->file)
        sf_close(input->sndfile->file);
    free(input->sndfile);
    input->sndfile = NULL;
}

bfly_status sndfile_read(audio_input *input, void *target, size_t capacity, size_t *count,
                         bfly_error *error)
{
    SNDFILE *file = input->sndfile->file;
    *count = (size_t)sf_readf_float(file, target, (sf_count_t)capacity);
    input->ended = *count == 0;
    if (sf_error(file) != SF_ERR_NO_ERROR)
        return BFLY_FAIL(error, BFLY_INVALID, "it cannot be read past sample %" PRIu64 ": %s",
                         input->samples_read + *count, sf_strerror(file));
    return BFLY_OK;
}
