#include <stdlib.h>

#include "client/cli/load/histogram.h"
#include "tests/unit/runner.h"

START_TEST(quantiles_are_within_a_hundredth)
{
    histogram *values = calloc(1, sizeof *values);
    ck_assert_uint_eq(histogram_quantile(values, 0.5), 0);
    uint64_t step = UINT64_C(1) << (8 * _i);
    for (uint64_t i = 1; i <= 1000; i++)
        histogram_add(values, i * step, 3);
    for (uint64_t rank = 125; rank <= 1000; rank += 125) {
        uint64_t found = histogram_quantile(values, (double)rank / 1000);
        ck_assert_uint_ge(found, rank * step);
        ck_assert_uint_le(found, rank * step + rank * step / 100);
    }
    ck_assert_uint_eq(histogram_quantile(values, 1), 1000 * step);
    free(values);
}
END_TEST

TEST_SUITE(histogram)
{
    tcase_add_loop_test(tests, quantiles_are_within_a_hundredth, 0, 7);
}
