/* What the command says. Results go to standard output, and messages to standard error. */
#ifndef BFLY_CLIENT_CLI_PRINT_H
#define BFLY_CLIENT_CLI_PRINT_H

#include <jansson.h>

#include <bfly/bfly.h>

#include "core/base/status.h"

void print_warning(const char *format, ...) BFLY_PRINTF(1);

/* `subject`, if not NULL, is the file that they are about. */
void print_reply_warnings(const char *subject, const bfly_reply *reply);

/* Takes `json`, which is NULL if there was no memory for it. */
bfly_status print_json(json_t *json, bfly_error *error);

/* A JSON string of text that may not be UTF-8, such as a path. */
json_t *json_from_text(const char *text);

/* An object of the name=value pairs in `text`, with the values as strings. */
json_t *json_from_settings(const char *text);

/* The caller releases `*json`. */
bfly_status json_from_reply(const bfly_reply *reply, json_t **json, bfly_error *error);

/* Members of an object, as empty, 0 or false where they are missing. */
const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
bool is_true_at(const json_t *object, const char *key);

enum {
    DATE_TEXT_SIZE = 32
};

/* A member in seconds since 1970, as local time to the minute. Returns `text`. */
const char *date_at(const json_t *object, const char *key, char text[DATE_TEXT_SIZE]);

#endif
