/* Settings to and from text. */
#include "core/base/settings_text.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/base/hash.h"

enum {
    NO_TIME = -16, /* durations count down from here, below a number's words */
    MOST_SECONDS = 2000,
};

double bfly_setting_get(const bfly_setting *setting, const bfly_settings *settings)
{
    const void *field = (const char *)settings + setting->offset;
    return setting->type == BFLY_SETTING_REAL ? *(const double *)field : *(const int32_t *)field;
}

void bfly_setting_set(const bfly_setting *setting, bfly_settings *settings, double value)
{
    void *field = (char *)settings + setting->offset;
    if (setting->type == BFLY_SETTING_REAL)
        *(double *)field = value + 0.0; /* turns -0 into 0, for memcmp */
    else
        *(int32_t *)field = (int32_t)value;
}

bfly_settings bfly_settings_neutral(int32_t outputs)
{
    bfly_settings settings = {.outputs = outputs};
    for (size_t row = 0; row < bfly_setting_count; row++)
        bfly_setting_set(&bfly_setting_table[row], &settings, bfly_setting_table[row].neutral);
    return settings;
}

static bool is_number(const bfly_setting *setting)
{
    return setting->type == BFLY_SETTING_INTEGER || setting->type == BFLY_SETTING_REAL;
}

const char *bfly_word_at(const char *words, int index, size_t *length)
{
    for (; words && index > 0; index--) {
        words = strchr(words, '|');
        words = words ? words + 1 : NULL;
    }
    *length = words ? strcspn(words, "|") : 0;
    return words;
}

int bfly_word_index(const char *words, const char *text)
{
    size_t length = 0;
    const char *word = NULL;
    for (int index = 0; (word = bfly_word_at(words, index, &length)); index++)
        if (strncasecmp(word, text, length) == 0 && text[length] == '\0')
            return index;
    return -1;
}

/* A program that links libbfly may have chosen a locale with a decimal comma. */
bool bfly_parse_number(const char *text, double *value)
{
    char *end = NULL;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && *end == '\0';
}

int32_t bfly_length_duration(int32_t length)
{
    return length <= NO_TIME ? NO_TIME - length : -1;
}

/* It rounds up, so that the duration of a whole number of samples gives that number again. */
static bfly_status parse_duration(const bfly_setting *setting, const char *text, double *value,
                                  bfly_error *error)
{
    char number[32] = "";
    size_t length = strlen(text) - 1;
    bool is_milliseconds = length > 0 && text[length - 1] == 'm';
    if (length < sizeof number)
        memcpy(number, text, length - is_milliseconds);
    double unit = is_milliseconds ? 1e3 : 1e6;
    if (!bfly_parse_number(number, value) || !(*value >= 0 && *value * unit <= MOST_SECONDS * 1e6))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s must be a number of samples, or a duration such as 25ms of up to "
                         "%ds, not \"%.64s\"",
                         setting->name, MOST_SECONDS, text);
    *value = NO_TIME - ceil(*value * unit - 1e-6);
    return BFLY_OK;
}

static bfly_status parse_value(const bfly_setting *setting, const char *text, double *value,
                               bfly_error *error)
{
    int index = bfly_word_index(setting->words, strcasecmp(text, "center") ? text : "centre");
    if (index >= 0) {
        *value = is_number(setting) ? -1 - index : index;
        return BFLY_OK;
    }
    if (!is_number(setting))
        return BFLY_FAIL(error, BFLY_INVALID, "%s must be one of %s, not \"%.64s\"", setting->name,
                         setting->words, text);
    if (setting->is_length && text[0] && text[strlen(text) - 1] == 's')
        return parse_duration(setting, text, value, error);

    bool whole = setting->type == BFLY_SETTING_INTEGER;
    if (bfly_parse_number(text, value) && *value >= setting->minimum &&
        *value <= setting->maximum && (!whole || *value == floor(*value)))
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID, "%s must be a %s from %.10g to %.10g%s%s, not \"%.64s\"",
                     setting->name, whole ? "whole number" : "number", setting->minimum,
                     setting->maximum, setting->words ? ", or " : "",
                     setting->words ? setting->words : "", text);
}

static bfly_status parse_pair(char *pair, bfly_settings *settings, bfly_setting_rows *given,
                              bfly_error *error)
{
    char *text = strchr(pair, '=');
    if (!text)
        return BFLY_FAIL(error, BFLY_INVALID, "a setting is written name=value, not \"%.64s\"",
                         pair);
    *text++ = '\0';
    for (char *underscore = pair; (underscore = strchr(underscore, '_'));)
        *underscore = '-';

    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (pair[0] != setting->name[0] || strcmp(pair, setting->name) != 0)
            continue;
        double value = 0;
        BFLY_TRY(parse_value(setting, text, &value, error));
        bfly_setting_set(setting, settings, value);
        *given |= (bfly_setting_rows)1 << row;
        return BFLY_OK;
    }
    return BFLY_FAIL(error, BFLY_INVALID,
                     "there is no setting \"%.64s\"; `bfly mel --help` lists them", pair);
}

