/* [samples] or [channels, samples] as a WAV file of floats, so that none is rounded or clipped. */
#include <sndfile.h>
#include <unistd.h>

#include "client/cli/output/format.h"

enum {
    BLOCK_VALUES = 1 << 14,
    HEADER_ROOM = 1024,
};

static bfly_status copy_samples(const finished_array *array, size_t channels, SNDFILE *file,
                                bfly_error *error)
{
    float channel[BLOCK_VALUES], interleaved[BLOCK_VALUES];
    size_t length = finished_array_width(array);
    for (size_t done = 0, count = 0; done < length; done += count) {
        count = BFLY_MIN(BLOCK_VALUES / channels, length - done);
        for (size_t row = 0; row < channels; row++) {
            off_t offset = (off_t)((row * length + done) * sizeof(float));
            if (pread(array->descriptor, channel, count * sizeof(float), offset) !=
                (ssize_t)(count * sizeof(float)))
                return BFLY_FAIL_ERRNO(error, "cannot read the result back");
            for (size_t i = 0; i < count; i++)
                interleaved[i * channels + row] = channel[i];
        }
        if (sf_writef_float(file, interleaved, (sf_count_t)count) != (sf_count_t)count)
            return BFLY_FAIL(error, BFLY_SYSTEM, "cannot write the WAV file: %s",
                             sf_strerror(file));
    }
    return BFLY_OK;
}

bfly_status encode_wav(const finished_array *array, FILE *target, bfly_error *error)
{
    int container = array->shape.size < UINT32_MAX - HEADER_ROOM ? SF_FORMAT_WAV : SF_FORMAT_RF64;
    SF_INFO info = {.samplerate = array->notes->settings.rate,
                    .channels = array->shape.rank > 1 ? (int)array->shape.shape[0] : 1,
                    .format = container | SF_FORMAT_FLOAT};
    SNDFILE *file = sf_open_fd(fileno(target), SFM_WRITE, &info, SF_FALSE);
    if (!file)
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot write the WAV file: %s", sf_strerror(NULL));
    /* That chunk holds the time, and equal results are to be equal files. */
    sf_command(file, SFC_SET_ADD_PEAK_CHUNK, NULL, SF_FALSE);
    bfly_status status = copy_samples(array, (size_t)info.channels, file, error);
    int failure = sf_close(file);
    if (status == BFLY_OK && failure)
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot write the WAV file: %s",
                         sf_error_number(failure));
    return status;
}
