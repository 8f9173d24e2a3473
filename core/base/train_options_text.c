/* Training options to and from text and JSON. */
#include "core/base/train_options.h"

#include <assert.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/base/settings_text.h"

static const char spaces[] = " \t\r\n";

static bool names_match(const char *name, const char *written)
{
    for (; *name && (*written == '_' ? '-' : *written) == *name; name++)
        written++;
    return !*name && !*written;
}

const bfly_train_option *bfly_train_option_find(const char *name)
{
    for (size_t row = 0; row < bfly_train_option_count; row++)
        if (names_match(bfly_train_option_table[row].name, name))
            return &bfly_train_option_table[row];
    return NULL;
}

static bool is_setting(const char *name)
{
    for (size_t row = 0; row < bfly_setting_count; row++)
        if (names_match(bfly_setting_table[row].name, name))
            return true;
    return false;
}

static bfly_status parse_number(const bfly_train_option *option, const char *text, void *field,
                                bfly_error *error)
{
    bool whole = option->type != BFLY_OPTION_REAL;
    double value = 0;
    if (!bfly_parse_number(text, &value) ||
        !(value >= option->minimum && value <= option->maximum) || (whole && value != floor(value)))
        return BFLY_FAIL(error, BFLY_INVALID, "%s must be a %s from %g to %.16g, not \"%.64s\"",
                         option->name, whole ? "whole number" : "number", option->minimum,
                         option->maximum, text);
    if (option->type == BFLY_OPTION_INTEGER)
        *(int32_t *)field = (int32_t)value;
    else if (option->type == BFLY_OPTION_LONG)
        *(int64_t *)field = (int64_t)value;
    else
        *(double *)field = value;
    return BFLY_OK;
}

bfly_status bfly_train_option_parse(const bfly_train_option *option, const char *text,
                                    bfly_train_options *options, bfly_error *error)
{
    void *field = (char *)options + option->offset;
    if (option->type == BFLY_OPTION_TEXT) {
        if (!text[0] || strlen(text) >= BFLY_TRAIN_VALUE_SIZE)
            return BFLY_FAIL(error, BFLY_INVALID, "%s must be from 1 to %d bytes long",
                             option->name, BFLY_TRAIN_VALUE_SIZE - 1);
        bfly_text_copy(field, BFLY_TRAIN_VALUE_SIZE, text);
        bfly_text_clean(field);
        return BFLY_OK;
    }
    if (option->type != BFLY_OPTION_CHOICE && option->type != BFLY_OPTION_SWITCH)
        return parse_number(option, text, field, error);

    int index = bfly_word_index(option->value, text);
    if (index < 0)
        return BFLY_FAIL(error, BFLY_INVALID, "%s must be one of %s, not \"%.64s\"", option->name,
                         option->value, text);
    *(int32_t *)field = index;
    return BFLY_OK;
}

static bfly_status append_pair(char text[BFLY_TRAIN_TEXT_SIZE], const char *name, const char *value,
                               bfly_error *error)
{
    size_t length = strlen(text);
    size_t room = BFLY_TRAIN_TEXT_SIZE - length;
    if ((size_t)snprintf(text + length, room, "%s%s=%s", length ? " " : "", name, value) >= room)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "training options are limited to %d bytes of text",
                         BFLY_TRAIN_TEXT_SIZE - 1);
    return BFLY_OK;
}

static bfly_status refuse_name(const char *name, bfly_error *error)
{
    return BFLY_FAIL(error, BFLY_INVALID,
                     "there is no training option \"%.64s\"; `bfly train KIND --help` lists them",
                     name);
}

static bfly_status parse_pair(char *name, bfly_train_options *options, char *settings,
                              bfly_error *error)
{
    char *text = strchr(name, '=');
    if (!text)
        return BFLY_FAIL(error, BFLY_INVALID, "an option is written name=value, not \"%.64s\"",
                         name);
    *text++ = '\0';

    const bfly_train_option *option = bfly_train_option_find(name);
    if (!option && !(settings && is_setting(name)))
        return refuse_name(name, error);
    if (settings && !((option ? option->kinds : BFLY_TRAIN_AUDIO_KINDS) >> options->kind & 1))
        return BFLY_FAIL(error, BFLY_INVALID, "%s is not an option of %s", name,
                         bfly_train_kind_table[options->kind].name);
    if (!option)
        return append_pair(settings, name, text, error);
    if (settings)
        options->given |= UINT64_C(1) << (option - bfly_train_option_table);
    return bfly_train_option_parse(option, text, options, error);
}

