#include "core/base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void bfly_error_set(bfly_error *error, bfly_status status, const char *format, ...)
{
    if (!error)
        return;
    bfly_error result = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.message, sizeof result.message, format, arguments);
    va_end(arguments);
    bfly_text_clean(result.message);
    *error = result;
}

void bfly_error_set_errno(bfly_error *error, const char *format, ...)
{
    char buffer[128];
    const char *cause = strerror_r(errno, buffer, sizeof buffer);
    char action[sizeof error->message - sizeof buffer];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    bfly_error_set(error, BFLY_SYSTEM, "%s: %s", action, cause);
}

const char *bfly_status_word(bfly_status status)
{
    static const char *const words[BFLY_STATUS_COUNT] = {
        [BFLY_OK] = "ok",
        [BFLY_INVALID] = "invalid",
        [BFLY_TOO_LARGE] = "too_large",
        [BFLY_NOT_FOUND] = "not_found",
        [BFLY_CONFLICT] = "conflict",
        [BFLY_DENIED] = "denied",
        [BFLY_OVERLOADED] = "overloaded",
        [BFLY_UNAVAILABLE] = "unavailable",
        [BFLY_DEADLINE] = "deadline",
        [BFLY_CANCELLED] = "cancelled",
        [BFLY_PROTOCOL] = "protocol",
        [BFLY_UNSUPPORTED] = "unsupported",
        [BFLY_CORRUPT] = "corrupt",
        [BFLY_SYSTEM] = "system",
    };
    return (unsigned)status < BFLY_STATUS_COUNT ? words[status] : "unknown";
}

/* The length of the printable UTF-8 character at `text`, or 0 if there is none. */
static size_t printable_length(const unsigned char *text)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc2 || text[0] > 0xf4)
        return 0;
    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    unsigned code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    /* Shorter forms are overlong, and 0x80 to 0x9f are controls. */
    static const unsigned smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    int surrogate = code >= 0xd800 && code <= 0xdfff;
    int line_break = code == 0x2028 || code == 0x2029;
    return code < smallest[length] || code > 0x10ffff || surrogate || line_break ? 0 : length;
}

void bfly_text_clean(char *text)
{
    while (*text) {
        size_t length = printable_length((const unsigned char *)text);
        if (length)
            text += length;
        else
            *text++ = '?';
    }
}

void bfly_text_copy(char *target, size_t capacity, const char *text)
{
    size_t length = text ? strnlen(text, capacity - 1) : 0;
    if (length)
        memmove(target, text, length);
    target[length] = '\0';
}
