#include "client/cli/extract/extract.h"
#include "core/base/settings_audio.h"

bfly_status extract_spectrum(extraction *job, bfly_error *error)
{
    const audio_input *input = &job->input;
    const char *name = input->source.name;
    if (input->kind != INPUT_ARRAY || !input->row_length)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s is not a spectrum: istft takes a .npy file of [frames, bins]", name);
    if (input->format != BFLY_C64)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s: the spectrum must be complex, since powers and magnitudes have lost "
                         "their phase; make it with --kind complex",
                         name);
    const bfly_description *description = NULL;
    BFLY_TRY(extraction_describe(job, &description, error));
    if (bfly_spectrum_width_check(&job->notes.settings, input->row_length, error) != BFLY_OK) {
        bool fits_transposed = input->length / input->row_length == description->n_fft / 2 + 1;
        return BFLY_FAIL(error, error->status, "%s: %s%s", name, error->message,
                         fits_transposed ? "; --transpose reads [bins, frames]" : "");
    }
    job->request.length = (uint64_t)job->run->numbers[FLAG_LENGTH];
    return extract_audio(job, error);
}
