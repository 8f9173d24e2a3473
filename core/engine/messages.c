#include "core/engine/messages.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/base/limits.h"
#include "core/frontend/overlap.h"

BFLY_PRINTF(2) static void add(bfly_warnings *warnings, const char *format, ...)
{
    assert(warnings->count < BFLY_MAX_WARNINGS);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(warnings->texts[warnings->count++], BFLY_WARNING_SIZE, format, arguments);
    va_end(arguments);
}

void bfly_warn_of_no_frames(bfly_warnings *warnings, int64_t length)
{
    add(warnings, "the audio is too short for one frame (%" PRId64 " samples)", length);
}

void bfly_warn_of_cut(bfly_warnings *warnings, const bfly_settings *settings, int64_t length)
{
    add(warnings, "the audio was cut from %" PRId64 " samples to the pad-to of %d", length,
        settings->pad_to);
}

void bfly_warn_of_cut_frames(bfly_warnings *warnings, const bfly_settings *settings,
                             int64_t frame_count)
{
    add(warnings, "the features were cut from %" PRId64 " frames to the frames-to of %d",
        frame_count, settings->frames_to);
}

void bfly_warn_of_audio_length(bfly_warnings *warnings, const bfly_settings *settings,
                               int64_t length, int64_t asked_length)
{
    int64_t excess = bfly_overlap_excess(settings, length, asked_length);
    if (excess > 0)
        add(warnings,
            "the last %" PRId64 " samples lie past the spectrum's last window, and are zeros",
            excess);
    else if (bfly_overlap_length(settings, length, asked_length) == 0)
        add(warnings, "the input is too short to give any audio");
}

void bfly_warn_of_cancelling(bfly_warnings *warnings)
{
    add(warnings, "the channels cancel when they are averaged, as if one were inverted; take one "
                  "with the channel option");
}

void bfly_warn_of_averaging(bfly_warnings *warnings)
{
    add(warnings, "the channels were averaged, but this preset's original takes only the first; to "
                  "match it, take that one with the channel option");
}

/* No text gives a level, so that the many clips or streams with one fault get one text. */
void bfly_warn_of_scale(bfly_warnings *warnings, bfly_scale_fault fault, const bfly_intent *intent)
{
    static const struct {
        const char *cause_and_remedy;
        double gain; /* that mends it */
    } faults[] = {
        [BFLY_FLOATS_OF_16_BITS] = {"the samples are floats far beyond +-1, as if at the scale of "
                                    "16-bit integers; divide them by 32768",
                                    0x1p-15},
        [BFLY_FLOATS_OF_MORE_BITS] = {"the samples are floats far beyond +-1, as if at the scale "
                                      "of 24-bit or 32-bit integers, or multiplied by 32768 twice; "
                                      "scale them to +-1",
                                      0},
        [BFLY_FLOATS_SCALED_TWICE] =
            {"the samples are all but silent, as if they were 16-bit values "
             "taken for 32-bit ones, or were scaled to +-1 twice; for the "
             "latter, divide them by 32768 only once",
             0x1p15},
        [BFLY_S32_OF_16_BITS] = {"the samples are 32-bit integers, but seem to hold 16-bit values, "
                                 "which at that scale are 96 dB too quiet; if so, give them as "
                                 "16-bit integers",
                                 0x1p16},
        [BFLY_S32_OF_24_BITS] = {"the samples are 32-bit integers, but seem to hold 24-bit values, "
                                 "which at that scale are 48 dB too quiet; if so, multiply them by "
                                 "256",
                                 0x1p8},
    };
    if (fault == BFLY_SCALE_RIGHT)
        return;
    const char *text = faults[fault].cause_and_remedy;
    double scale = intent->base_scale * faults[fault].gain;
    /* The fraction is written out, since the caller's locale may have a decimal comma. */
    if (scale >= 1 && scale == floor(scale))
        add(warnings, "%s, or set input-scale to %.0f", text, scale);
    else if (scale == 0x1p-15)
        add(warnings, "%s, or set input-scale to 0.000030517578125", text);
    else
        add(warnings, "%s, or set input-scale", text);
}

static void warn_of_frame_times(bfly_warnings *warnings, const bfly_settings *settings,
                                int32_t frame_rate)
{
    double ratio = (double)settings->rate / frame_rate;
    int64_t win = BFLY_MAX(llround(settings->win * ratio), 1);
    int64_t hop = BFLY_MAX(llround(settings->hop * ratio), 1);
    int64_t n_fft = win;
    if (settings->n_fft > settings->win)
        for (n_fft = BFLY_MIN_N_FFT; n_fft < win;)
            n_fft *= 2;
    add(warnings,
        "feature-rate was changed from %d to %d Hz, but the window and hop are still %d and %d "
        "samples, so frames are %s in time; to keep their times set n-fft to %" PRId64
        ", win to %" PRId64 " and hop to %" PRId64 ", or if this is meant set hop to %d",
        frame_rate, settings->rate, settings->win, settings->hop, ratio < 1 ? "longer" : "shorter",
        n_fft, win, hop, settings->hop);
}

static bool loses_first_sample(const bfly_plan *plan)
{
    const bfly_settings *settings = &plan->settings;
    double envelope = 0;
    for (int64_t i = -bfly_frame_start(settings, 0); i >= 0; i -= settings->hop)
        envelope += i < settings->win ? (double)plan->window[i] * plan->window[i] : 0;
    return envelope < plan->synthesis.least_envelope;
}

void bfly_warn_of_settings(bfly_warnings *warnings, const bfly_plan *plan,
                           const bfly_intent *intent)
{
    if (intent->frame_rate)
        warn_of_frame_times(warnings, &plan->settings, intent->frame_rate);
    if (bfly_outputs_have(plan->settings.outputs, BFLY_TAKES_SPECTRA) && loses_first_sample(plan))
        add(warnings,
            "no window gives the first sample any weight, so the audio's very ends are zeros or "
            "imprecise; make the spectrum with edges=reflect, and give that here too");
    /* Some presets have empty bands by definition. */
    if (intent->moves_bands && plan->empty_mel_count > 0)
        add(warnings,
            "%d of the %d mel bands are empty, as no bin falls in them; lower n-mels or raise "
            "n-fft",
            plan->empty_mel_count, plan->settings.n_mels);
}

bfly_status bfly_refuse_short_welch(const bfly_settings *settings, int64_t length,
                                    bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID,
                     "Welch needs at least one segment of %d samples, and the audio has %" PRId64
                     "; lower n-fft",
                     settings->align == BFLY_ALIGN_LEFT ? settings->win : settings->n_fft, length);
}

bfly_status bfly_refuse_late(bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_DEADLINE, "the deadline passed before the work was done");
}
