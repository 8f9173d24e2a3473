/* The secure channel: Noise_NNpsk0_25519_ChaChaPoly_SHA256, without I/O or allocation.
 *
 * Every Noise message travels as a record: its length as two big-endian bytes, then the message.
 * The handshake is one record each way, with empty payloads. After it, the plain texts of the
 * records, joined, are the same bytes that an unencrypted connection carries.
 *
 * A handshake, and each direction of a channel, belongs to one thread at a time. */
#ifndef BFLY_PROTO_NOISE_H
#define BFLY_PROTO_NOISE_H

#include <stddef.h>
#include <stdint.h>

#include "proto/key.h"

#define BFLY_NOISE_PROLOGUE "bfly/1"

enum {
    BFLY_RECORD_LENGTH_SIZE = 2,
    BFLY_RECORD_TAG_SIZE = 16,
    BFLY_RECORD_OVERHEAD = BFLY_RECORD_LENGTH_SIZE + BFLY_RECORD_TAG_SIZE,
    BFLY_MAX_RECORD = BFLY_RECORD_LENGTH_SIZE + 65535,
    BFLY_MAX_RECORD_TEXT = BFLY_MAX_RECORD - BFLY_RECORD_OVERHEAD,
    BFLY_HANDSHAKE_RECORD = BFLY_RECORD_OVERHEAD + 32,

    /* A handshake can be replayed, so only the client's first transport record proves that it has
     * the key. That record is small (it may be empty), so that nothing is allocated before. */
    BFLY_MAX_FIRST_RECORD_TEXT = 1024,
};

typedef struct bfly_cipher {
    uint8_t key[32];
    uint64_t nonce;
} bfly_cipher;

typedef struct bfly_channel {
    bfly_cipher sending, receiving;
} bfly_channel;

/* The client's state between its record and the daemon's answer. */
typedef struct bfly_handshake {
    uint8_t chaining_key[32];
    uint8_t transcript[32];
    uint8_t ephemeral_secret[32];
} bfly_handshake;

bfly_status bfly_handshake_start(bfly_handshake *handshake, const bfly_key *key,
                                 uint8_t record[BFLY_HANDSHAKE_RECORD], bfly_error *error);

/* Wipes `handshake`, whatever the result. */
bfly_status bfly_handshake_finish(bfly_handshake *handshake,
                                  const uint8_t answer[BFLY_HANDSHAKE_RECORD],
                                  bfly_channel *channel, bfly_error *error);

/* The daemon's side: tries each key, and tells which one fitted. BFLY_DENIED if none does. */
bfly_status bfly_handshake_answer(const bfly_key *keys, size_t key_count,
                                  const uint8_t record[BFLY_HANDSHAKE_RECORD],
                                  uint8_t answer[BFLY_HANDSHAKE_RECORD], bfly_channel *channel,
                                  size_t *key_index, bfly_error *error);

/* The size of the whole record that starts with these two bytes. */
static inline size_t bfly_record_size(const uint8_t *record)
{
    return BFLY_RECORD_LENGTH_SIZE + ((size_t)record[0] << 8 | record[1]);
}

/* Writes a record of `size` + BFLY_RECORD_OVERHEAD bytes, and returns that size.
 * To work in place, put the text at record + BFLY_RECORD_LENGTH_SIZE. */
size_t bfly_record_seal(bfly_cipher *cipher, const void *text, size_t size, uint8_t *record);

/* Verifies a whole record and writes its bfly_record_size() - BFLY_RECORD_OVERHEAD bytes of text,
 * which may be in place as above. After BFLY_DENIED the connection must be closed. */
bfly_status bfly_record_open(bfly_cipher *cipher, const uint8_t *record, void *text,
                             bfly_error *error);

#endif