bfly_status bfly_train_options_parse(const char *text, bfly_train_options *options,
                                     char settings[BFLY_TRAIN_TEXT_SIZE], bfly_error *error)
{
    assert(bfly_train_option_count <= 64);
    char copy[BFLY_TRAIN_TEXT_SIZE];
    if (text && strlen(text) >= sizeof copy)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "training options are limited to %zu bytes of text",
                         sizeof copy - 1);
    bfly_text_copy(copy, sizeof copy, text);

    char *rest = NULL;
    for (char *pair = strtok_r(copy, spaces, &rest); pair; pair = strtok_r(NULL, spaces, &rest))
        BFLY_TRY(parse_pair(pair, options, settings, error));
    return BFLY_OK;
}

/* Appends a number, word or switch to `text`, and says whether it is one, and fits. */
static bool append_scalar(const json_t *value, char text[BFLY_TRAIN_VALUE_SIZE])
{
    char number[32] = "";
    if (json_is_number(value))
        json_dumpb(value, number, sizeof number - 1, JSON_ENCODE_ANY);
    const char *word = json_is_string(value)    ? json_string_value(value)
                       : json_is_boolean(value) ? (json_is_true(value) ? "on" : "off")
                                                : number;
    size_t length = strlen(text);
    size_t room = BFLY_TRAIN_VALUE_SIZE - length;
    return word[0] && !strpbrk(word, spaces) &&
           (size_t)snprintf(text + length, room, "%s%s", length ? "," : "", word) < room;
}

static bfly_status append_member(const char *name, const json_t *value, char *text,
                                 bfly_error *error)
{
    if (!bfly_train_option_find(name) && !is_setting(name))
        return refuse_name(name, error);
    char written[BFLY_TRAIN_VALUE_SIZE] = "";
    bool valid = json_is_array(value) ? json_array_size(value) > 0 : append_scalar(value, written);
    for (size_t i = 0; valid && i < json_array_size(value); i++)
        valid = append_scalar(json_array_get(value, i), written);
    if (!valid)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "\"%s\" must be a number, true, false, a short string without spaces, or "
                         "a list of those",
                         name);
    return append_pair(text, name, written, error);
}

bfly_status bfly_train_options_from_json(const char *json, size_t size,
                                         char text[BFLY_TRAIN_TEXT_SIZE], bfly_error *error)
{
    text[0] = '\0';
    if (size > BFLY_MAX_TRAINING_CONFIG)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "training options are limited to %d bytes of JSON",
                         (int)BFLY_MAX_TRAINING_CONFIG);
    if (size >= 2 && (memcmp(json, "\xFF\xFE", 2) == 0 || memcmp(json, "\xFE\xFF", 2) == 0))
        return BFLY_FAIL(error, BFLY_INVALID, "the options are in UTF-16; save them as UTF-8");
    size_t mark = size >= 3 && memcmp(json, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;

    json_error_t cause;
    json_t *object = json_loadb(json + mark, size - mark, JSON_REJECT_DUPLICATES, &cause);
    if (!object)
        return BFLY_FAIL(error, BFLY_INVALID, "line %d is not valid JSON: %s", cause.line,
                         cause.text);
    bfly_status status = BFLY_OK;
    if (!json_is_object(object))
        status = BFLY_FAIL(error, BFLY_INVALID,
                           "the options must be a JSON object, such as {\"steps\": 500}");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (object, name, value)
        if (status == BFLY_OK && !json_is_null(value))
            status = append_member(name, value, text, error);
    json_decref(object);
    return status;
}

static json_t *option_to_json(const bfly_train_option *option, const void *field)
{
    switch (option->type) {
    case BFLY_OPTION_INTEGER:
        return *(const int32_t *)field == BFLY_TRAIN_AUTO ? json_null()
                                                          : json_integer(*(const int32_t *)field);
    case BFLY_OPTION_LONG:
        return json_integer(*(const int64_t *)field);
    case BFLY_OPTION_REAL:
        return json_real(*(const double *)field);
    case BFLY_OPTION_SWITCH:
        return json_boolean(*(const int32_t *)field);
    case BFLY_OPTION_TEXT:
        return *(const char *)field ? json_string(field) : json_null();
    case BFLY_OPTION_CHOICE:
        break;
    }
    size_t length = 0;
    const char *word = bfly_word_at(option->value, *(const int32_t *)field, &length);
    return json_stringn(word, length);
}

json_t *bfly_train_options_to_json(const bfly_train_options *options)
{
    json_t *object = json_object();
    for (size_t row = 0; row < bfly_train_option_count; row++) {
        const bfly_train_option *option = &bfly_train_option_table[row];
        if (option->kinds >> options->kind & 1 &&
            json_object_set_new(object, option->name,
                                option_to_json(option, (const char *)options + option->offset))) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}
