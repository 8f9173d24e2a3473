#include "core/base/model_name.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define ALPHANUMERIC DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum {
    MAX_VERSION_DIGITS = 9
};

static bfly_status check_name(const char *name, size_t length, bfly_error *error)
{
    if (length >= 1 && length <= BFLY_MAX_MODEL_NAME && strspn(name, ALPHANUMERIC) > 0 &&
        strspn(name, ALPHANUMERIC "._-") == length)
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "\"%.*s\" is not a model name: use up to %d ASCII letters, digits, '.', '_' "
                     "and '-', starting with a letter or digit",
                     (int)BFLY_MIN(length, 160), name, BFLY_MAX_MODEL_NAME);
}

bfly_status bfly_model_name_check(const char *name, bfly_error *error)
{
    return check_name(name, strlen(name), error);
}

bfly_status bfly_model_name_parse(const char *text, bfly_model_name *parsed, bfly_error *error)
{
    memset(parsed, 0, sizeof *parsed);
    size_t name_length = strcspn(text, "@");
    const char *suffix = text[name_length] ? text + name_length + 1 : NULL;
    size_t length = suffix ? strlen(suffix) : 0;

    if (name_length > 0 || length != BFLY_HASH_TEXT_SIZE - 1)
        BFLY_TRY(check_name(text, name_length, error));
    memcpy(parsed->name, text, name_length);
    if (!suffix)
        return BFLY_OK;

    if (length <= MAX_VERSION_DIGITS && strspn(suffix, DIGITS) == length)
        parsed->version = (uint32_t)strtoul(suffix, NULL, 10);
    else if (length >= BFLY_MIN_HASH_PREFIX && length < BFLY_HASH_TEXT_SIZE &&
             strspn(suffix, DIGITS "abcdef") == length)
        memcpy(parsed->hash, suffix, length);
    if (parsed->version || parsed->hash[0])
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "in \"%.160s\", '@' must be followed by a version from 1 up, or by at least "
                     "%d digits of a hash",
                     text, BFLY_MIN_HASH_PREFIX);
}
