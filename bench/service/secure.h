/* A client's end of the secure channel of docs/protocol.md, for bare messages. A failure ends the
 * program. */
#ifndef BFLY_BENCH_SERVICE_SECURE_H
#define BFLY_BENCH_SERVICE_SECURE_H

#include <stddef.h>
#include <stdint.h>

enum {
    SECURE_KEY_SIZE = 32,
    SECURE_HEAD = 2, /* a record's bytes before its text */
    SECURE_OVERHEAD = SECURE_HEAD + 16,
    SECURE_MOST_RECORD = SECURE_HEAD + 65535,
};

typedef struct secure_cipher {
    uint8_t key[SECURE_KEY_SIZE];
    uint64_t nonce;
} secure_cipher;

typedef struct secure_channel {
    secure_cipher sending, receiving;
} secure_channel;

/* The first key of a file from `bfly keygen`. */
void secure_read_key(const char *path, uint8_t key[SECURE_KEY_SIZE]);

/* Shakes hands on a blocking socket, and proves that it has the key. */
void secure_connect(secure_channel *self, int socket, const uint8_t key[SECURE_KEY_SIZE]);

/* Makes a record of the text at `record` + SECURE_HEAD, and returns its size. */
size_t secure_seal(secure_channel *self, uint8_t *record, size_t text_size);

/* Returns the size of the record, or 0 if it is not all there. Its text, which is SECURE_OVERHEAD
 * shorter, is then at `record` + SECURE_HEAD. */
size_t secure_open(secure_channel *self, uint8_t *record, size_t size);

#endif
