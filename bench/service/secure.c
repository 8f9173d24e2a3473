#include "bench/service/secure.h"

#include <endian.h>
#include <err.h>
#include <sodium.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    HASH_SIZE = crypto_hash_sha256_BYTES,
    TAG_SIZE = SECURE_OVERHEAD - SECURE_HEAD,
};

/* Noise's SymmetricState. */
typedef struct handshake {
    uint8_t chain[HASH_SIZE], hash[HASH_SIZE];
    secure_cipher cipher;
} handshake;

typedef struct greeting {
    uint8_t length[SECURE_HEAD], ephemeral[SECURE_KEY_SIZE], tag[TAG_SIZE];
} greeting;

void secure_read_key(const char *path, uint8_t key[SECURE_KEY_SIZE])
{
    FILE *file = fopen(path, "re");
    if (!file)
        err(EXIT_FAILURE, "cannot open %s", path);
    const size_t digit_count = 2 * (size_t)SECURE_KEY_SIZE;
    bool found = false;
    for (char line[256]; !found && fgets(line, sizeof line, file);) {
        const char *colon = line[0] == '#' ? NULL : strchr(line, ':');
        found = colon && strlen(colon) > digit_count &&
                sodium_hex2bin(key, SECURE_KEY_SIZE, colon + 1, digit_count, NULL, NULL, NULL) == 0;
    }
    fclose(file);
    if (!found || sodium_init() < 0)
        errx(EXIT_FAILURE, "cannot read a key from %s", path);
}

/* In place, with the tag after the text. `hash` is the associated data, or NULL. */
static void run_cipher(secure_cipher *cipher, bool seals, const uint8_t *hash, uint8_t *text,
                       size_t size)
{
    uint8_t nonce[crypto_aead_chacha20poly1305_ietf_NPUBBYTES] = {0};
    uint64_t count = htole64(cipher->nonce++);
    memcpy(nonce + sizeof nonce - sizeof count, &count, sizeof count);
    size_t hash_size = hash ? HASH_SIZE : 0;
    if (seals)
        crypto_aead_chacha20poly1305_ietf_encrypt(text, NULL, text, size, hash, hash_size, NULL,
                                                  nonce, cipher->key);
    else if (crypto_aead_chacha20poly1305_ietf_decrypt(text, NULL, NULL, text, size + TAG_SIZE,
                                                       hash, hash_size, nonce, cipher->key) != 0)
        errx(EXIT_FAILURE, "a record fails its check");
}

static void mix_hash(handshake *state, const void *bytes, size_t size)
{
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    crypto_hash_sha256_update(&hash, state->hash, HASH_SIZE);
    crypto_hash_sha256_update(&hash, bytes, size);
    crypto_hash_sha256_final(&hash, state->hash);
}

/* Noise's HKDF. `outputs` ends with NULL. */
static void derive(const handshake *state, const uint8_t *input, size_t size,
                   uint8_t *const *outputs)
{
    uint8_t key[HASH_SIZE], block[HASH_SIZE + 1];
    crypto_auth_hmacsha256(key, input, size, state->chain);
    for (size_t i = 0; outputs[i]; i++) {
        block[HASH_SIZE] = (uint8_t)(i + 1);
        size_t skipped = i == 0 ? HASH_SIZE : 0;
        crypto_auth_hmacsha256(outputs[i], block + skipped, sizeof block - skipped, key);
        memcpy(block, outputs[i], HASH_SIZE);
    }
}

static void mix_key(handshake *state, const uint8_t input[SECURE_KEY_SIZE])
{
    derive(state, input, SECURE_KEY_SIZE, (uint8_t *[]){state->chain, state->cipher.key, NULL});
    state->cipher.nonce = 0;
}

static void send_whole(int socket, const void *bytes, size_t size)
{
    if (send(socket, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
        err(EXIT_FAILURE, "cannot write to the daemon");
}

void secure_connect(secure_channel *self, int socket, const uint8_t key[SECURE_KEY_SIZE])
{
    static const char name[] = "Noise_NNpsk0_25519_ChaChaPoly_SHA256", prologue[] = "bfly/1";
    handshake state = {0};
    uint8_t secret[SECURE_KEY_SIZE], mixed[SECURE_KEY_SIZE];
    crypto_hash_sha256(state.hash, (const uint8_t *)name, strlen(name));
    memcpy(state.chain, state.hash, HASH_SIZE);
    mix_hash(&state, prologue, strlen(prologue));
    derive(&state, key, SECURE_KEY_SIZE, (uint8_t *[]){state.chain, mixed, NULL});
    mix_hash(&state, mixed, sizeof mixed);

    greeting ours = {.length = {0, sizeof ours - SECURE_HEAD}}, theirs;
    crypto_box_keypair(ours.ephemeral, secret);
    mix_hash(&state, ours.ephemeral, sizeof ours.ephemeral);
    mix_key(&state, ours.ephemeral);
    run_cipher(&state.cipher, true, state.hash, ours.tag, 0);
    mix_hash(&state, ours.tag, sizeof ours.tag);
    send_whole(socket, &ours, sizeof ours);

    if (recv(socket, &theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs ||
        crypto_scalarmult(mixed, secret, theirs.ephemeral) != 0)
        errx(EXIT_FAILURE, "the daemon did not accept the key");
    mix_hash(&state, theirs.ephemeral, sizeof theirs.ephemeral);
    mix_key(&state, theirs.ephemeral);
    mix_key(&state, mixed);
    run_cipher(&state.cipher, false, state.hash, theirs.tag, 0);

    *self = (secure_channel){0};
    derive(&state, mixed, 0, (uint8_t *[]){self->sending.key, self->receiving.key, NULL});
    uint8_t empty[SECURE_OVERHEAD];
    send_whole(socket, empty, secure_seal(self, empty, 0));
}

size_t secure_seal(secure_channel *self, uint8_t *record, size_t text_size)
{
    record[0] = (uint8_t)((text_size + TAG_SIZE) >> 8);
    record[1] = (uint8_t)(text_size + TAG_SIZE);
    run_cipher(&self->sending, true, NULL, record + SECURE_HEAD, text_size);
    return text_size + SECURE_OVERHEAD;
}

size_t secure_open(secure_channel *self, uint8_t *record, size_t size)
{
    size_t whole =
        size < SECURE_HEAD ? SIZE_MAX : SECURE_HEAD + ((size_t)record[0] << 8 | record[1]);
    if (size < whole)
        return 0;
    if (whole < SECURE_OVERHEAD)
        errx(EXIT_FAILURE, "a record is too short");
    run_cipher(&self->receiving, false, NULL, record + SECURE_HEAD, whole - SECURE_OVERHEAD);
    return whole;
}
