#include "tests/unit/runner.h"

#include <stdlib.h>

enum {
    TIMEOUT_SECONDS = 240 /* only for hangs: sanitizers and emulators are slow */
};

bfly_error test_error;

static SRunner *runner;

void test_register(const char *name, void (*add_tests)(TCase *tests))
{
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    add_tests(tests);

    Suite *suite = suite_create(name);
    suite_add_tcase(suite, tests);
    if (runner)
        srunner_add_suite(runner, suite);
    else
        runner = srunner_create(suite);
}

uint64_t test_random(uint64_t *state)
{
    /* SplitMix64 */
    uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ (mixed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ (mixed >> 27)) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ (mixed >> 31);
}

float test_noise(uint64_t *state)
{
    return (float)(test_random(state) >> 40) * 0x1p-23F - 1;
}

int main(void)
{
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
