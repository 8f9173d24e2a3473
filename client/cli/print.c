#include "client/cli/print.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "client/cli/progress.h"
#include "core/base/settings.h"

void print_warning(const char *format, ...)
{
    char text[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bfly_text_clean(text);
    flockfile(stderr);
    progress_clear();
    fprintf(stderr, "bfly: warning: %s\n", text);
    funlockfile(stderr);
}

void print_reply_warnings(const char *subject, const bfly_reply *reply)
{
    for (size_t i = 0; i < reply->warning_count; i++)
        print_warning("%s%s%s", subject ? subject : "", subject ? ": " : "", reply->warnings[i]);
}

bfly_status print_json(json_t *json, bfly_error *error)
{
    if (!json)
        return BFLY_FAIL_MEMORY(error);
    /* Fifteen digits give a float32 back exactly, and show no rounding noise. */
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(json);
    return BFLY_OK;
}

json_t *json_from_text(const char *text)
{
    char clean[PATH_MAX];
    bfly_text_copy(clean, sizeof clean, text);
    bfly_text_clean(clean);
    return json_string(clean);
}

json_t *json_from_settings(const char *text)
{
    char pairs[BFLY_SETTINGS_TEXT_SIZE];
    bfly_text_copy(pairs, sizeof pairs, text);
    json_t *settings = json_object();
    char *rest = NULL;
    for (char *value = strtok_r(pairs, " ", &rest); value; value = strtok_r(NULL, " ", &rest)) {
        const char *name = strsep(&value, "=");
        json_object_set_new(settings, name, json_string(value));
    }
    return settings;
}

bfly_status json_from_reply(const bfly_reply *reply, json_t **json, bfly_error *error)
{
    *json = json_loads(reply->json, 0, NULL);
    return *json ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool is_true_at(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

const char *date_at(const json_t *object, const char *key, char text[DATE_TEXT_SIZE])
{
    struct tm parts;
    text[0] = '\0';
    if (localtime_r(&(time_t){(time_t)number_at(object, key)}, &parts))
        strftime(text, DATE_TEXT_SIZE, "%Y-%m-%d %H:%M", &parts);
    return text;
}
