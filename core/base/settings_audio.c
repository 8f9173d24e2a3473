#include "core/base/settings_audio.h"

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/base/outputs.h"
#include "core/base/settings_text.h"

bfly_status bfly_spectrum_width_check(const bfly_settings *settings, uint64_t width,
                                      bfly_error *error)
{
    if (width == (uint64_t)bfly_settings_bin_count(settings))
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "the spectrum's frames have %" PRIu64
                     " bins, but n-fft=%d gives %d; it must be "
                     "[frames, n-fft/2 + 1], with the n-fft that made it",
                     width, settings->n_fft, bfly_settings_bin_count(settings));
}

/* These chose the audio that was framed, and how many frames it gave. The spectrum holds both. */
static void forget_source(bfly_settings *settings)
{
    bfly_settings neutral = bfly_settings_neutral(settings->outputs);
    settings->resampler = neutral.resampler;
    settings->speed = neutral.speed;
    settings->gate_threshold = neutral.gate_threshold;
    settings->dither = settings->segment = 0;
    settings->dither_seed = settings->pad_with = 0;
    settings->pad_to = settings->min_samples = settings->pad_multiple = 0;
    settings->lookahead = settings->round_frames = settings->drop_last = 0;
}

static bfly_status derive_inverse(bfly_draft *draft, int32_t input_rate, int32_t row_length,
                                  bfly_error *error)
{
    bfly_settings *settings = draft->settings;
    if (settings->kind != BFLY_KIND_COMPLEX && bfly_draft_gave(draft, &settings->kind))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "powers and magnitudes have lost their phase, so they cannot be turned "
                         "back into audio; make the spectrum with kind=complex");
    if (settings->detrend != BFLY_DETREND_NONE || settings->preemphasis != 0)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "an inverse STFT cannot undo %s; make the spectrum with detrend=none and "
                         "preemphasis=0, and give those here too",
                         settings->detrend != BFLY_DETREND_NONE ? "detrend" : "preemphasis");
    if (settings->segment > 0 && bfly_draft_gave(draft, &settings->segment))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "segments were framed apart, so their frames do not add up to one clip; "
                         "give each segment's spectrum by itself, without segment");
    if (input_rate == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "the audio's rate is missing");
    if (settings->rate && settings->rate != input_rate)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a spectrum cannot be resampled; if it was made with feature-rate=%d, "
                         "give that as its rate, and not %d",
                         settings->rate, input_rate);
    if (row_length)
        BFLY_TRY(bfly_spectrum_width_check(settings, (uint64_t)row_length, error));
    settings->kind = BFLY_KIND_COMPLEX;
    settings->magnitude_epsilon = 0;
    forget_source(settings);
    return BFLY_OK;
}

bfly_status bfly_draft_derive_audio(bfly_draft *draft, int32_t input_rate, int32_t row_length,
                                    bfly_error *error)
{
    const bfly_settings *settings = draft->settings;
    if (bfly_outputs_have(settings->outputs, BFLY_TAKES_SPECTRA))
        BFLY_TRY(derive_inverse(draft, input_rate, row_length, error));
    else if (row_length)
        return BFLY_FAIL(error, BFLY_INVALID, "a filter takes audio, and not ready-made frames");
    if (settings->hop > settings->win)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "windows of %d samples at a hop of %d leave gaps, which cannot be turned "
                         "back into audio; use a smaller hop",
                         settings->win, settings->hop);
    if (settings->win > BFLY_MAX_OVERLAP * settings->hop)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "windows of %d samples at a hop of %d are over the limit of %d that may "
                         "overlap; use a larger hop",
                         settings->win, settings->hop, BFLY_MAX_OVERLAP);
    return BFLY_OK;
}
