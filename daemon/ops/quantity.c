#include "daemon/ops/quantity.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/base/limits.h"

typedef struct unit {
    const char *name;
    uint64_t factor;
} unit;

/* Formatting takes the first unit that fits, so those after a factor of 1 are only read. */
static const unit no_units[] = {{"", 1}, {0}};
static const unit byte_units[] = {
    {"GiB", BFLY_GIB},  {"MiB", BFLY_MIB}, {"KiB", BFLY_KIB}, {"B", 1},
    {"G", BFLY_GIB},    {"M", BFLY_MIB},   {"K", BFLY_KIB},   {"", 1},
    {"GB", 1000000000}, {"MB", 1000000},   {"kB", 1000},      {0},
};
static const unit time_units[] = {
    {"h", 3600000}, {"min", 60000}, {"s", 1000}, {"ms", 1}, {"m", 60000}, {"sec", 1000}, {0},
};

static const struct {
    const unit *units;
    const char *suffix; /* may follow the unit */
    const char *placeholder;
    const char *description;
} kinds[] = {
    [QUANTITY_COUNT] = {no_units, "", "N", "a whole number"},
    [QUANTITY_BYTES] = {byte_units, "", "SIZE", "a size (in B, KiB, MiB or GiB)"},
    [QUANTITY_RATE] = {byte_units, "/s", "RATE", "a rate (in B/s, KiB/s or MiB/s)"},
    [QUANTITY_DURATION] = {time_units, "", "TIME", "a time with its unit (ms, s, min or h)"},
    [QUANTITY_MODE] = {no_units, "", "MODE", "an octal mode"},
};

static const unit *find_unit(quantity_kind kind, const char *text)
{
    for (const unit *each = kinds[kind].units; each->name; each++) {
        size_t length = strlen(each->name);
        if (strncasecmp(text, each->name, length) == 0 &&
            (text[length] == '\0' || strcmp(text + length, kinds[kind].suffix) == 0))
            return each;
    }
    return NULL;
}

bool quantity_parse(quantity_kind kind, const char *text, uint64_t *value)
{
    if (kind == QUANTITY_MODE) {
        *value = strtoull(text, NULL, 8);
        return text[0] != '\0' && text[strspn(text, "01234567")] == '\0';
    }
    if (strcmp(text, "0") == 0) {
        *value = 0;
        return true;
    }
    char *end = NULL;
    double number = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    const unit *found = find_unit(kind, end + strspn(end, " \t"));
    if (!found)
        return false;

    /* 0.3GiB may be rounded to a byte, but 2.5 workers and 0.1ms are mistakes. */
    double exact = number * (double)found->factor;
    if (exact > 0x1p53 || (found->factor == 1 && exact != round(exact)))
        return false;
    *value = (uint64_t)llround(exact);
    return true;
}

void quantity_format(quantity_kind kind, uint64_t value, char text[QUANTITY_TEXT_SIZE])
{
    if (kind == QUANTITY_MODE || value == 0) {
        snprintf(text, QUANTITY_TEXT_SIZE, "%#" PRIo64, value);
        return;
    }
    const unit *largest = kinds[kind].units;
    while (value % largest->factor != 0)
        largest++;
    snprintf(text, QUANTITY_TEXT_SIZE, "%" PRIu64 "%s%s", value / largest->factor, largest->name,
             kinds[kind].suffix);
}

const char *quantity_placeholder(quantity_kind kind)
{
    return kinds[kind].placeholder;
}

const char *quantity_description(quantity_kind kind)
{
    return kinds[kind].description;
}
