#include <math.h>
#include <stdlib.h>

#include "tests/unit/client/fixture.h"

enum {
    LENGTH = 16000,
    CHUNK = 1000,
    MOST_VALUES = 80 * 256,
};

typedef struct collected {
    float values[MOST_VALUES];
    size_t size;
    uint64_t count;
} collected;

static void collect(collected *all, const bfly_frames *frames)
{
    ck_assert_msg(frames->status == BFLY_OK, "%s", frames->message);
    ck_assert_uint_eq(frames->first, all->count);
    ck_assert_uint_le(all->size + frames->size, sizeof all->values);
    memcpy((char *)all->values + all->size, frames->values, frames->size);
    all->size += frames->size;
    all->count += frames->count;
}

static void push_and_collect(const bfly_chunk *chunk, collected *all)
{
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_push(chunk, &reply, &test_error));
    collect(all, bfly_reply_frames(reply, 0));
    bfly_reply_free(reply);
}

static bfly_chunk chunk_of(bfly_stream *stream, const int16_t *samples, size_t first, size_t last)
{
    return (bfly_chunk){.stream = stream,
                        .samples = samples + first,
                        .size = (last - first) * sizeof *samples,
                        .flags = last == LENGTH ? BFLY_CHUNK_CLOSE : 0};
}

static void assert_equals_clip(bfly_client *client, const bfly_request *request,
                               const int16_t *samples, const collected *all)
{
    bfly_reply *reply = NULL;
    ASSERT_OK(
        bfly_compute(client, request, samples, LENGTH * sizeof *samples, &reply, &test_error));
    const bfly_array *whole = bfly_reply_array(reply, BFLY_MEL);
    ck_assert_uint_eq(all->size, whole->size);
    ck_assert(memcmp((const void *)all->values, (const void *)whole->values, all->size) == 0);
    bfly_reply_free(reply);
}

START_TEST(a_moved_stream_equals_the_clip)
{
    static const char *const presets[] = {"kaldi", "whisper", "nemo"};
    bool connection_is_lost = _i % 2;
    bfly_client *old = connect_privately();
    bfly_client *new = connect_privately();
    bfly_request request = mel_request(presets[_i / 2]);
    request.clip_mode = BFLY_CLIP_DEFERRED;
    request.rate = connection_is_lost ? 8000 : 16000;
    request.settings = "resampler=live";
    int16_t *samples = make_samples(LENGTH);
    collected all = {0};
    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(old, &request, &stream, &test_error));
    bfly_chunk chunk = chunk_of(stream, samples, 0, 7001);
    push_and_collect(&chunk, &all);
    /* These frames never reach the caller, so the new daemon must give them. */
    chunk = chunk_of(stream, samples, 7001, 9000);
    ASSERT_OK(bfly_submit_push(old, &chunk, 1, 0, &test_error));
    if (connection_is_lost)
        bfly_disconnect(old);

    uint64_t resume = 0;
    ASSERT_OK(bfly_stream_move(stream, new, &resume, &test_error));
    ck_assert(resume > 6000 && resume <= 7001);
    chunk = chunk_of(stream, samples, resume, LENGTH);
    push_and_collect(&chunk, &all);
    ASSERT_OK(bfly_stream_finish(stream, all.values, all.count, &test_error));
    assert_equals_clip(new, &request, samples, &all);

    if (!connection_is_lost) {
        bfly_reply *reply = NULL;
        ASSERT_OK(bfly_receive(old, -1, &reply, &test_error));
        ck_assert(!bfly_reply_frames(reply, 0)->stream && bfly_reply_frames(reply, 0)->count == 0);
        bfly_reply_free(reply);
        bfly_disconnect(old);
    }
    bfly_disconnect(new);
    bfly_stream_free(stream);
    free(samples);
}
END_TEST

START_TEST(one_push_feeds_many_streams_and_gaps_are_silence)
{
    static const char *const presets[] = {"kaldi", "whisper", "rlx"};
    enum {
        STREAMS = BFLY_COUNT(presets)
    };
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH); /* Its first chunk is silent. */
    bfly_request requests[STREAMS];
    bfly_stream *streams[STREAMS];
    collected *all = calloc(STREAMS, sizeof *all);
    for (size_t i = 0; i < STREAMS; i++) {
        requests[i] = mel_request(presets[i]);
        requests[i].clip_mode = BFLY_CLIP_DEFERRED;
        ASSERT_OK(bfly_stream_open(client, &requests[i], &streams[i], &test_error));
    }
    for (size_t first = CHUNK; first < LENGTH; first += CHUNK) {
        bfly_chunk chunks[STREAMS];
        for (size_t i = 0; i < STREAMS; i++) {
            chunks[i] = chunk_of(streams[i], samples, first, first + CHUNK);
            chunks[i].gap = first == CHUNK ? CHUNK : 0;
            chunks[i].context = &all[i];
        }
        ASSERT_OK(bfly_submit_push(client, chunks, STREAMS, 0, &test_error));
    }
    ASSERT_FAILS(bfly_stream_finish(streams[1], all[1].values, 1, &test_error), BFLY_CONFLICT,
                 "closed");
    for (size_t first = CHUNK; first < LENGTH; first += CHUNK) {
        bfly_reply *reply = NULL;
        ASSERT_OK(bfly_receive(client, -1, &reply, &test_error));
        for (size_t i = 0; i < reply->chunk_count; i++)
            collect(bfly_reply_frames(reply, i)->context, bfly_reply_frames(reply, i));
        bfly_reply_free(reply);
    }
    for (size_t i = 0; i < STREAMS; i++) {
        ASSERT_OK(bfly_stream_finish(streams[i], all[i].values, all[i].count, &test_error));
        assert_equals_clip(client, &requests[i], samples, &all[i]);
        bfly_stream_free(streams[i]);
    }
    bfly_disconnect(client);
    free(all);
    free(samples);
}
END_TEST

