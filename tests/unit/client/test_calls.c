#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/client/fixture.h"

static const size_t second = 16000;

/* Far more than the sockets hold or the daemon admits at once, with nothing read in between. */
START_TEST(a_long_pipeline_gives_each_clip_its_blocking_result)
{
    enum {
        KINDS = 4,
        CLIPS = 1200
    };
    bfly_client *client = connect_privately();
    bfly_request request = mel_request("kaldi");
    int16_t *samples = make_samples(second);
    bfly_reply *expected[KINDS];
    for (size_t i = 0; i < KINDS; i++)
        ASSERT_OK(
            bfly_compute(client, &request, samples, 2000 * (i + 1), &expected[i], &test_error));
    for (size_t tag = 0; tag < CLIPS; tag++)
        ASSERT_OK(
            bfly_submit(client, &request, samples, 2000 * (tag % KINDS + 1), tag, &test_error));
    ASSERT_OK(bfly_ping(client, &test_error));

    bool seen[CLIPS] = {false};
    bfly_reply *reply = NULL;
    for (size_t i = 0; i < CLIPS; i++) {
        ASSERT_OK(bfly_receive(client, -1, &reply, &test_error));
        ck_assert_msg(reply->status == BFLY_OK && !seen[reply->tag], "%s", reply->message);
        seen[reply->tag] = true;
        const bfly_array *got = bfly_reply_array(reply, BFLY_MEL);
        const bfly_array *want = bfly_reply_array(expected[reply->tag % KINDS], BFLY_MEL);
        ck_assert(got->size == want->size && memcmp(got->values, want->values, got->size) == 0);
        bfly_reply_free(reply);
    }
    ASSERT_OK(bfly_receive(client, -1, &reply, &test_error));
    ck_assert_ptr_null(reply);
    bfly_disconnect(client);
    for (size_t i = 0; i < KINDS; i++)
        bfly_reply_free(expected[i]);
    free(samples);
}
END_TEST

START_TEST(an_event_loop_gets_its_reply)
{
    bfly_client *client = connect_privately();
    bfly_request request = mel_request(NULL);
    request.outputs = BFLY_PSD | BFLY_PEAKS;
    request.settings = "n-fft=64 k=3";
    int16_t *samples = make_samples(second);
    ASSERT_OK(bfly_submit(client, &request, samples, 2 * second, 42, &test_error));
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_receive(client, 0, &reply, &test_error));
    while (!reply) {
        poll(&(struct pollfd){.fd = bfly_descriptor(client), .events = POLLIN}, 1, -1);
        ASSERT_OK(bfly_receive(client, 0, &reply, &test_error));
    }
    ck_assert_uint_eq(reply->tag, 42);
    ck_assert_uint_eq(bfly_reply_array(reply, BFLY_PSD)->shape[0], 33);
    ck_assert_uint_eq(bfly_reply_array(reply, BFLY_PEAKS)->shape[0], 3);
    ck_assert_ptr_null(bfly_reply_array(reply, BFLY_MEL));
    bfly_reply_free(reply);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

/* The three ways in which work that takes seconds ends early. */
START_TEST(unfinished_work_still_gets_one_reply)
{
    static const bfly_status endings[] = {BFLY_CANCELLED, BFLY_DEADLINE, BFLY_UNAVAILABLE};
    bfly_client *client = connect_privately();
    bfly_request request = mel_request("librosa");
    request.settings = "feature-rate=16000 n-fft=65536 hop=1 n-mels=4";
    request.deadline_ms = endings[_i] == BFLY_DEADLINE ? 1 : 0;
    int16_t *samples = make_samples(3 * second);
    ASSERT_OK(bfly_submit(client, &request, samples, 6 * second, 5, &test_error));
    if (endings[_i] == BFLY_CANCELLED)
        ASSERT_OK(bfly_cancel(client, 5, &test_error));
    if (endings[_i] == BFLY_UNAVAILABLE)
        shutdown(bfly_descriptor(client), SHUT_RDWR);

    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_receive(client, -1, &reply, &test_error));
    ck_assert_msg(reply->tag == 5 && reply->status == endings[_i], "%s", reply->message);
    bfly_reply_free(reply);
    ck_assert_int_eq(bfly_ping(client, NULL),
                     endings[_i] == BFLY_UNAVAILABLE ? BFLY_UNAVAILABLE : BFLY_OK);
    bfly_disconnect(client);
    free(samples);
}
END_TEST

