#include <stdlib.h>
#include <strings.h>

#include "client/cli/command.h"
#include "client/cli/print.h"
#include "client/cli/suggest.h"

enum {
    ANY_RATE = 16000 /* stands in for the input's, where a preset keeps that */
};

static bfly_output main_output(const bfly_preset *preset)
{
    if (preset->outputs & BFLY_MEL)
        return BFLY_MEL;
    return preset->outputs & BFLY_SPECTRUM ? BFLY_SPECTRUM : BFLY_PEAKS;
}

static const char *command_name(const bfly_preset *preset)
{
    bfly_output output = main_output(preset);
    return output == BFLY_MEL ? "mel" : output == BFLY_SPECTRUM ? "spectrum" : "welch";
}

static bfly_status resolve(const bfly_preset *preset, bfly_settings *settings, bfly_error *error)
{
    bfly_settings_request request = {
        .outputs = main_output(preset), .preset = preset->name, .input_rate = ANY_RATE};
    BFLY_TRY(bfly_settings_resolve(&request, settings, error));
    if (request.outputs != BFLY_MEL)
        settings->rate = 0;
    return BFLY_OK;
}

static json_t *value_json(const bfly_setting *setting, const char *text)
{
    char *end = NULL;
    double number = strtod(text, &end);
    if (setting->type == BFLY_SETTING_SWITCH)
        return json_boolean(strcasecmp(text, "on") == 0);
    if (*end)
        return json_string(text);
    return setting->type == BFLY_SETTING_REAL ? json_real(number)
                                              : json_integer((json_int_t)number);
}

/* Prints each setting, or with `object` adds it there. */
static void list_settings(const bfly_settings *settings, json_t *object)
{
    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (!(setting->outputs & settings->outputs))
            continue;
        char text[64];
        bfly_setting_format(setting, settings, text, sizeof text);
        if (object)
            json_object_set_new(object, setting->name, value_json(setting, text));
        else
            printf("  %-18s %-22s %s\n", setting->name, text, setting->help);
    }
}

static json_t *preset_json(const bfly_preset *preset, const bfly_settings *settings)
{
    json_t *object = json_object();
    if (object)
        list_settings(settings, object);
    char hash[BFLY_SETTINGS_HASH_SIZE];
    bfly_settings_hash(settings, hash);
    /* The hash of the others depends on the input's rate. */
    return json_pack("{ss ss ss ss? so}", "name", preset->name, "command", command_name(preset),
                     "summary", preset->summary, "settings_hash", settings->rate ? hash : NULL,
                     "settings", object);
}

static void print_row(const bfly_preset *preset, const bfly_settings *settings)
{
    char rate[16] = "-";
    char mels[16] = "-";
    if (settings->rate) {
        snprintf(rate, sizeof rate, "%d", settings->rate);
        snprintf(mels, sizeof mels, "%d", settings->n_mels);
    }
    printf("%-12s %-9s %5s %5d %5d %4d %4s  %s\n", preset->name, command_name(preset), rate,
           settings->n_fft, settings->win, settings->hop, mels, preset->summary);
}

/* All of them in brief, or those called `name` in full; into `list` if it is not NULL. */
static bfly_status show_presets(const char *name, json_t *list, bfly_error *error)
{
    if (!name && !list)
        printf("%-12s %-9s %5s %5s %5s %4s %4s  %s\n", "preset", "command", "rate", "n-fft", "win",
               "hop", "mels", "as used by");
    for (size_t i = 0; i < bfly_preset_count; i++) {
        const bfly_preset *preset = &bfly_preset_table[i];
        if (name && strcasecmp(name, preset->name) != 0)
            continue;
        bfly_settings settings;
        BFLY_TRY(resolve(preset, &settings, error));
        if (list) {
            json_array_append_new(list, preset_json(preset, &settings));
        } else if (name) {
            printf("%s, for %s: %s\n", preset->name, command_name(preset), preset->summary);
            list_settings(&settings, NULL);
        } else {
            print_row(preset, &settings);
        }
    }
    return BFLY_OK;
}

static bfly_status check_name(invocation *run, const char *name, bfly_error *error)
{
    suggestion best = {.typed = name, .prefix = ""};
    for (size_t i = 0; i < bfly_preset_count; i++) {
        if (strcasecmp(name, bfly_preset_table[i].name) == 0)
            return BFLY_OK;
        suggestion_consider(&best, bfly_preset_table[i].name);
    }
    return FAIL_USAGE(run, error, "there is no preset '%s'%s", name, best.text);
}

static bfly_status run_presets(invocation *run, bfly_error *error)
{
    const char *name = run->operand_count ? run->operands[0] : run->texts[FLAG_PRESET];
    if (name)
        BFLY_TRY(check_name(run, name, error));
    if (!run->texts[FLAG_JSON])
        return show_presets(name, NULL, error);
    json_t *list = json_array();
    bfly_status status = list ? show_presets(name, list, error) : BFLY_OK;
    if (status == BFLY_OK)
        return print_json(list, error);
    json_decref(list);
    return status;
}

const command_definition presets_command = {
    .name = "presets",
    .synopsis = "[NAME]",
    .summary = "List the presets, or show every setting of one",
    .example = "bfly presets whisper",
    .most_operands = 1,
    .flags = FLAG_BIT(PRESET),
    .run = run_presets,
};