START_TEST(nothing_slips_in_behind_a_refused_chunk)
{
    static const bfly_status expected[] = {BFLY_INVALID, BFLY_CONFLICT, BFLY_OK, BFLY_OK};
    bfly_client *client = connect_privately();
    bfly_request request = mel_request("rlx");
    request.format = BFLY_F32;
    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    float samples[CHUNK] = {[5] = NAN};
    bfly_chunk chunk = {.stream = stream, .samples = samples, .size = sizeof samples};
    ASSERT_OK(bfly_submit_push(client, &chunk, 1, 0, &test_error));
    samples[5] = 0;
    ASSERT_OK(bfly_submit_push(client, &chunk, 1, 0, &test_error));

    uint64_t frame_count = 0;
    for (size_t i = 0; i < BFLY_COUNT(expected); i++) {
        bfly_reply *reply = NULL;
        ASSERT_OK(bfly_receive(client, -1, &reply, &test_error));
        ck_assert_int_eq(bfly_reply_frames(reply, 0)->status, expected[i]);
        frame_count += bfly_reply_frames(reply, 0)->count;
        bfly_reply_free(reply);
        if (expected[i] != BFLY_OK)
            ASSERT_OK(bfly_submit_push(client, &chunk, 1, 0, &test_error));
    }
    ck_assert_uint_eq(frame_count, 1 + (2 * CHUNK - 512) / 160);
    bfly_stream_free(stream);
    bfly_disconnect(client);
}
END_TEST

/* Whisper's floor is 8 under the loudest value so far. After loud audio, it hides digital silence
 * until a reset, which leaves log10(1e-10), scaled as (x + 4) / 4. */
START_TEST(a_reset_forgets_the_running_statistics)
{
    bfly_client *client = connect_privately();
    bfly_request request = mel_request("whisper");
    request.clip_mode = BFLY_CLIP_RUNNING;
    int16_t *samples = make_samples(LENGTH);
    memset(samples + LENGTH / 2, 0, LENGTH / 2 * sizeof *samples);
    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    collected all = {0};
    bfly_chunk chunk = chunk_of(stream, samples, 0, LENGTH - 2 * CHUNK);
    push_and_collect(&chunk, &all);
    size_t before = all.size / sizeof(float);
    float loudest = -INFINITY;
    for (size_t i = 0; i < before; i++)
        loudest = fmaxf(loudest, all.values[i]);
    ck_assert_float_gt(loudest, 1);

    chunk = chunk_of(stream, samples, LENGTH - 2 * CHUNK, LENGTH);
    chunk.flags |= _i ? BFLY_CHUNK_RESET : 0;
    push_and_collect(&chunk, &all);
    ck_assert_uint_gt(all.size / sizeof(float), before);
    for (size_t i = before; i < all.size / sizeof(float); i++)
        ck_assert_float_eq_tol(all.values[i], _i ? -1.5F : loudest - 2, 1e-6F);
    bfly_stream_free(stream);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

START_TEST(warnings_of_the_settings_and_of_the_samples_come_once)
{
    bfly_client *client = connect_privately();
    bfly_request request = mel_request("kaldi");
    request.settings = "feature-rate=8000";
    request.format = BFLY_F32;
    float samples[CHUNK];
    for (size_t i = 0; i < CHUNK; i++)
        samples[i] = roundf(9000 * sinf((float)i));
    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    for (int turn = 0; turn < 3; turn++) {
        bfly_chunk chunk = {.stream = stream, .samples = samples, .size = sizeof samples};
        bfly_reply *reply = NULL;
        ASSERT_OK(bfly_push(&chunk, &reply, &test_error));
        const char *message = bfly_reply_frames(reply, 0)->message;
        ck_assert_uint_eq(reply->warning_count, turn == 0);
        if (turn == 0)
            ck_assert(strstr(reply->warnings[0], "hop to 80") && strstr(message, "32768"));
        else
            ck_assert_str_eq(message, "");
        bfly_reply_free(reply);
    }
    bfly_stream_free(stream);
    bfly_disconnect(client);
}
END_TEST

TEST_SUITE(streams)
{
    tcase_add_test(tests, warnings_of_the_settings_and_of_the_samples_come_once);
    tcase_add_loop_test(tests, a_moved_stream_equals_the_clip, 0, 6);
    tcase_add_test(tests, one_push_feeds_many_streams_and_gaps_are_silence);
    tcase_add_loop_test(tests, a_reset_forgets_the_running_statistics, 0, 2);
    tcase_add_test(tests, nothing_slips_in_behind_a_refused_chunk);
}
