/* Revision 34 of the Noise specification, whose names the helpers below keep. The pattern is
 *
 *     -> psk, e
 *     <- e, ee
 *
 * and each message is an ephemeral public key followed by the tag of an empty payload. */
#include "proto/noise.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

#include <sodium.h>

enum {
    HASH_SIZE = crypto_hash_sha256_BYTES,
    PUBLIC_KEY_SIZE = crypto_scalarmult_BYTES,
    NONCE_SIZE = crypto_aead_chacha20poly1305_IETF_NPUBBYTES,
    PUBLIC_KEY_OFFSET = BFLY_RECORD_LENGTH_SIZE,
    TAG_OFFSET = PUBLIC_KEY_OFFSET + PUBLIC_KEY_SIZE,
};

static const char protocol_name[] = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";

/* ---- The cipher ---- */

/* Four zero bytes and a little-endian count, which no connection lives long enough to exhaust. */
static void take_nonce(bfly_cipher *cipher, uint8_t nonce[NONCE_SIZE])
{
    memset(nonce, 0, NONCE_SIZE);
    memcpy(nonce + NONCE_SIZE - sizeof cipher->nonce, &cipher->nonce, sizeof cipher->nonce);
    cipher->nonce++;
}

/* `transcript` is the associated data: the handshake's hash, and NULL afterwards. */
static void encrypt_with_ad(bfly_cipher *cipher, const uint8_t *transcript, const void *text,
                            size_t size, uint8_t *sealed)
{
    uint8_t nonce[NONCE_SIZE];
    take_nonce(cipher, nonce);
    crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, text, size, transcript,
                                              transcript ? HASH_SIZE : 0, NULL, nonce, cipher->key);
}

static bool decrypt_with_ad(bfly_cipher *cipher, const uint8_t *transcript, const uint8_t *sealed,
                            size_t sealed_size, void *text)
{
    uint8_t nonce[NONCE_SIZE];
    take_nonce(cipher, nonce);
    return crypto_aead_chacha20poly1305_ietf_decrypt(text, NULL, NULL, sealed, sealed_size,
                                                     transcript, transcript ? HASH_SIZE : 0, nonce,
                                                     cipher->key) == 0;
}

static void write_length(uint8_t *record, size_t length)
{
    record[0] = (uint8_t)(length >> 8);
    record[1] = (uint8_t)length;
}

size_t bfly_record_seal(bfly_cipher *cipher, const void *text, size_t size, uint8_t *record)
{
    assert(size <= BFLY_MAX_RECORD_TEXT);
    write_length(record, size + BFLY_RECORD_TAG_SIZE);
    encrypt_with_ad(cipher, NULL, text, size, record + BFLY_RECORD_LENGTH_SIZE);
    return size + BFLY_RECORD_OVERHEAD;
}

bfly_status bfly_record_open(bfly_cipher *cipher, const uint8_t *record, void *text,
                             bfly_error *error)
{
    size_t sealed_size = bfly_record_size(record) - BFLY_RECORD_LENGTH_SIZE;
    if (!decrypt_with_ad(cipher, NULL, record + BFLY_RECORD_LENGTH_SIZE, sealed_size, text))
        return BFLY_FAIL(
            error, BFLY_DENIED,
            "an encrypted record failed its check: it was damaged, replayed or forged");
    return BFLY_OK;
}

/* ---- The symmetric state ---- */

/* HKDF with HMAC-SHA-256. The first output may be the chaining key itself. */
static void hkdf(const uint8_t *chaining_key, const uint8_t *material, size_t material_size,
                 uint8_t *const outputs[], size_t output_count)
{
    uint8_t key[HASH_SIZE];
    crypto_auth_hmacsha256(key, material, material_size, chaining_key);
    crypto_auth_hmacsha256_state state;
    for (size_t i = 0; i < output_count; i++) {
        uint8_t counter = (uint8_t)(i + 1);
        crypto_auth_hmacsha256_init(&state, key, sizeof key);
        if (i > 0)
            crypto_auth_hmacsha256_update(&state, outputs[i - 1], HASH_SIZE);
        crypto_auth_hmacsha256_update(&state, &counter, 1);
        crypto_auth_hmacsha256_final(&state, outputs[i]);
    }
    sodium_memzero(key, sizeof key);
    sodium_memzero(&state, sizeof state);
}