bfly_status bfly_settings_parse(const char *text, bfly_settings *settings, bfly_setting_rows *given,
                                bfly_error *error)
{
    char copy[BFLY_SETTINGS_TEXT_SIZE];
    if (text && strlen(text) >= sizeof copy)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "settings are limited to %zu bytes of text",
                         sizeof copy - 1);
    bfly_text_copy(copy, sizeof copy, text);

    static const char spaces[] = " \t\r\n";
    char *rest = NULL;
    for (char *pair = strtok_r(copy, spaces, &rest); pair; pair = strtok_r(NULL, spaces, &rest))
        BFLY_TRY(parse_pair(pair, settings, given, error));
    return BFLY_OK;
}

void bfly_setting_format(const bfly_setting *setting, const bfly_settings *settings, char *text,
                         size_t capacity)
{
    double value = bfly_setting_get(setting, settings);
    if (!is_number(setting) || (setting->words && value < 0)) {
        size_t length = 0;
        const char *word =
            bfly_word_at(setting->words, (int)(value < 0 ? -1 - value : value), &length);
        snprintf(text, capacity, "%.*s", (int)length, word);
        return;
    }
    /* The fewest digits that read back as the same number, and a point in any locale. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t callers = uselocale(plain);
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, capacity, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    uselocale(callers);
    if (plain)
        freelocale(plain);
}

/* The settings of 0.1.0, whose programs and files have all of them in every text. The list is
 * closed: those programs refuse any other name, so a later setting appears only where it is used.
 */
static const char always_written[] =
    "feature-rate|resampler|pad-to|segment|n-fft|win|hop|overlap|align|edges|pad|drop-last|"
    "input-scale|detrend|preemphasis|preemphasis-span|window|kind|magnitude-epsilon|gate-threshold|"
    "n-mels|fmin|fmax|mel-scale|mel-sides|mel-norm|log|log-offset|log-floor|clamp|clamp-range|"
    "shift|divisor|normalize|scaling|max-segments|k|local-maxima";

static bool is_always_written(const bfly_setting *setting)
{
    size_t length = strlen(setting->name);
    for (const char *at = always_written; (at = strstr(at, setting->name)); at += length)
        if ((at == always_written || at[-1] == '|') && (at[length] == '|' || at[length] == '\0'))
            return true;
    return false;
}

/* Newer settings come last, since 0.1.0's command reads a text only up to the first that it lacks.
 */
static bool format(const bfly_settings *settings, bool for_hash, char *text, size_t capacity)
{
    size_t length = 0;
    text[0] = '\0';
    for (size_t turn = 0; turn < 2 * bfly_setting_count; turn++) {
        bool newer = turn >= bfly_setting_count;
        const bfly_setting *setting = &bfly_setting_table[turn - newer * bfly_setting_count];
        bool neutral = bfly_setting_get(setting, settings) == setting->neutral;
        if (!(setting->outputs & settings->outputs) || (neutral && (for_hash || newer)) ||
            is_always_written(setting) == newer)
            continue;
        char value[32];
        bfly_setting_format(setting, settings, value, sizeof value);
        length += (size_t)snprintf(text + length, capacity - length, "%s%s=%s", length ? " " : "",
                                   setting->name, value);
        if (length >= capacity)
            return false;
    }
    return true;
}

void bfly_settings_format(const bfly_settings *settings, char text[BFLY_SETTINGS_TEXT_SIZE])
{
    format(settings, false, text, BFLY_SETTINGS_TEXT_SIZE);
}

bool bfly_settings_fit_text(const bfly_settings *settings)
{
    char text[BFLY_SETTINGS_TEXT_SIZE - sizeof "255:"]; /* as a hash's text begins */
    return format(settings, false, text, sizeof text);
}

void bfly_settings_hash(const bfly_settings *settings, char hash[BFLY_SETTINGS_HASH_SIZE])
{
    char text[BFLY_SETTINGS_TEXT_SIZE];
    char whole_hash[BFLY_HASH_TEXT_SIZE];
    size_t length = (size_t)snprintf(text, sizeof text, "%d:", settings->outputs);
    format(settings, true, text + length, sizeof text - length);
    bfly_hash(text, strlen(text), whole_hash);
    bfly_text_copy(hash, BFLY_SETTINGS_HASH_SIZE, whole_hash);
}
