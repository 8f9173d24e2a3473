/* Numbers as files store them. */
#ifndef BFLY_CLIENT_CLI_INPUT_NUMBER_H
#define BFLY_CLIENT_CLI_INPUT_NUMBER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Unsigned, and of up to 8 bytes. */
static inline uint64_t stored_number(const uint8_t *bytes, size_t size, bool big_endian)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[big_endian ? i : size - 1 - i];
    return number;
}

#endif
