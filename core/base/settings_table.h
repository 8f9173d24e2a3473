/* The front end as one set of settings. Each is declared once, in the table of settings_table.c,
 * which drives its flag, help text, validation and hash. docs/presets.md defines the maths.
 * The table is constant, so any thread may read it. */
#ifndef BFLY_CORE_BASE_SETTINGS_TABLE_H
#define BFLY_CORE_BASE_SETTINGS_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/status.h"

enum {
    BFLY_WELCH_OUTPUTS = BFLY_PSD | BFLY_PEAKS,
    BFLY_FFT_OUTPUTS = BFLY_FFT | BFLY_INVERSE_FFT,
    BFLY_SETTINGS_TEXT_SIZE = 1024,
    BFLY_SETTINGS_HASH_SIZE = 17, /* 16 hexadecimal digits, and the terminator */
};

/* clang-format off */
enum bfly_resampler_kind { BFLY_RESAMPLER_HQ, BFLY_RESAMPLER_LIVE, BFLY_RESAMPLER_FFMPEG,
                           BFLY_RESAMPLER_TORCHAUDIO };
enum bfly_window { BFLY_WINDOW_NONE, BFLY_WINDOW_HANN, BFLY_WINDOW_HANN_SYMMETRIC, BFLY_WINDOW_POVEY,
                   BFLY_WINDOW_HAMMING, BFLY_WINDOW_HAMMING_SYMMETRIC,
                   BFLY_WINDOW_BLACKMAN, BFLY_WINDOW_BLACKMAN_SYMMETRIC };
enum bfly_align { BFLY_ALIGN_CENTRE, BFLY_ALIGN_LEFT };
enum bfly_edges { BFLY_EDGES_NONE, BFLY_EDGES_ZEROS, BFLY_EDGES_REFLECT, BFLY_EDGES_MIRROR };
enum bfly_detrend { BFLY_DETREND_NONE, BFLY_DETREND_MEAN };
enum bfly_span { BFLY_SPAN_NONE, BFLY_SPAN_FRAME, BFLY_SPAN_CLIP };
enum bfly_kind { BFLY_KIND_POWER, BFLY_KIND_MAGNITUDE, BFLY_KIND_COMPLEX };
enum bfly_mel_scale { BFLY_MEL_SLANEY, BFLY_MEL_HTK };
enum bfly_mel_sides { BFLY_SIDES_HZ, BFLY_SIDES_MEL };
enum bfly_mel_norm { BFLY_NORM_NONE, BFLY_NORM_AREA };
enum bfly_log { BFLY_LOG_NONE, BFLY_LOG_LN, BFLY_LOG_LOG10, BFLY_LOG_DB };
enum bfly_normalize { BFLY_NORMALIZE_NONE, BFLY_NORMALIZE_PER_MEL };
enum bfly_scaling { BFLY_SCALING_NONE, BFLY_SCALING_DENSITY, BFLY_SCALING_SPECTRUM };
/* clang-format on */

/* Once resolved, every value is concrete and valid, and settings that the outputs do not use hold
 * their neutral value. So equal work has equal bytes, and memcmp compares settings. */
typedef struct bfly_settings {
    int32_t outputs; /* bfly_output bits */

    /* The clip */
    int32_t rate; /* Hz; audio at another rate is resampled */
    int32_t resampler;
    int32_t pad_to; /* samples; 0 is off */
    double segment; /* seconds; 0 is off */

    /* Frames, in the order applied: scale, detrend, pre-emphasis, window */
    int32_t n_fft;
    int32_t win;
    int32_t hop;
    int32_t overlap; /* win - hop, for Welch */
    int32_t align;
    int32_t edges;
    int32_t pad;
    int32_t drop_last;
    double input_scale;
    double preemphasis;
    int32_t preemphasis_span; /* NONE exactly when preemphasis is 0 */
    int32_t detrend;
    int32_t window;

    /* The spectrum */
    int32_t kind;
    double magnitude_epsilon; /* sqrt(power + this) */
    double gate_threshold;    /* negative: the model's own */

    /* Mel: bank, log(max(x + log_offset, log_floor)), clamp, normalize or (x + shift) / divisor */
    int32_t n_mels;
    int32_t mel_scale;
    int32_t mel_sides;
    int32_t mel_norm;
    double fmin;
    double fmax;
    double log_offset;
    double log_floor;
    int32_t log;
    int32_t clamp; /* the span whose maximum, less clamp_range, is the floor */
    double clamp_range;
    double shift;
    double divisor;
    int32_t normalize;

    /* Welch */
    int32_t scaling;
    int32_t max_segments; /* 0 is all */
    int32_t peak_count;
    int32_t local_maxima;
    int32_t unused; /* in place of padding, which memcmp would read */
} bfly_settings;

typedef enum bfly_setting_type {
    BFLY_SETTING_INTEGER, /* int32_t */
    BFLY_SETTING_REAL,    /* double */
    BFLY_SETTING_CHOICE,  /* int32_t, the index of a word */
    BFLY_SETTING_SWITCH,  /* int32_t, "on" or "off"; as a flag, --NAME and --no-NAME */
} bfly_setting_type;

typedef struct bfly_setting {
    const char *name; /* also its flag, after "--" */
    bfly_setting_type type;
    int32_t outputs; /* the outputs that use it */
    size_t offset;
    double minimum, maximum;
    double neutral;    /* its value where no preset gives one */
    const char *words; /* choices, or words that stand for a derived number, separated by '|' */
    const char *help;
} bfly_setting;

extern const bfly_setting bfly_setting_table[];
extern const size_t bfly_setting_count;

static inline int32_t bfly_settings_bin_count(const bfly_settings *settings)
{
    return settings->n_fft / 2 + 1;
}

#endif
