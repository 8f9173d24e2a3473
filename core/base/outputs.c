#include "core/base/outputs.h"

static bfly_matrix mel_shape(const bfly_settings *settings, int64_t frame_count)
{
    return (bfly_matrix){frame_count, settings->n_mels, BFLY_F32};
}

static bfly_matrix spectrum_shape(const bfly_settings *settings, int64_t frame_count)
{
    return (bfly_matrix){frame_count, bfly_settings_bin_count(settings),
                         settings->kind == BFLY_KIND_COMPLEX ? BFLY_C64 : BFLY_F32};
}

static bfly_matrix psd_shape(const bfly_settings *settings, int64_t frame_count)
{
    (void)frame_count;
    return (bfly_matrix){-1, bfly_settings_bin_count(settings), BFLY_F32};
}

/* Pairs of (bin, power). */
static bfly_matrix peaks_shape(const bfly_settings *settings, int64_t frame_count)
{
    (void)frame_count;
    return (bfly_matrix){settings->peak_count, 2, BFLY_F32};
}

static bfly_matrix fft_shape(const bfly_settings *settings, int64_t frame_count)
{
    return (bfly_matrix){frame_count, settings->n_fft, BFLY_C64};
}

static bfly_matrix audio_shape(const bfly_settings *settings, int64_t sample_count)
{
    (void)settings;
    return (bfly_matrix){sample_count, -1, BFLY_F32};
}

const bfly_output_kind bfly_output_table[] = {
    {BFLY_MEL, "mel", BFLY_BY_FRAME | BFLY_USES_BANK | BFLY_TAKES_FRONT_END, mel_shape},
    {BFLY_SPECTRUM, "a spectrum", BFLY_BY_FRAME | BFLY_COMBINES | BFLY_TAKES_FRONT_END,
     spectrum_shape},
    {BFLY_PSD, "Welch", BFLY_SUMS_POWERS | BFLY_COMBINES, psd_shape},
    {BFLY_PEAKS, "peaks", BFLY_SUMS_POWERS | BFLY_COMBINES, peaks_shape},
    {BFLY_FFT, "an FFT", BFLY_BY_FRAME | BFLY_TAKES_ROWS, fft_shape},
    {BFLY_INVERSE_FFT, "an FFT", BFLY_BY_FRAME | BFLY_TAKES_ROWS | BFLY_INVERTS, fft_shape},
    {BFLY_INVERSE_STFT, "an inverse STFT",
     BFLY_BY_FRAME | BFLY_TAKES_FRONT_END | BFLY_GIVES_AUDIO | BFLY_TAKES_SPECTRA, audio_shape},
    {BFLY_FILTER, "a filter", BFLY_BY_FRAME | BFLY_TAKES_FRONT_END | BFLY_GIVES_AUDIO, audio_shape},
};

const size_t bfly_output_count = BFLY_COUNT(bfly_output_table);

static uint32_t outputs_with(bfly_trait trait)
{
    uint32_t outputs = 0;
    for (size_t row = 0; row < bfly_output_count; row++)
        if (bfly_output_table[row].traits & trait)
            outputs |= bfly_output_table[row].output;
    return outputs;
}

bool bfly_outputs_have(uint32_t outputs, bfly_trait trait)
{
    return outputs & outputs_with(trait);
}

bfly_status bfly_outputs_check(uint32_t outputs, bfly_error *error)
{
    for (size_t row = 0; row < bfly_output_count; row++)
        if (outputs == bfly_output_table[row].output)
            return BFLY_OK;
    if (outputs && !(outputs & ~outputs_with(BFLY_COMBINES)))
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "the outputs must be mel, or an FFT in one direction, or an inverse STFT, "
                     "or a filter, or any of spectrum, PSD and peaks");
}

const bfly_output_kind *bfly_output_kind_of(uint32_t outputs)
{
    size_t row = bfly_output_count - 1;
    while (row > 0 && !(outputs & bfly_output_table[row].output))
        row--;
    return &bfly_output_table[row];
}

bfly_matrix bfly_frame_shape(const bfly_settings *settings)
{
    for (size_t row = 0; row < bfly_output_count; row++) {
        const bfly_output_kind *kind = &bfly_output_table[row];
        if (settings->outputs & kind->output && kind->traits & BFLY_BY_FRAME) {
            bfly_matrix frame = kind->shape(settings, 1);
            frame.columns = frame.columns < 0 ? 1 : frame.columns;
            return frame;
        }
    }
    return (bfly_matrix){1, 0, BFLY_F32};
}