START_TEST(structures_of_other_versions_are_understood)
{
    bfly_client *client = connect_privately();
    bfly_reply *reply = NULL;
    struct {
        bfly_request request;
        uint64_t added;
    } newer = {mel_request("whisper"), 0};
    newer.request.struct_size = sizeof newer;
    ASSERT_OK(bfly_describe(client, &newer.request, &reply, &test_error));
    ck_assert_uint_eq(reply->description->width, 80);
    bfly_reply_free(reply);
    newer.added = 1;
    ASSERT_FAILS(bfly_describe(client, &newer.request, &reply, &test_error), BFLY_UNSUPPORTED,
                 "does not have");
    newer.request.struct_size = 0;
    ASSERT_FAILS(bfly_describe(client, &newer.request, &reply, &test_error), BFLY_INVALID,
                 "struct_size");
    ck_assert_ptr_null(reply);

    /* With the size of a pointer, the address would be lost, and another daemon used. */
    bfly_options options = {.struct_size = sizeof(void *), .address = "nowhere"};
    bfly_client *other = NULL;
    ASSERT_FAILS(bfly_connect(&options, &other, &test_error), BFLY_INVALID, "struct_size");

    bfly_request request = mel_request("kaldi");
    bfly_chunk chunk = {.reserved[1] = 1};
    ASSERT_OK(bfly_stream_open(client, &request, &chunk.stream, &test_error));
    ASSERT_FAILS(bfly_push(&chunk, &reply, &test_error), BFLY_UNSUPPORTED, "reserved");
    bfly_stream_free(chunk.stream);
    bfly_disconnect(client);
}
END_TEST

START_TEST(no_private_daemon_is_left_behind)
{
    bfly_disconnect(connect_privately());
    bfly_options options = {.struct_size = sizeof options,
                            .private_daemon = BFLY_PRIVATE_ALWAYS,
                            .daemon_program = "false"};
    bfly_client *client = NULL;
    ASSERT_FAILS(bfly_connect(&options, &client, &test_error), BFLY_UNAVAILABLE, "did not start");
    ck_assert(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}
END_TEST

static int64_t bytes_allocated_for_buffers(void)
{
    int64_t total = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        char path[32], name[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        struct stat file;
        if (readlink(path, name, sizeof name - 1) > 0 && strstr(name, "memfd:bfly") &&
            fstat(descriptor, &file) == 0)
            total += file.st_blocks * 512;
    }
    return total;
}

START_TEST(a_shared_buffer_has_its_pages_and_a_refused_one_stays_sparse)
{
    const size_t size = 5 << 20;
    bfly_client *client = connect_privately();
    bfly_buffer *taken = NULL, *refused = NULL;
    ASSERT_OK(bfly_buffer_create(client, size, &taken, &test_error));
    ASSERT_OK(bfly_buffer_create(client, (size_t)1100 << 20, &refused, &test_error));
    ck_assert(bfly_buffer_is_shared(taken) && !bfly_buffer_is_shared(refused));
    ck_assert_int_ge(bytes_allocated_for_buffers(), size);
    ck_assert_int_lt(bytes_allocated_for_buffers(), 2 * size);
    bfly_buffer_free(taken);
    bfly_buffer_free(refused);
    bfly_disconnect(client);
}
END_TEST

TEST_SUITE(calls)
{
    tcase_add_test(tests, a_long_pipeline_gives_each_clip_its_blocking_result);
    tcase_add_test(tests, an_event_loop_gets_its_reply);
    tcase_add_loop_test(tests, unfinished_work_still_gets_one_reply, 0, 3);
    tcase_add_test(tests, structures_of_other_versions_are_understood);
    tcase_add_test(tests, no_private_daemon_is_left_behind);
    tcase_add_test(tests, a_shared_buffer_has_its_pages_and_a_refused_one_stays_sparse);
}
