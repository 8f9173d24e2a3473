#include "core/base/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/outputs.h"

enum {
    ANY_RATE = 16000 /* stands in for the input's, where a preset keeps that */
};

static bfly_output main_output(const bfly_preset *preset)
{
    if (preset->outputs & BFLY_MEL)
        return BFLY_MEL;
    return preset->outputs & BFLY_SPECTRUM ? BFLY_SPECTRUM : BFLY_PEAKS;
}

const char *bfly_preset_command(const bfly_preset *preset)
{
    bfly_output output = main_output(preset);
    return output == BFLY_MEL ? "mel" : output == BFLY_SPECTRUM ? "spectrum" : "welch";
}

bfly_status bfly_preset_resolve(const bfly_preset *preset, bfly_settings *settings,
                                bfly_error *error)
{
    bfly_settings_request request = {
        .outputs = main_output(preset), .preset = preset->name, .input_rate = ANY_RATE};
    BFLY_TRY(bfly_settings_resolve(&request, settings, error));
    if (request.outputs != BFLY_MEL)
        settings->rate = 0;
    return BFLY_OK;
}

static json_t *number_json(const bfly_setting *setting, double number)
{
    return setting->type == BFLY_SETTING_REAL ? json_real(number)
                                              : json_integer((json_int_t)number);
}

static json_t *value_json(const bfly_setting *setting, const bfly_settings *settings)
{
    char text[64], *end = NULL;
    bfly_setting_format(setting, settings, text, sizeof text);
    if (setting->type == BFLY_SETTING_SWITCH)
        return json_boolean(strcmp(text, "on") == 0);
    double number = strtod(text, &end);
    return *end ? json_string(text) : number_json(setting, number);
}

/* As the protocol's Output values. */
static json_t *outputs_json(int32_t outputs)
{
    json_t *list = json_array();
    for (size_t i = 0; i < bfly_output_count; i++)
        if (outputs & bfly_output_table[i].output)
            json_array_append_new(list, json_integer(bfly_output_table[i].output));
    return list;
}

static json_t *split_json(const char *text, const char *separator)
{
    json_t *list = json_array();
    while (text && *text) {
        const char *end = strstr(text, separator);
        json_array_append_new(list, json_stringn(text, end ? (size_t)(end - text) : strlen(text)));
        text = end ? end + strlen(separator) : NULL;
    }
    return list;
}

json_t *bfly_preset_json(const bfly_preset *preset, const bfly_settings *resolved)
{
    json_t *values = json_object();
    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (setting->outputs & resolved->outputs)
            json_object_set_new(values, setting->name, value_json(setting, resolved));
    }
    char hash[BFLY_SETTINGS_HASH_SIZE];
    bfly_settings_hash(resolved, hash);
    /* The hash of the others depends on the input's rate. */
    return json_pack("{ss ss ss ss so ss? so}", "name", preset->name, "command",
                     bfly_preset_command(preset), "group", preset->group, "summary",
                     preset->summary, "models", split_json(preset->models, ", "), "settings_hash",
                     resolved->rate ? hash : NULL, "settings", values);
}

static json_t *setting_json(const bfly_setting *setting)
{
    static const char *const types[] = {[BFLY_SETTING_INTEGER] = "integer",
                                        [BFLY_SETTING_REAL] = "real",
                                        [BFLY_SETTING_CHOICE] = "choice",
                                        [BFLY_SETTING_SWITCH] = "switch"};
    json_t *words = split_json(setting->words, "|");
    bool is_number = setting->type == BFLY_SETTING_INTEGER || setting->type == BFLY_SETTING_REAL;
    return json_pack("{ss ss so so* so* so ss}", "name", setting->name, "type",
                     types[setting->type], "outputs", outputs_json(setting->outputs), "minimum",
                     is_number ? number_json(setting, setting->minimum) : NULL, "maximum",
                     is_number ? number_json(setting, setting->maximum) : NULL, "words", words,
                     "help", setting->help);
}

static bfly_status list_presets(json_t *list, bfly_error *error)
{
    for (size_t i = 0; i < bfly_preset_count; i++) {
        const bfly_preset *preset = &bfly_preset_table[i];
        bfly_settings resolved;
        BFLY_TRY(bfly_preset_resolve(preset, &resolved, error));
        json_t *entry = bfly_preset_json(preset, &resolved);
        json_object_set_new(entry, "outputs", outputs_json(preset->outputs));
        json_array_append_new(list, entry);
    }
    return BFLY_OK;
}

bfly_status bfly_catalog_write(char **text, bfly_error *error)
{
    bfly_json_begin_watch();
    json_t *presets = json_array(), *settings = json_array();
    bfly_status status = list_presets(presets, error);
    for (size_t row = 0; row < bfly_setting_count; row++)
        json_array_append_new(settings, setting_json(&bfly_setting_table[row]));
    json_t *whole = json_pack("{so so}", "presets", presets, "settings", settings);
    *text = json_dumps(whole, JSON_COMPACT);
    json_decref(whole);
    if ((!bfly_json_end_watch() || !*text) && status == BFLY_OK)
        status = BFLY_FAIL_MEMORY(error);
    if (status != BFLY_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