static void mix_hash(bfly_handshake *handshake, const void *data, size_t size)
{
    crypto_hash_sha256_state state;
    crypto_hash_sha256_init(&state);
    crypto_hash_sha256_update(&state, handshake->transcript, HASH_SIZE);
    crypto_hash_sha256_update(&state, data, size);
    crypto_hash_sha256_final(&state, handshake->transcript);
}

static void mix_key(bfly_handshake *handshake, const uint8_t material[HASH_SIZE],
                    bfly_cipher *cipher)
{
    uint8_t *outputs[] = {handshake->chaining_key, cipher->key};
    hkdf(handshake->chaining_key, material, HASH_SIZE, outputs, BFLY_COUNT(outputs));
    cipher->nonce = 0;
}

static void split(const bfly_handshake *handshake, bfly_cipher *to_daemon, bfly_cipher *to_client)
{
    uint8_t *outputs[] = {to_daemon->key, to_client->key};
    hkdf(handshake->chaining_key, NULL, 0, outputs, BFLY_COUNT(outputs));
    to_daemon->nonce = to_client->nonce = 0;
}

/* ---- Tokens ---- */

/* Initialize, then "psk". The key that it would set is replaced by "e" before any use. */
static void begin(bfly_handshake *handshake, const bfly_key *key)
{
    crypto_hash_sha256(handshake->transcript, (const uint8_t *)protocol_name,
                       strlen(protocol_name));
    memcpy(handshake->chaining_key, handshake->transcript, HASH_SIZE);
    mix_hash(handshake, BFLY_NOISE_PROLOGUE, strlen(BFLY_NOISE_PROLOGUE));

    uint8_t hash[HASH_SIZE];
    uint8_t *outputs[] = {handshake->chaining_key, hash};
    hkdf(handshake->chaining_key, key->secret, sizeof key->secret, outputs, BFLY_COUNT(outputs));
    mix_hash(handshake, hash, sizeof hash);
    sodium_memzero(hash, sizeof hash);
}

/* "e", as both ends take it in. With a pre-shared key it feeds the cipher too. */
static void mix_ephemeral(bfly_handshake *handshake, const uint8_t *record, bfly_cipher *cipher)
{
    mix_hash(handshake, record + PUBLIC_KEY_OFFSET, PUBLIC_KEY_SIZE);
    mix_key(handshake, record + PUBLIC_KEY_OFFSET, cipher);
}

static void write_ephemeral(bfly_handshake *handshake, uint8_t *record, bfly_cipher *cipher)
{
    write_length(record, BFLY_HANDSHAKE_RECORD - BFLY_RECORD_LENGTH_SIZE);
    randombytes_buf(handshake->ephemeral_secret, sizeof handshake->ephemeral_secret);
    crypto_scalarmult_base(record + PUBLIC_KEY_OFFSET, handshake->ephemeral_secret);
    mix_ephemeral(handshake, record, cipher);
}

/* "ee". False if the peer's point has a small order. */
static bool mix_shared_secret(bfly_handshake *handshake, const uint8_t *peer_record,
                              bfly_cipher *cipher)
{
    uint8_t shared[crypto_scalarmult_BYTES];
    if (crypto_scalarmult(shared, handshake->ephemeral_secret, peer_record + PUBLIC_KEY_OFFSET))
        return false;
    mix_key(handshake, shared, cipher);
    sodium_memzero(shared, sizeof shared);
    return true;
}

