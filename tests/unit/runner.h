/* Lets each test file add its own Check suite to the program that it is linked into:
 *
 *     TEST_SUITE(settings)
 *     {
 *         tcase_add_test(tests, rejects_unknown_names);
 *     }
 */
#ifndef BFLY_TESTS_UNIT_RUNNER_H
#define BFLY_TESTS_UNIT_RUNNER_H

#include <check.h>
#include <stdint.h>
#include <string.h>

#include "core/base/status.h"

void test_register(const char *name, void (*add_tests)(TCase *tests));

#define TEST_SUITE(name)                                                                           \
    static void add_##name(TCase *tests);                                                          \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        test_register(#name, add_##name);                                                          \
    }                                                                                              \
    static void add_##name(TCase *tests)

/* The error that calls under ASSERT_OK and ASSERT_FAILS are to fill. */
extern bfly_error test_error;

#define ASSERT_OK(call) ck_assert_msg((call) == BFLY_OK, "%s", test_error.message)

#define ASSERT_FAILS(call, expected_status, expected_text)                                         \
    do {                                                                                           \
        ck_assert_int_eq((call), (expected_status));                                               \
        ck_assert_msg(strstr(test_error.message, (expected_text)), "\"%s\" is not in \"%s\"",      \
                      (expected_text), test_error.message);                                        \
    } while (0)

/* A seeded generator, the same everywhere. Any value is a good `*state`. */
uint64_t test_random(uint64_t *state);

/* Uniform in [-1, 1). */
float test_noise(uint64_t *state);

#endif
