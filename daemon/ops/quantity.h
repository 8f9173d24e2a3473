/* Whole numbers written with a unit, such as 250ms or 1.5GiB. */
#ifndef BFLY_DAEMON_OPS_QUANTITY_H
#define BFLY_DAEMON_OPS_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

enum {
    QUANTITY_TEXT_SIZE = 32
};

typedef enum quantity_kind {
    QUANTITY_COUNT,
    QUANTITY_BYTES,
    QUANTITY_RATE,     /* bytes a second */
    QUANTITY_DURATION, /* milliseconds; any but 0 needs its unit */
    QUANTITY_MODE,     /* permission bits, in octal */
} quantity_kind;

bool quantity_parse(quantity_kind kind, const char *text, uint64_t *value);

/* In the largest unit that divides `value`. */
void quantity_format(quantity_kind kind, uint64_t value, char text[QUANTITY_TEXT_SIZE]);

/* For help, such as "SIZE"; and for messages, such as "a size (in B, KiB, MiB or GiB)". */
const char *quantity_placeholder(quantity_kind kind);
const char *quantity_description(quantity_kind kind);

#endif
