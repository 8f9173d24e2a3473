/* float16, a result for each channel, valid frames, gains, and results that are audio. */
#include <math.h>
#include <stdlib.h>

#include "core/base/half.h"
#include "tests/unit/client/fixture.h"
#include "tests/unit/models.h"

enum {
    LENGTH = 4002,
    SIZE = LENGTH * sizeof(int16_t),
};

static bfly_reply *computed(bfly_client *client, const bfly_request *request, const void *samples)
{
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_compute(client, request, samples, SIZE, &reply, &test_error));
    return reply;
}

/* Within half a step of float16, which has 11 bits, and no step below 2^-24. */
static void assert_rounded(const void *halves, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float got = bfly_half_to_float(((const uint16_t *)halves)[i]);
        if (!(fabsf(got - values[i]) <= fmaxf(fabsf(values[i]) * 0x1p-11F, 0x1p-25F)))
            ck_abort_msg("value %zu is %g, and not %g", i, got, values[i]);
    }
}

/* The arrays have odd lengths, and in a buffer they have only the room that they need. */
START_TEST(several_arrays_come_in_float16)
{
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH);
    bfly_request request = mel_request(NULL);
    request.outputs = BFLY_SPECTRUM | BFLY_PSD | BFLY_PEAKS;
    request.settings = "n-fft=64 hop=64 max-segments=9 k=3 scaling=none";
    bfly_reply *whole = computed(client, &request, samples);

    bfly_buffer *buffer = NULL;
    ASSERT_OK(bfly_buffer_create(client, 4096, &buffer, &test_error));
    request.flags = BFLY_REQUEST_FLOAT16;
    request.result = _i ? bfly_buffer_bytes(buffer) : NULL;
    request.result_size = _i ? 596 + 68 + 12 : 0;
    bfly_reply *half = computed(client, &request, samples);
    ck_assert_uint_eq(half->payload_size, _i ? 0 : 596 + 68 + 12);
    for (bfly_output output = BFLY_SPECTRUM; output <= BFLY_PEAKS; output *= 2) {
        const bfly_array *want = bfly_reply_array(whole, output);
        const bfly_array *got = bfly_reply_array(half, output);
        ck_assert(got->format == BFLY_F16 && 2 * got->size == want->size);
        assert_rounded(got->values, want->values, want->size / sizeof(float));
    }
    bfly_reply_free(whole);
    bfly_reply_free(half);
    bfly_buffer_free(buffer);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

START_TEST(each_channel_equals_that_channel_alone)
{
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH);
    bfly_request request = mel_request("whisper");
    request.format = _i ? BFLY_MULAW : BFLY_S16;
    request.rate = _i ? 8000 : 16000;
    request.channels = 3;
    request.flags = BFLY_REQUEST_EACH_CHANNEL;
    bfly_reply *all = computed(client, &request, samples);
    const bfly_array *got = bfly_reply_array(all, BFLY_MEL);
    ck_assert(got->rank == 3 && got->shape[0] == 3 && got->shape[1] > 0);

    request.channel = 1;
    bfly_reply *alone = NULL;
    ASSERT_FAILS(bfly_compute(client, &request, samples, SIZE, &alone, &test_error), BFLY_INVALID,
                 "neither channel");
    request.flags = 0;
    for (size_t i = 0; i < 3; i++, request.channel++) {
        alone = computed(client, &request, samples);
        const bfly_array *want = bfly_reply_array(alone, BFLY_MEL);
        ck_assert_uint_eq(got->size, 3 * want->size);
        ck_assert_mem_eq((char *)got->values + i * want->size, want->values, want->size);
        bfly_reply_free(alone);
    }
    bfly_reply_free(all);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

