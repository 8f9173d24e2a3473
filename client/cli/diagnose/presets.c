/* Saying any settings as a preset and overrides. */
#include <math.h>
#include <string.h>

#include "client/cli/diagnose/diagnose.h"
#include "core/base/settings_text.h"

static const double digit_demerit = 0.02;

static bool resolve(const char *preset, const char *overrides, bfly_settings *settings)
{
    bfly_settings_request request = {.outputs = BFLY_MEL, .preset = preset, .overrides = overrides};
    return bfly_settings_resolve(&request, settings, NULL) == BFLY_OK;
}

bool preset_settings(size_t row, bfly_settings *settings)
{
    return bfly_preset_table[row].outputs & BFLY_MEL &&
           resolve(bfly_preset_table[row].name, NULL, settings);
}

bool settle_settings(bfly_settings *settings)
{
    if (settings->edges == BFLY_EDGES_NONE || settings->edges == BFLY_EDGES_MIRROR)
        settings->pad = 0;
    if (settings->preemphasis == 0)
        settings->preemphasis_span = BFLY_SPAN_NONE;
    if (settings->kind != BFLY_KIND_MAGNITUDE)
        settings->magnitude_epsilon = 0;
    if (settings->clamp == BFLY_SPAN_NONE)
        settings->clamp_range = 0;
    if (settings->log == BFLY_LOG_NONE)
        settings->log_floor = settings->log_offset = 0;
    if (settings->win < 1 || settings->hop < 1)
        return false;
    char text[BFLY_SETTINGS_TEXT_SIZE];
    bfly_settings_format(settings, text);
    return resolve(NULL, text, settings);
}

static double write_rows(bfly_setting_rows rows, const bfly_settings *wanted, char *text)
{
    double demerit = 0;
    *text = '\0';
    for (size_t row = 0, length = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (!(rows >> row & 1))
            continue;
        char value[32];
        bfly_setting_format(setting, wanted, value, sizeof value);
        length += (size_t)snprintf(text + length, BFLY_SETTINGS_TEXT_SIZE - length, "%s%s=%s",
                                   length ? " " : "", setting->name, value);
        demerit +=
            1 + (setting->type == BFLY_SETTING_REAL ? digit_demerit * (double)strlen(value) : 0);
    }
    return demerit;
}

static bfly_setting_rows differing_rows(const bfly_settings *one, const bfly_settings *another)
{
    bfly_setting_rows rows = 0;
    for (size_t row = 0; row < bfly_setting_count; row++)
        if (bfly_setting_get(&bfly_setting_table[row], one) !=
            bfly_setting_get(&bfly_setting_table[row], another))
            rows |= (bfly_setting_rows)1 << row;
    return rows;
}

double least_overrides(const bfly_settings *preset, const bfly_settings *wanted)
{
    bfly_settings chosen = *wanted; /* without those that may follow from others */
    chosen.win = preset->win;
    chosen.pad = preset->pad;
    chosen.fmax = preset->fmax;
    chosen.preemphasis_span = preset->preemphasis_span;
    chosen.magnitude_epsilon = preset->magnitude_epsilon;
    chosen.clamp_range = preset->clamp_range;
    if (wanted->log == BFLY_LOG_NONE) {
        chosen.log_floor = preset->log_floor;
        chosen.log_offset = preset->log_offset;
    }
    bfly_setting_rows rows = differing_rows(preset, &chosen);
    return __builtin_popcountll((uint64_t)rows) + __builtin_popcountll((uint64_t)(rows >> 64));
}

/* Some settings follow others: one may then need no override although it differs from the preset's,
 * or need one although it does not. */
double find_overrides(const char *preset, const bfly_settings *wanted,
                      char text[BFLY_SETTINGS_TEXT_SIZE])
{
    bfly_settings got;
    resolve(preset, NULL, &got);
    bfly_setting_rows rows = differing_rows(&got, wanted);
    write_rows(rows, wanted, text);
    if (!resolve(preset, text, &got))
        return INFINITY;
    rows |= differing_rows(&got, wanted);
    for (size_t row = 0; row < bfly_setting_count; row++) {
        bfly_setting_rows fewer = rows & ~((bfly_setting_rows)1 << row);
        if (fewer == rows)
            continue;
        write_rows(fewer, wanted, text);
        if (resolve(preset, text, &got) && !differing_rows(&got, wanted))
            rows = fewer;
    }
    return write_rows(rows, wanted, text);
}
