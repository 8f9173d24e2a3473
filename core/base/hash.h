/* Content hashes: BLAKE2b, written as lower-case hexadecimal. */
#ifndef BFLY_CORE_BASE_HASH_H
#define BFLY_CORE_BASE_HASH_H

#include <stddef.h>

enum {
    BFLY_HASH_TEXT_SIZE = 65 /* 256 bits, and the terminator */
};

void bfly_hash(const void *bytes, size_t size, char text[BFLY_HASH_TEXT_SIZE]);

#endif