/* In a buffer, the frames have only the room that they need. */
START_TEST(a_stream_in_float16_has_the_clips_bits)
{
    static const char *const presets[] = {"kaldi", "whisper"};
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH);
    bfly_request request = mel_request(presets[_i % 2]);
    request.settings = "n-mels=23";
    request.flags = BFLY_REQUEST_FLOAT16;
    request.clip_mode = BFLY_CLIP_DEFERRED;
    bfly_reply *clip = computed(client, &request, samples);
    const bfly_array *want = bfly_reply_array(clip, BFLY_MEL);

    bfly_stream *stream = NULL;
    bfly_buffer *buffer = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    ck_assert_int_eq(bfly_stream_description(stream)->format, _i == 1 ? BFLY_F32 : BFLY_F16);
    ASSERT_OK(bfly_buffer_create(client, want->size, &buffer, &test_error));
    bfly_chunk chunk = {stream, samples, SIZE, .flags = BFLY_CHUNK_CLOSE};
    chunk.result = _i == 2 ? bfly_buffer_bytes(buffer) : NULL;
    chunk.result_size = _i == 2 ? want->size : 0;
    bfly_reply *pushed = NULL;
    ASSERT_OK(bfly_push(&chunk, &pushed, &test_error));
    const bfly_frames *frames = bfly_reply_frames(pushed, 0);
    ck_assert((frames->values == chunk.result) == (_i == 2) && frames->count == want->shape[0]);
    ASSERT_OK(bfly_stream_finish(stream, frames->values, frames->count, &test_error));
    ck_assert_mem_eq(frames->values, want->values, want->size);
    ck_assert_int_eq(frames->valid_frames, (int64_t)frames->count);
    ck_assert_int_eq(clip->last_valid_frames, (int64_t)frames->count);

    bfly_reply_free(clip);
    bfly_reply_free(pushed);
    bfly_stream_free(stream);
    bfly_buffer_free(buffer);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

/* They follow an odd number of float16 values. Without an equaliser they are zeros. */
START_TEST(gains_come_on_request)
{
    static const float zeros[23];
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH);
    bfly_request request = mel_request("kaldi");
    request.settings = "n-mels=23 frames-to=7";
    bfly_reply *reply = computed(client, &request, samples);
    ck_assert_ptr_null(reply->gains);
    bfly_reply_free(reply);

    request.flags = BFLY_REQUEST_FLOAT16 | BFLY_REQUEST_GAINS;
    reply = computed(client, &request, samples);
    ck_assert(reply->gains->rank == 1 && reply->gains->shape[0] == 23);
    ck_assert_mem_eq(reply->gains->values, zeros, sizeof zeros);
    bfly_reply_free(reply);

    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    ASSERT_OK(bfly_push(&(bfly_chunk){stream, samples, .size = SIZE}, &reply, &test_error));
    const bfly_frames *frames = bfly_reply_frames(reply, 0);
    ck_assert_uint_eq(frames->gain_count, 23);
    ck_assert_mem_eq(frames->gains, zeros, sizeof zeros);

    bfly_reply_free(reply);
    bfly_stream_free(stream);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

static void upload(bfly_client *client, void *(*make_model)(size_t *),
                   char name[BFLY_UPLOAD_NAME_SIZE])
{
    size_t size = 0;
    void *model = make_model(&size);
    ASSERT_OK(bfly_model_upload(client, model, size, name, &test_error));
    free(model);
}

/* The reply to a stream's only chunk. */
static bfly_reply *streamed(bfly_client *client, const bfly_request *request, const void *values,
                            size_t size)
{
    bfly_stream *stream = NULL;
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_stream_open(client, request, &stream, &test_error));
    bfly_chunk chunk = {stream, values, size, .flags = BFLY_CHUNK_CLOSE};
    ASSERT_OK(bfly_push(&chunk, &reply, &test_error));
    bfly_stream_free(stream);
    return reply;
}

