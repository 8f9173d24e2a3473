#include <sodium.h>

#include "proto/noise.h"
#include "tests/unit/runner.h"

/* A session between two ends of PyPI's noiseprotocol. Every byte of the shared key is 1, of the
 * client's ephemeral secret 2, and of the daemon's 3. */
static const char recorded_opening[] = "0030ce8d3ad1ccb633ec7b70c17814a5c76ecd029685050d3447"
                                       "45ba05870e587d59f6577f6c56fad6c1c237260fcc01e521";
static const char recorded_answer[] = "00305dfedd3b6bd47f6fa28ee15d969d5bb0ea53774d488bdaf9"
                                      "df1c6e0124b3ef2231b119026baddb75b23978ccd484a696";
static const char recorded_empty[] = "0010e52c3a411ace94ad6c08cefa5552d004";
static const char recorded_ping[] = "001414ecc22263761c847413f90552e9e99669ef6c44";
static const char recorded_pong[] = "00142dd611319252eea3ff7e73eda0292d638ddf2f96";

static int next_secret_byte;

static void fill_with_next_byte(void *buffer, size_t size)
{
    memset(buffer, next_secret_byte++, size);
}

static void assert_recorded(const uint8_t *record, const char *expected)
{
    char digits[2 * BFLY_HANDSHAKE_RECORD + 1];
    ck_assert_str_eq(sodium_bin2hex(digits, sizeof digits, record, bfly_record_size(record)),
                     expected);
}

typedef struct session {
    bfly_key keys[2]; /* the daemon's; the client has the second */
    bfly_handshake handshake;
    uint8_t opening[BFLY_HANDSHAKE_RECORD], answer[BFLY_HANDSHAKE_RECORD];
    bfly_channel client, daemon;
    size_t key_index;
} session;

static bfly_status answer(session *both, size_t key_count)
{
    return bfly_handshake_answer(both->keys, key_count, both->opening, both->answer, &both->daemon,
                                 &both->key_index, &test_error);
}

static bfly_status finish(session *both)
{
    return bfly_handshake_finish(&both->handshake, both->answer, &both->client, &test_error);
}

static session start(void)
{
    session both = {0};
    memset(both.keys[1].secret, 1, BFLY_KEY_SIZE);
    ASSERT_OK(bfly_handshake_start(&both.handshake, &both.keys[1], both.opening, &test_error));
    return both;
}

static session establish(void)
{
    session both = start();
    ASSERT_OK(answer(&both, 2));
    ASSERT_OK(finish(&both));
    return both;
}

START_TEST(gives_the_bytes_of_another_implementation)
{
    randombytes_implementation predictable = {.buf = fill_with_next_byte};
    ck_assert_int_ge(sodium_init(), 0);
    randombytes_set_implementation(&predictable);
    next_secret_byte = 2;
    session both = establish();
    randombytes_set_implementation(&randombytes_sysrandom_implementation);

    ck_assert_uint_eq(both.key_index, 1);
    assert_recorded(both.opening, recorded_opening);
    assert_recorded(both.answer, recorded_answer);
    uint8_t record[BFLY_HANDSHAKE_RECORD];
    bfly_record_seal(&both.client.sending, NULL, 0, record);
    assert_recorded(record, recorded_empty);
    bfly_record_seal(&both.client.sending, "ping", 4, record);
    assert_recorded(record, recorded_ping);
    bfly_record_seal(&both.daemon.sending, "pong", 4, record);
    assert_recorded(record, recorded_pong);
}
END_TEST

START_TEST(carries_the_largest_record_in_place)
{
    session both = establish();
    static uint8_t text[BFLY_MAX_RECORD_TEXT], record[BFLY_MAX_RECORD];
    uint8_t *place = record + BFLY_RECORD_LENGTH_SIZE;
    randombytes_buf(text, sizeof text);
    memcpy(place, text, sizeof text);
    ck_assert_uint_eq(bfly_record_seal(&both.daemon.sending, place, sizeof text, record),
                      sizeof record);
    ck_assert_uint_eq(bfly_record_size(record), sizeof record);
    ASSERT_OK(bfly_record_open(&both.client.receiving, record, place, &test_error));
    ck_assert_mem_eq(place, text, sizeof text);
}
END_TEST

START_TEST(refuses_a_wrong_key)
{
    session both = start();
    ASSERT_FAILS(answer(&both, 1), BFLY_DENIED, "none of the daemon's keys");
}
END_TEST

START_TEST(refuses_any_flipped_bit_of_a_handshake)
{
    for (size_t bit = 0; bit < 8 * (size_t)BFLY_HANDSHAKE_RECORD; bit++) {
        uint8_t mask = (uint8_t)(1U << bit % 8);
        session both = start();
        both.opening[bit / 8] ^= mask;
        ck_assert_int_eq(answer(&both, 2), BFLY_DENIED);
        both.opening[bit / 8] ^= mask;
        ASSERT_OK(answer(&both, 2));
        both.answer[bit / 8] ^= mask;
        ck_assert_int_eq(finish(&both), BFLY_DENIED);
        ck_assert(sodium_is_zero((const uint8_t *)&both.handshake, sizeof both.handshake));
    }
}
END_TEST

START_TEST(refuses_repeated_replayed_and_short_records)
{
    session both = establish();
    uint8_t record[BFLY_RECORD_OVERHEAD + 4], text[4];
    bfly_record_seal(&both.client.sending, "ping", 4, record);
    ASSERT_OK(bfly_record_open(&both.daemon.receiving, record, text, &test_error));
    ck_assert_int_eq(bfly_record_open(&both.daemon.receiving, record, text, NULL), BFLY_DENIED);

    ASSERT_OK(answer(&both, 2));
    ck_assert_int_eq(bfly_record_open(&both.daemon.receiving, record, text, NULL), BFLY_DENIED);

    const uint8_t shorter_than_a_tag[] = {0, 1, 0};
    ck_assert_int_eq(bfly_record_open(&both.daemon.receiving, shorter_than_a_tag, text, NULL),
                     BFLY_DENIED);
}
END_TEST

TEST_SUITE(noise)
{
    tcase_add_test(tests, gives_the_bytes_of_another_implementation);
    tcase_add_test(tests, carries_the_largest_record_in_place);
    tcase_add_test(tests, refuses_a_wrong_key);
    tcase_add_test(tests, refuses_any_flipped_bit_of_a_handshake);
    tcase_add_test(tests, refuses_repeated_replayed_and_short_records);
}
