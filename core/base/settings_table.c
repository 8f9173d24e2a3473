/* Every setting, once. A new one needs a field in bfly_settings and a row here, and its neutral
 * value must change nothing: while it has that value, texts and hashes leave it out. */
#include "core/base/settings_table.h"

#include "core/base/limits.h"

enum {
    MEL = BFLY_MEL,
    WELCH = BFLY_WELCH_OUTPUTS,
    FRAMED = BFLY_MEL | BFLY_SPECTRUM | BFLY_WELCH_OUTPUTS,
    ANY = FRAMED | BFLY_FFT_OUTPUTS,
    FIRST_WORD = -1, /* a number's words stand for -1, -2, ... until they are derived */
};

#define FIELD(type, outputs, field) BFLY_SETTING_##type, outputs, offsetof(bfly_settings, field)
#define INTEGER(outputs, field, minimum, maximum) FIELD(INTEGER, outputs, field), minimum, maximum
#define REAL(outputs, field, minimum, maximum) FIELD(REAL, outputs, field), minimum, maximum
#define CHOICE(outputs, field, words) FIELD(CHOICE, outputs, field), 0, 0, 0, words
#define SWITCH(outputs, field) FIELD(SWITCH, outputs, field), 0, 0, 0, "off|on"

/* clang-format off */
const bfly_setting bfly_setting_table[] = {
    {"feature-rate", INTEGER(FRAMED, rate, 0, BFLY_MAX_RATE), 0, NULL,
     "rate in Hz that the audio is resampled to; 0 keeps its own"},
    {"resampler", CHOICE(FRAMED, resampler, "hq|live|ffmpeg|torchaudio"),
     "soxr as librosa uses it, a short filter for calls, or that program's"},
    {"pad-to", INTEGER(FRAMED, pad_to, 0, BFLY_MAX_CLIP_SAMPLES), 0, NULL,
     "pad with zeros, or cut, to this many samples"},
    {"segment", REAL(FRAMED, segment, 0, 86400), 0, NULL,
     "treat each stretch of this many seconds as a clip, the last one padded"},

    {"n-fft", INTEGER(FRAMED, n_fft, BFLY_MIN_N_FFT, BFLY_MAX_N_FFT), 512, NULL,
     "size of the transform"},
    {"win", INTEGER(FRAMED, win, 1, BFLY_MAX_N_FFT), FIRST_WORD, "n-fft",
     "length of the window in samples"},
    {"hop", INTEGER(FRAMED, hop, 1, 1 << 24), FIRST_WORD, "auto",
     "samples between frames; auto is win/4, or win - overlap for Welch"},
    {"overlap", INTEGER(WELCH, overlap, 0, BFLY_MAX_N_FFT - 1), FIRST_WORD, "half",
     "samples that neighbouring segments share"},
    {"align", CHOICE(FRAMED, align, "centre|left"),
     "where a window shorter than n-fft sits"},
    {"edges", CHOICE(FRAMED, edges, "none|zeros|reflect|mirror"),
     "what lies beyond the clip's ends"},
    {"pad", INTEGER(FRAMED, pad, 0, BFLY_MAX_N_FFT), FIRST_WORD, "half|same",
     "samples added at each end by zeros and reflect; half is n-fft/2, same is (n-fft - hop)/2"},
    {"drop-last", SWITCH(FRAMED, drop_last),
     "leave out the last frame"},
    {"input-scale", REAL(FRAMED, input_scale, 1e-9, 4294967296.0), 1, NULL,
     "multiplies samples that were scaled to +-1"},
    {"detrend", CHOICE(FRAMED, detrend, "none|mean"),
     "what is removed from each frame first"},
    {"preemphasis", REAL(FRAMED, preemphasis, 0, 1), 0, NULL,
     "c in x[i] - c x[i-1]"},
    {"preemphasis-span", CHOICE(FRAMED, preemphasis_span, "none|frame|clip"),
     "pre-emphasise each frame by itself, or the clip before framing"},
    {"window", CHOICE(FRAMED, window, "none|hann|hann-symmetric|povey|hamming|hamming-symmetric|"
                                      "blackman|blackman-symmetric"),
     "the window; periodic unless symmetric or povey"},

    {"kind", CHOICE(MEL | BFLY_SPECTRUM, kind, "power|magnitude|complex"),
     "what is taken from each bin"},
    {"magnitude-epsilon", REAL(MEL | BFLY_SPECTRUM, magnitude_epsilon, 0, 1), 0, NULL,
     "e in sqrt(power + e)"},
    {"gate-threshold", REAL(ANY, gate_threshold, 0, 1), FIRST_WORD, "model",
     "a model's soft gates are open from this value up"},

    {"n-mels", INTEGER(MEL, n_mels, 1, BFLY_MAX_MELS), 0, NULL,
     "number of mel bands"},
    {"fmin", REAL(MEL, fmin, 0, BFLY_MAX_RATE), 0, NULL,
     "lower edge of the first band in Hz"},
    {"fmax", REAL(MEL, fmax, -BFLY_MAX_RATE, BFLY_MAX_RATE), 0, NULL,
     "upper edge of the last band in Hz; 0 or less counts down from half the rate"},
    {"mel-scale", CHOICE(MEL, mel_scale, "slaney|htk"),
     "the mel formula"},
    {"mel-sides", CHOICE(MEL, mel_sides, "hz|mel"),
     "the scale on which the triangles' sides are straight"},
    {"mel-norm", CHOICE(MEL, mel_norm, "none|area"),
     "triangles of height 1, or of equal area"},
    {"log", CHOICE(MEL, log, "none|ln|log10|db"),
     "the logarithm; db is 10 log10"},
    {"log-offset", REAL(MEL, log_offset, 0, 1e30), 0, NULL,
     "added before the logarithm"},
    {"log-floor", REAL(MEL, log_floor, 0, 1e30), 0, NULL,
     "least value that the logarithm is taken of"},
    {"clamp", CHOICE(MEL, clamp, "none|frame|clip"),
     "raise values to the maximum of this span, less clamp-range"},
    {"clamp-range", REAL(MEL, clamp_range, 0, 1e30), 0, NULL,
     "how far below the maximum the clamp lies"},
    {"shift", REAL(MEL, shift, -1e9, 1e9), 0, NULL,
     "s in the last step, (x + s) / d"},
    {"divisor", REAL(MEL, divisor, 1e-9, 1e9), 1, NULL,
     "d in the last step, (x + s) / d"},
    {"normalize", CHOICE(MEL, normalize, "none|per-mel"),
     "give each band mean 0 and deviation 1 over the clip"},

    {"scaling", CHOICE(WELCH, scaling, "none|density|spectrum"),
     "divide by nothing, by rate x sum w^2, or by (sum w)^2"},
    {"max-segments", INTEGER(WELCH, max_segments, 0, INT32_MAX), 0, NULL,
     "average only the first so many segments; 0 is all"},
    {"k", INTEGER(BFLY_PEAKS, peak_count, 1, BFLY_MAX_PEAKS), 0, NULL,
     "number of peaks"},
    {"local-maxima", SWITCH(BFLY_PEAKS, local_maxima),
     "keep only bins above both neighbours"},
};
/* clang-format on */

const size_t bfly_setting_count = BFLY_COUNT(bfly_setting_table);
