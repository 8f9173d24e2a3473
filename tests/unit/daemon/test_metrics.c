#include <stdlib.h>

#include "daemon/ops/metrics.h"
#include "tests/unit/runner.h"

static void assert_lines(const daemon_metrics *metrics, const char *const *lines, size_t count)
{
    char *text = NULL;
    size_t size = 0;
    ASSERT_OK(metrics_render(metrics, &text, &size, &test_error));
    ck_assert_uint_eq(strlen(text), size);
    for (size_t i = 0; i < count; i++) {
        const char *found = strstr(text, lines[i]);
        ck_assert_msg(found && found[strlen(lines[i])] == '\n', "no line %s", lines[i]);
    }
    free(text);
}

START_TEST(counts_a_value_in_the_first_bucket_that_holds_it)
{
    for (int bucket = 0; bucket < HISTOGRAM_BUCKETS - 1; bucket++) {
        histogram values = {0};
        histogram_observe(&values, UINT64_C(1) << bucket);
        histogram_observe(&values, (UINT64_C(1) << bucket) + 1);
        ck_assert_uint_eq(values.buckets[bucket], 1);
        ck_assert_uint_eq(values.buckets[bucket + 1], 1);
    }
}
END_TEST

START_TEST(renders_cumulative_buckets_in_seconds)
{
    daemon_metrics metrics = {0};
    histogram_observe(&metrics.queue_us, 0);
    histogram_observe(&metrics.queue_us, 1000);
    histogram_observe(&metrics.queue_us, 90000000);
    const char *const lines[] = {
        "bfly_queue_seconds_bucket{le=\"0.000512\"} 1",
        "bfly_queue_seconds_bucket{le=\"0.001024\"} 2",
        "bfly_queue_seconds_bucket{le=\"16.777216\"} 2",
        "bfly_queue_seconds_bucket{le=\"+Inf\"} 3",
        "bfly_queue_seconds_sum 90.001",
        "bfly_queue_seconds_count 3",
    };
    assert_lines(&metrics, lines, BFLY_COUNT(lines));
}
END_TEST

START_TEST(renders_counters_with_escaped_labels)
{
    char quotes[400] = {0};
    memset(quotes, '"', sizeof quotes - 1);
    const model_metrics models[] = {{"a\"} 1\nb\\", 3}};
    daemon_metrics metrics = {
        .requests[5] = {"compute", {[BFLY_OK] = 4, [BFLY_TOO_LARGE] = 1}},
        .bytes_sent = UINT64_MAX,
        .ready = true,
        .devices = {{.name = "cpu", .frames = 9}, {.name = quotes, .detail = quotes}},
        .device_count = 2,
        .models = models,
        .model_count = 1,
    };
    histogram_observe(&metrics.devices[0].batch_frames, 9);
    const char *const lines[] = {
        "bfly_requests_total{kind=\"compute\",status=\"ok\"} 4",
        "bfly_requests_total{kind=\"compute\",status=\"too_large\"} 1",
        "bfly_sent_bytes_total 18446744073709551615",
        "bfly_ready 1",
        "bfly_frames_total{device=\"cpu\"} 9",
        "bfly_batch_frames_bucket{device=\"cpu\",le=\"16\"} 1",
        "bfly_model_active_version{model=\"a\\\"} 1?b\\\\\"} 3",
    };
    assert_lines(&metrics, lines, BFLY_COUNT(lines));
}
END_TEST

TEST_SUITE(metrics)
{
    tcase_add_test(tests, counts_a_value_in_the_first_bucket_that_holds_it);
    tcase_add_test(tests, renders_cumulative_buckets_in_seconds);
    tcase_add_test(tests, renders_counters_with_escaped_labels);
}