START_TEST(gains_are_what_the_equalizer_adds)
{
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH);
    char model[BFLY_UPLOAD_NAME_SIZE];
    upload(client, brightening_model, model);
    bfly_request request = mel_request("kaldi");
    request.settings = "n-mels=23 log=db";
    bfly_reply *plain = computed(client, &request, samples);
    request.model = model;
    request.flags = BFLY_REQUEST_GAINS;
    bfly_reply *clip = computed(client, &request, samples);
    bfly_reply *pushed = streamed(client, &request, samples, SIZE);

    const bfly_array *before = bfly_reply_array(plain, BFLY_MEL);
    const float *after = bfly_reply_array(clip, BFLY_MEL)->values, *gains = clip->gains->values;
    ck_assert(gains[0] == 0 && gains[MODEL_BANDS - 1] == MODEL_GAIN);
    for (size_t band = 0, at = (before->shape[0] - 1) * MODEL_BANDS; band < MODEL_BANDS; band++)
        ck_assert_float_eq_tol(after[at + band] - before->values[at + band], gains[band], 1e-3F);
    ck_assert_float_eq(bfly_reply_frames(pushed, 0)->gains[MODEL_BANDS - 1], MODEL_GAIN);
    bfly_reply_free(plain);
    bfly_reply_free(clip);
    bfly_reply_free(pushed);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

/* Either way it is the second of two channels: whole from its spectrum, and halved by the filter.
 */
START_TEST(audio_comes_back_from_clips_and_streams)
{
    bfly_client *client = connect_privately();
    int16_t *samples = make_samples(LENGTH);
    char model[BFLY_UPLOAD_NAME_SIZE];
    bfly_request request = mel_request(NULL);
    request.channels = request.channel = 2;
    bfly_reply *spectrum = NULL, *clip = NULL;
    const void *values = samples;
    size_t size = SIZE;
    if (_i) {
        upload(client, halving_model, model);
        request.model = model;
        request.outputs = BFLY_FILTER;
    } else {
        request.outputs = BFLY_SPECTRUM;
        request.settings = "n-fft=64 edges=reflect kind=complex resampler=live pad-multiple=128";
        spectrum = computed(client, &request, samples);
        const bfly_array *frames = bfly_reply_array(spectrum, BFLY_SPECTRUM);
        values = frames->values;
        size = frames->size;
        request.outputs = BFLY_INVERSE_STFT;
        request.format = BFLY_C64;
        request.frame_length = (uint32_t)frames->shape[1];
        request.length = LENGTH / 2;
    }
    ASSERT_OK(bfly_compute(client, &request, values, size, &clip, &test_error));
    const bfly_array *audio = bfly_reply_array(clip, request.outputs);
    ck_assert(audio->rank == 1 && audio->shape[0] == LENGTH / 2 && audio->format == BFLY_F32);
    for (size_t i = 0; i < LENGTH / 2; i++)
        ck_assert_float_eq_tol(audio->values[i], ldexpf(samples[2 * i + 1], -15 - _i), 1e-6F);

    bfly_reply *pushed = streamed(client, &request, values, size);
    ck_assert_uint_eq(bfly_reply_frames(pushed, 0)->count, LENGTH / 2);
    ck_assert_mem_eq(bfly_reply_frames(pushed, 0)->values, audio->values, audio->size);
    bfly_stream *stream = NULL;
    request.frame_length = 32;
    ASSERT_FAILS(bfly_stream_open(client, &request, &stream, &test_error), BFLY_INVALID,
                 _i ? "takes audio" : "have 32 bins");
    bfly_reply_free(spectrum);
    bfly_reply_free(clip);
    bfly_reply_free(pushed);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

TEST_SUITE(results)
{
    tcase_add_loop_test(tests, audio_comes_back_from_clips_and_streams, 0, 2);
    tcase_add_test(tests, gains_are_what_the_equalizer_adds);
    tcase_add_test(tests, gains_come_on_request);
    tcase_add_loop_test(tests, several_arrays_come_in_float16, 0, 2);
    tcase_add_loop_test(tests, a_stream_in_float16_has_the_clips_bits, 0, 3);
    tcase_add_loop_test(tests, each_channel_equals_that_channel_alone, 0, 2);
}
