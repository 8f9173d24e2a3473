#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/key.h"
#include "tests/unit/runner.h"

#define HALF "000102030405060708090a0b0c0d0e0f"
#define DIGITS HALF "101112131415161718191A1B1C1D1E1F"

enum {
    CAPACITY = 2
};

static bfly_status read_keys(const char *text, bfly_key keys[CAPACITY], size_t *count)
{
    int file = memfd_create("keys", 0);
    ck_assert_int_eq(write(file, text, strlen(text)), strlen(text));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    bfly_status status = bfly_keys_read(path, keys, CAPACITY, count, &test_error);
    close(file);
    return status;
}

static const char *const same_key[] = {
    "admin:" DIGITS,
    "admin:" DIGITS "\n",
    "\xef\xbb\xbf# caf\xc3\xa9\r\n\r\n  admin: " DIGITS "\t# since May\r\n",
};

START_TEST(reads_a_key_however_it_was_saved)
{
    bfly_key keys[CAPACITY];
    size_t count = 0;
    ASSERT_OK(read_keys(same_key[_i], keys, &count));
    ck_assert_uint_eq(count, 1);
    ck_assert_int_eq(keys[0].role, BFLY_ROLE_ADMIN);
    for (int i = 0; i < BFLY_KEY_SIZE; i++)
        ck_assert_int_eq(keys[0].secret[i], i);
}
END_TEST

START_TEST(appends_generated_keys_up_to_the_capacity)
{
    bfly_key made, keys[CAPACITY];
    char text[BFLY_KEY_TEXT_SIZE];
    size_t count = 0;
    for (size_t i = 0; i < CAPACITY; i++) {
        ASSERT_OK(bfly_key_generate(i ? BFLY_ROLE_ADMIN : BFLY_ROLE_SERVE, &made, &test_error));
        bfly_key_format(&made, text);
        ASSERT_OK(read_keys(text, keys, &count));
        ck_assert_mem_eq(keys[i].secret, made.secret, BFLY_KEY_SIZE);
        ck_assert_int_eq(keys[i].role, made.role);
    }
    ck_assert_mem_ne(keys[0].secret, keys[1].secret, BFLY_KEY_SIZE);
    ASSERT_FAILS(read_keys(text, keys, &count), BFLY_TOO_LARGE, "too many keys");
}
END_TEST

static const struct {
    const char *text, *cause;
} bad[] = {
    {"", "holds no key"},
    {"# nothing\n", "holds no key"},
    {DIGITS, ":1: a key starts with"},
    {"serve:" DIGITS "\n\nroot:" DIGITS, ":3: a key starts with"},
    {"serve:" HALF, ":1: a key has exactly 64"},
    {"serve:" DIGITS "00", ":1: a key has exactly 64"},
    {"serve:" HALF "101112131415161718191a1b1c1d1e1g", ":1: a key has exactly 64"},
    {"serve:" DIGITS " old", ":1: only a '#' comment"},
};

START_TEST(names_the_line_and_keeps_the_secret)
{
    bfly_key keys[CAPACITY];
    size_t count = 0;
    ASSERT_FAILS(read_keys(bad[_i].text, keys, &count), BFLY_INVALID, bad[_i].cause);
    ck_assert_ptr_null(strstr(test_error.message, "0a0b0c"));
    ck_assert_uint_eq(count, 0);
}
END_TEST

START_TEST(refuses_what_is_not_a_key_file)
{
    bfly_key key;
    size_t count = 0;
    ASSERT_FAILS(bfly_keys_read("/dev/zero", &key, 1, &count, &test_error), BFLY_TOO_LARGE,
                 "too large");
    ASSERT_FAILS(bfly_keys_read("/", &key, 1, &count, &test_error), BFLY_SYSTEM, "directory");
    ASSERT_FAILS(bfly_keys_read("/proc/self/absent", &key, 1, &count, &test_error), BFLY_NOT_FOUND,
                 "does not exist");
}
END_TEST

TEST_SUITE(key)
{
    tcase_add_loop_test(tests, reads_a_key_however_it_was_saved, 0, BFLY_COUNT(same_key));
    tcase_add_test(tests, appends_generated_keys_up_to_the_capacity);
    tcase_add_loop_test(tests, names_the_line_and_keeps_the_secret, 0, BFLY_COUNT(bad));
    tcase_add_test(tests, refuses_what_is_not_a_key_file);
}
