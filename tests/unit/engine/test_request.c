#include <stdio.h>

#include "core/engine/request.h"
#include "tests/unit/runner.h"

static bfly_resolution_cache cache;

static void assert_as_uncached(const bfly_settings_request *request)
{
    bfly_resolution cached, fresh;
    bfly_status status = bfly_resolve(request, &fresh, NULL);
    ck_assert_int_eq(bfly_resolve_cached(&cache, request, &cached, NULL), status);
    if (status != BFLY_OK)
        return;
    ck_assert_mem_eq(&cached.settings, &fresh.settings, sizeof fresh.settings);
    ck_assert_int_eq(cached.filter_rate, fresh.filter_rate);
    ck_assert_int_eq(cached.intent.frame_rate, fresh.intent.frame_rate);
    ck_assert(cached.intent.moves_bands == fresh.intent.moves_bands);
    ck_assert(cached.intent.takes_first_channel == fresh.intent.takes_first_channel);
    ck_assert_mem_eq(&cached.intent.level, &fresh.intent.level, sizeof fresh.intent.level);
}

START_TEST(the_cache_tells_apart_every_part_of_a_request)
{
    static const bfly_settings_request requests[] = {
        {BFLY_SPECTRUM, .input_rate = 8000},
        {BFLY_PSD, .input_rate = 8000},
        {BFLY_SPECTRUM, .input_rate = 16000},
        {BFLY_SPECTRUM, .input_rate = 8000, .preset = "kaldi"},
        {BFLY_SPECTRUM, .input_rate = 8000, .overrides = "hop=3"},
        {BFLY_SPECTRUM, .input_rate = 8000, .model_front_end = "hop=5"},
        {BFLY_SPECTRUM, .input_rate = 8000, .model_n_fft = 64},
        {BFLY_SPECTRUM, .input_rate = 8000, .row_length = 64},
        {BFLY_MEL, "kaldi", "resampler=live n-mels=3", .input_rate = 8000},
        {BFLY_MEL, "kaldi", "n-mels=0", .input_rate = 8000},
    };
    for (size_t turn = 0; turn < 3 * BFLY_COUNT(requests); turn++)
        assert_as_uncached(&requests[turn % BFLY_COUNT(requests)]);
    ck_assert_uint_eq(cache.added, BFLY_COUNT(requests) - 1); /* each once, but the refused one */
}
END_TEST

START_TEST(the_cache_forgets_the_oldest)
{
    char overrides[32];
    for (int turn = 0; turn < 200; turn++) {
        snprintf(overrides, sizeof overrides, "hop=%d", 1 + turn % (BFLY_CACHED_RESOLUTIONS + 9));
        assert_as_uncached(
            &(bfly_settings_request){BFLY_MEL, "kaldi", overrides, .input_rate = 8000});
    }
}
END_TEST

TEST_SUITE(request)
{
    tcase_add_test(tests, the_cache_tells_apart_every_part_of_a_request);
    tcase_add_test(tests, the_cache_forgets_the_oldest);
}