static void write_tag(bfly_handshake *handshake, uint8_t *record, bfly_cipher *cipher)
{
    encrypt_with_ad(cipher, handshake->transcript, NULL, 0, record + TAG_OFFSET);
    mix_hash(handshake, record + TAG_OFFSET, BFLY_RECORD_TAG_SIZE);
}

static bool read_tag(bfly_handshake *handshake, const uint8_t *record, bfly_cipher *cipher)
{
    bool valid = bfly_record_size(record) == BFLY_HANDSHAKE_RECORD &&
                 decrypt_with_ad(cipher, handshake->transcript, record + TAG_OFFSET,
                                 BFLY_RECORD_TAG_SIZE, NULL);
    mix_hash(handshake, record + TAG_OFFSET, BFLY_RECORD_TAG_SIZE);
    return valid;
}

/* ---- The handshake ---- */

bfly_status bfly_handshake_start(bfly_handshake *handshake, const bfly_key *key,
                                 uint8_t record[BFLY_HANDSHAKE_RECORD], bfly_error *error)
{
    if (sodium_init() < 0)
        return BFLY_FAIL(error, BFLY_SYSTEM, "libsodium could not start");
    bfly_cipher cipher;
    begin(handshake, key);
    write_ephemeral(handshake, record, &cipher);
    write_tag(handshake, record, &cipher);
    sodium_memzero(&cipher, sizeof cipher);
    return BFLY_OK;
}

bfly_status bfly_handshake_finish(bfly_handshake *handshake,
                                  const uint8_t answer[BFLY_HANDSHAKE_RECORD],
                                  bfly_channel *channel, bfly_error *error)
{
    bfly_status status = BFLY_OK;
    bfly_cipher cipher;
    mix_ephemeral(handshake, answer, &cipher);
    if (mix_shared_secret(handshake, answer, &cipher) && read_tag(handshake, answer, &cipher))
        split(handshake, &channel->sending, &channel->receiving);
    else
        status = BFLY_FAIL(error, BFLY_DENIED, "the daemon did not prove that it has this key");
    sodium_memzero(&cipher, sizeof cipher);
    sodium_memzero(handshake, sizeof *handshake);
    return status;
}

static bool answer_with_key(const bfly_key *key, const uint8_t *record, uint8_t *answer,
                            bfly_channel *channel)
{
    bfly_handshake handshake;
    bfly_cipher cipher;
    begin(&handshake, key);
    mix_ephemeral(&handshake, record, &cipher);
    bool fits = read_tag(&handshake, record, &cipher);
    if (fits) {
        write_ephemeral(&handshake, answer, &cipher);
        fits = mix_shared_secret(&handshake, record, &cipher);
    }
    if (fits) {
        write_tag(&handshake, answer, &cipher);
        split(&handshake, &channel->receiving, &channel->sending);
    }
    sodium_memzero(&cipher, sizeof cipher);
    sodium_memzero(&handshake, sizeof handshake);
    return fits;
}

bfly_status bfly_handshake_answer(const bfly_key *keys, size_t key_count,
                                  const uint8_t record[BFLY_HANDSHAKE_RECORD],
                                  uint8_t answer[BFLY_HANDSHAKE_RECORD], bfly_channel *channel,
                                  size_t *key_index, bfly_error *error)
{
    if (sodium_init() < 0)
        return BFLY_FAIL(error, BFLY_SYSTEM, "libsodium could not start");
    if (bfly_record_size(record) != BFLY_HANDSHAKE_RECORD)
        return BFLY_FAIL(error, BFLY_DENIED,
                         "this listener needs a key, and the first bytes are not a handshake");

    uint8_t received[BFLY_HANDSHAKE_RECORD]; /* so that `answer` may be `record` */
    memcpy(received, record, sizeof received);
    for (size_t i = 0; i < key_count; i++) {
        if (answer_with_key(&keys[i], received, answer, channel)) {
            *key_index = i;
            return BFLY_OK;
        }
    }
    return BFLY_FAIL(error, BFLY_DENIED, "the handshake fits none of the daemon's keys");
}
