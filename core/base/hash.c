#include "core/base/hash.h"

#include <sodium.h>

void bfly_hash(const void *bytes, size_t size, char text[BFLY_HASH_TEXT_SIZE])
{
    unsigned char digest[BFLY_HASH_TEXT_SIZE / 2];
    crypto_generichash_blake2b(digest, sizeof digest, bytes, size, NULL, 0);
    sodium_bin2hex(text, BFLY_HASH_TEXT_SIZE, digest, sizeof digest);
}
