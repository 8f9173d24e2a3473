/* One address stands for several real daemons: a symbolic link, which a test turns to one of them
 * as a load balancer would. The first may also be upgraded. */
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <jansson.h>

#include "core/base/checkpoint.h"
#include "core/base/limits.h"
#include "tests/unit/client/fixture.h"

enum {
    DAEMONS = 2,
    LENGTH = 16000,
    SIZE = LENGTH * sizeof(int16_t),
    PATIENT = 10000, /* attempts, for a daemon that is slow to start */
};

static char folder[] = "/tmp/bfly-XXXXXX";
static pid_t daemons[DAEMONS];
static char *extra_flag; /* for the daemons that are started next */
static bfly_client *client;
static bfly_request request;
static int16_t *samples;
static bfly_reply *expected; /* for the request and the samples */

static void start(int index)
{
    char socket[] = {'u', 'n', 'i', 'x', ':', (char)('a' + index), 0};
    char state[] = {(char)('A' + index), 0};
    char *arguments[] = {getenv("BFLYD"), "--listen",          socket,     "--state-dir", state,
                         "--workers=1",   "--log-level=error", extra_flag, NULL};
    ck_assert_ptr_nonnull(arguments[0]);
    ck_assert_int_eq(posix_spawn(&daemons[index], arguments[0], NULL, NULL, arguments, environ), 0);
}

static void end(int index, int signal)
{
    int status = 0;
    kill(daemons[index], signal);
    ck_assert_int_eq(waitpid(daemons[index], &status, 0), daemons[index]);
    ck_assert_int_eq(status, signal == SIGKILL ? SIGKILL : 0);
    daemons[index] = 0;
}

static void turn_to(int index)
{
    unlink("front");
    ck_assert_int_eq(symlink((char[]){(char)('a' + index), 0}, "front"), 0);
}

static void connect_with(uint32_t attempts, uint32_t timeout_ms)
{
    bfly_options options = {.struct_size = sizeof options,
                            .address = "unix:front",
                            .timeout_ms = timeout_ms,
                            .attempts = attempts,
                            .first_pause_ms = 2,
                            .longest_pause_ms = 16};
    bfly_disconnect(client);
    while (bfly_connect(&options, &client, &test_error) != BFLY_OK) {
        ck_assert_msg(test_error.status == BFLY_UNAVAILABLE, "%s", test_error.message);
        poll(NULL, 0, 2);
    }
}

static void set_up(void)
{
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0); /* to be able to wait for successors */
    for (int index = DAEMONS - 1; index >= 0; index--) {
        start(index);
        turn_to(index);
        connect_with(PATIENT, 0);
    }
    request = mel_request("kaldi");
    samples = make_samples(LENGTH);
    ASSERT_OK(bfly_compute(client, &request, samples, SIZE, &expected, &test_error));
}

static int remove_entry(const char *path, const struct stat *details, int type, struct FTW *place)
{
    (void)details, (void)type, (void)place;
    return remove(path);
}

static void tear_down(void)
{
    bfly_disconnect(client);
    bfly_reply_free(expected);
    free(samples);
    for (int index = 0; index < DAEMONS; index++)
        if (daemons[index])
            end(index, SIGTERM);
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

/* Frees the reply. */
static void assert_expected(bfly_reply *reply)
{
    ck_assert_msg(reply->status == BFLY_OK, "%s", reply->message);
    const bfly_array *got = bfly_reply_array(reply, BFLY_MEL);
    const bfly_array *want = bfly_reply_array(expected, BFLY_MEL);
    ck_assert(got->size == want->size && memcmp(got->values, want->values, got->size) == 0);
    bfly_reply_free(reply);
}

static void assert_computes(void)
{
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_compute(client, &request, samples, SIZE, &reply, &test_error));
    assert_expected(reply);
}

static void await_going_away(void)
{
    kill(daemons[0], SIGTERM);
    bfly_reply *reply = NULL;
    while (!bfly_server_of(client)->going_away)
        ASSERT_OK(bfly_receive(client, 1000, &reply, &test_error));
    ck_assert_uint_eq(bfly_server_of(client)->drain_ms, 30000);
}

START_TEST(a_call_waits_for_a_daemon_to_come_back)
{
    end(0, _i ? SIGKILL : SIGTERM);
    start(0);
    assert_computes();
    ck_assert_uint_ge(bfly_server_of(client)->reconnections, 1);
    ck_assert(!bfly_server_of(client)->going_away);
}
END_TEST

START_TEST(attempts_and_deadlines_bound_a_call)
{
    bfly_reply *reply = NULL;
    connect_with(_i ? PATIENT : 3, 0);
    request.deadline_ms = _i ? 50 : 0;
    end(0, SIGKILL);
    ASSERT_FAILS(bfly_compute(client, &request, samples, SIZE, &reply, &test_error),
                 BFLY_UNAVAILABLE, _i ? "cannot connect" : "refused (after 3 attempts)");
    request.deadline_ms = 0;
    turn_to(1);
    assert_computes();
}
END_TEST

START_TEST(one_attempt_means_no_reconnection)
{
    connect_with(1, 0);
    turn_to(1);
    end(0, SIGKILL);
    for (int i = 0; i < 2; i++)
        ASSERT_FAILS(bfly_ping(client, &test_error), BFLY_UNAVAILABLE, "connection");
}
END_TEST

START_TEST(pauses_double_and_vary)
{
    static const int longest[] = {2, 4, 8, 16, 16};
    connect_with(BFLY_COUNT(longest) + 1, 0);
    for (uint32_t i = 0; i < BFLY_COUNT(longest); i++) {
        int least = INT_MAX;
        int most = 0;
        for (int draw = 0; draw < 1000; draw++) {
            int pause = bfly_retry_pause_ms(client, i + 1);
            least = BFLY_MIN(least, pause);
            most = BFLY_MAX(most, pause);
        }
        ck_assert(least == longest[i] / 2 && most == longest[i]);
    }
    ck_assert_int_eq(bfly_retry_pause_ms(client, BFLY_COUNT(longest) + 1), -1);
}
END_TEST

START_TEST(a_timeout_ends_its_call_and_the_next_reconnects)
{
    connect_with(PATIENT, 1000);
    turn_to(1);
    kill(daemons[0], SIGSTOP);
    waitpid(daemons[0], NULL, WUNTRACED);
    ASSERT_FAILS(bfly_ping(client, &test_error), BFLY_UNAVAILABLE, "not answered for 1000 ms");
    ASSERT_OK(bfly_ping(client, &test_error));
    end(0, SIGKILL);
}
END_TEST

START_TEST(submissions_are_reported_and_the_descriptor_stays)
{
    int loop = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    ck_assert_int_eq(epoll_ctl(loop, EPOLL_CTL_ADD, bfly_descriptor(client), &event), 0);
    turn_to(1);
    kill(daemons[0], SIGSTOP);
    waitpid(daemons[0], NULL, WUNTRACED);
    ASSERT_OK(bfly_submit(client, &request, samples, SIZE, 1, &test_error));
    end(0, SIGKILL);

    bfly_reply *reply = NULL;
    ck_assert_int_eq(epoll_wait(loop, &event, 1, -1), 1);
    ASSERT_OK(bfly_receive(client, 0, &reply, &test_error));
    ck_assert(reply->tag == 1 && reply->status == BFLY_UNAVAILABLE);
    bfly_reply_free(reply);
    ASSERT_FAILS(bfly_receive(client, 0, &reply, &test_error), BFLY_UNAVAILABLE, "connection");
    ck_assert_int_eq(epoll_wait(loop, &event, 1, 0), 0);

    ASSERT_OK(bfly_submit(client, &request, samples, SIZE, 2, &test_error));
    ASSERT_OK(bfly_receive(client, 0, &reply, &test_error));
    while (!reply && epoll_wait(loop, &event, 1, -1) == 1)
        ASSERT_OK(bfly_receive(client, 0, &reply, &test_error));
    ck_assert(reply && reply->tag == 2);
    assert_expected(reply);
    close(loop);
}
END_TEST

static void upload(uint64_t seed, char model[BFLY_UPLOAD_NAME_SIZE])
{
    float twiddles[9 * 512];
    for (size_t i = 0; i < BFLY_COUNT(twiddles); i++)
        twiddles[i] = test_noise(&seed);
    bfly_checkpoint checkpoint = {
        .n_fft = 512, .tensors[BFLY_TENSOR_TWIDDLES] = twiddles, .gate_threshold = 0.5};
    void *bytes = NULL;
    size_t size = 0;
    ASSERT_OK(bfly_checkpoint_encode(&checkpoint, BFLY_LAYOUT_PACKED, &bytes, &size, &test_error));
    ASSERT_OK(bfly_model_upload(client, bytes, size, model, &test_error));
    free(bytes);
}

START_TEST(uploads_and_buffers_follow)
{
    char models[BFLY_MAX_UPLOADED_MODELS + 1][BFLY_UPLOAD_NAME_SIZE];
    for (size_t i = 0; i < BFLY_MAX_UPLOADED_MODELS; i++)
        upload(i, models[i]);
    request.model = models[0];
    bfly_reply_free(expected);
    ASSERT_OK(bfly_compute(client, &request, samples, SIZE, &expected, &test_error));
    upload(BFLY_MAX_UPLOADED_MODELS, models[BFLY_MAX_UPLOADED_MODELS]); /* in place of models[1] */

    bfly_buffer *buffer = NULL;
    ASSERT_OK(bfly_buffer_create(client, BFLY_MIB, &buffer, &test_error));
    char *bytes = memcpy(bfly_buffer_bytes(buffer), samples, SIZE);
    request.result = bytes + SIZE;
    request.result_size = BFLY_MIB - SIZE;
    turn_to(1);
    end(0, SIGKILL);

    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_compute(client, &request, bytes, SIZE, &reply, &test_error));
    ck_assert_ptr_eq(bfly_reply_array(reply, BFLY_MEL)->values, request.result);
    assert_expected(reply);
    request.model = models[1];
    ASSERT_FAILS(bfly_describe(client, &request, &reply, &test_error), BFLY_NOT_FOUND, "uploaded");
    bfly_buffer_free(buffer);
}
END_TEST

/* Pushes the samples from `first` to `last`, and requires the clip's frames from `*next` on. */
static void push_range(bfly_stream *stream, uint64_t first, uint64_t last, uint64_t *next)
{
    bfly_chunk chunk = {.stream = stream,
                        .samples = samples + first,
                        .size = (last - first) * sizeof *samples,
                        .flags = last == LENGTH ? BFLY_CHUNK_CLOSE : 0};
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_push(&chunk, &reply, &test_error));
    const bfly_frames *frames = bfly_reply_frames(reply, 0);
    const bfly_array *clip = bfly_reply_array(expected, BFLY_MEL);
    ck_assert_uint_eq(frames->first, *next);
    ck_assert(memcmp(frames->values, clip->values + *next * clip->shape[1], frames->size) == 0);
    *next += frames->count;
    ck_assert(last < LENGTH || *next == clip->shape[0]);
    bfly_reply_free(reply);
}

static void move_and_finish(bfly_stream *stream, uint64_t next)
{
    uint64_t resume = 0;
    ASSERT_OK(bfly_stream_move(stream, client, &resume, &test_error));
    push_range(stream, resume, LENGTH, &next);
    bfly_stream_free(stream);
}

START_TEST(a_broken_stream_is_reported_until_it_is_moved)
{
    bfly_stream *stream = NULL;
    uint64_t next = 0;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    push_range(stream, 0, 5000, &next);
    turn_to(1);
    end(0, SIGKILL);

    bfly_reply *reply = NULL;
    bfly_chunk chunk = {.stream = stream, .samples = samples + 5000, .size = 2000};
    ASSERT_FAILS(bfly_push(&chunk, &reply, &test_error), BFLY_UNAVAILABLE, "connection");
    assert_computes();
    ASSERT_FAILS(bfly_push(&chunk, &reply, &test_error), BFLY_UNAVAILABLE, "move it");
    ASSERT_FAILS(bfly_submit_push(client, &chunk, 1, 0, &test_error), BFLY_UNAVAILABLE, "move it");
    move_and_finish(stream, next);
}
END_TEST

START_TEST(streams_hold_a_draining_daemon_until_they_move)
{
    bfly_stream *streams[2];
    uint64_t next[2] = {0, 0};
    for (size_t i = 0; i < 2; i++) {
        ASSERT_OK(bfly_stream_open(client, &request, &streams[i], &test_error));
        push_range(streams[i], 0, 5000, &next[i]);
    }
    await_going_away();
    bfly_reply *reply = NULL;
    uint64_t resume = 0;
    ASSERT_FAILS(bfly_compute(client, &request, samples, SIZE, &reply, &test_error),
                 BFLY_UNAVAILABLE, "stopping");
    ASSERT_FAILS(bfly_stream_move(streams[0], client, &resume, &test_error), BFLY_UNAVAILABLE,
                 "cannot connect");
    push_range(streams[0], 5000, 9001, &next[0]);

    turn_to(1);
    for (size_t i = 0; i < 2; i++)
        move_and_finish(streams[i], next[i]);
    ck_assert_uint_eq(bfly_server_of(client)->reconnections, 1);
    end(0, 0);
}
END_TEST

START_TEST(a_draining_daemon_answers_what_it_has_taken)
{
    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    await_going_away();
    turn_to(1);
    bfly_chunk chunk = {
        .stream = stream, .samples = samples, .size = SIZE, .flags = BFLY_CHUNK_CLOSE};
    ASSERT_OK(bfly_submit_push(client, &chunk, 1, 0, &test_error));
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_receive(client, -1, &reply, &test_error));
    ck_assert(bfly_reply_frames(reply, 0)->status == BFLY_OK &&
              bfly_reply_frames(reply, 0)->closed);
    bfly_reply_free(reply);
    assert_computes();
    bfly_stream_free(stream);
    end(0, 0);
}
END_TEST

START_TEST(only_streams_that_are_open_on_it_hold_a_draining_daemon)
{
    bfly_stream *stranded = NULL, *closed = NULL, *open = NULL;
    turn_to(1);
    connect_with(PATIENT, 0);
    ASSERT_OK(bfly_stream_open(client, &request, &stranded, &test_error));
    turn_to(0);
    end(1, SIGKILL);
    ASSERT_OK(bfly_stream_open(client, &request, &closed, &test_error));
    ASSERT_OK(bfly_stream_open(client, &request, &open, &test_error));
    bfly_reply *reply = NULL;
    bfly_chunk chunk = {
        .stream = closed, .samples = samples, .size = SIZE, .flags = BFLY_CHUNK_CLOSE};
    ASSERT_OK(bfly_push(&chunk, &reply, &test_error));
    bfly_reply_free(reply);
    bfly_stream_free(closed);
    bfly_stream_free(stranded);

    await_going_away();
    start(1);
    turn_to(1);
    ASSERT_FAILS(bfly_compute(client, &request, samples, SIZE, &reply, &test_error),
                 BFLY_UNAVAILABLE, "stopping");
    bfly_stream_free(open);
    assert_computes();
    ck_assert_uint_eq(bfly_server_of(client)->reconnections, 2);
    end(0, 0);
}
END_TEST

/* ---- Upgrades ---- */

static pid_t pid_in(bfly_reply *reply)
{
    json_t *json = json_loads(reply->json, 0, NULL);
    pid_t pid = (pid_t)json_integer_value(json_object_get(json, "pid"));
    json_decref(json);
    bfly_reply_free(reply);
    return pid;
}

/* Upgrades the first daemon from another client, and gives the process that it was. */
static pid_t upgrade(void)
{
    bfly_options options = {.struct_size = sizeof options, .address = "unix:a"};
    bfly_client *admin = NULL;
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_connect(&options, &admin, &test_error));
    ASSERT_OK(bfly_upgrade(admin, &reply, &test_error));
    bfly_disconnect(admin);
    pid_t predecessor = daemons[0];
    daemons[0] = pid_in(reply);
    return predecessor;
}

/* The notice may come a moment after the upgrade's reply, so this ends by using a request that only
 * the successor answers. */
static pid_t upgrade_and_follow(void)
{
    pid_t predecessor = upgrade();
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_reload(client, NULL, &test_error));
    ASSERT_OK(bfly_report(client, &reply, &test_error));
    ck_assert_int_eq(pid_in(reply), daemons[0]);
    return predecessor;
}

static void await_exit(pid_t process)
{
    int status = -1;
    ck_assert_int_eq(waitpid(process, &status, 0), process);
    ck_assert_int_eq(status, 0);
}

static void freeze(pid_t process)
{
    kill(process, SIGSTOP);
    ck_assert_int_eq(waitpid(process, NULL, WUNTRACED), process);
}

static bfly_stream *open_stream(void)
{
    bfly_stream *stream = NULL;
    ASSERT_OK(bfly_stream_open(client, &request, &stream, &test_error));
    return stream;
}

static bfly_chunk chunk_of(bfly_stream *stream, size_t first, size_t last)
{
    return (bfly_chunk){.stream = stream,
                        .samples = samples + first,
                        .size = (last - first) * sizeof *samples,
                        .flags = last == LENGTH ? BFLY_CHUNK_CLOSE : 0};
}

/* As an event loop would. */
static bfly_reply *receive_tag(uint64_t tag)
{
    struct pollfd watched = {.fd = bfly_descriptor(client), .events = POLLIN};
    bfly_reply *reply = NULL;
    do
        ASSERT_OK(bfly_receive(client, 0, &reply, &test_error));
    while (!reply && poll(&watched, 1, -1) == 1);
    ck_assert(reply && reply->tag == tag);
    return reply;
}

START_TEST(streams_stay_with_a_predecessor_and_new_work_does_not)
{
    uint64_t next[2] = {0, 0};
    bfly_stream *old = open_stream();
    push_range(old, 0, 5000, &next[0]);
    pid_t predecessor = upgrade_and_follow();
    bfly_stream *new = open_stream();
    push_range(new, 0, 3000, &next[1]);
    assert_computes();
    ck_assert(!bfly_server_of(client)->going_away && bfly_server_of(client)->reconnections == 0);

    if (_i == 0)
        push_range(old, 5000, LENGTH, &next[0]);
    else if (_i == 1)
        move_and_finish(old, next[0]);
    else
        bfly_stream_free(old);
    await_exit(predecessor);
    push_range(new, 3000, LENGTH, &next[1]);
    bfly_stream_free(new);
    bfly_stream_free(_i == 0 ? old : NULL);
}
END_TEST

START_TEST(a_push_may_mix_the_streams_of_several_upgrades)
{
    enum {
        COUNT = 3,
        HALF = LENGTH / 2,
        ROOM = 64 << 10
    };
    char model[BFLY_UPLOAD_NAME_SIZE];
    upload(1, model);
    request.model = model;
    bfly_reply_free(expected);
    ASSERT_OK(bfly_compute(client, &request, samples, SIZE, &expected, &test_error));
    int descriptor = bfly_descriptor(client);

    /* The oldest stream uses the newest buffer, and the newest the oldest. */
    bfly_stream *streams[COUNT];
    bfly_buffer *buffers[COUNT];
    pid_t predecessors[COUNT - 1];
    for (size_t i = 0; i < COUNT; i++) {
        if (i > 0)
            predecessors[i - 1] = upgrade_and_follow();
        streams[i] = open_stream();
        ASSERT_OK(
            bfly_buffer_create(client, SIZE + 2 * ROOM, &buffers[COUNT - 1 - i], &test_error));
    }
    bfly_chunk chunks[2][COUNT];
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < COUNT; i++) {
            int16_t *shared = memcpy(bfly_buffer_bytes(buffers[i]), samples, SIZE);
            chunks[half][i] = chunk_of(streams[i], half * HALF, (half + 1) * HALF);
            chunks[half][i].samples = shared + half * HALF;
            chunks[half][i].result = chunks[half][i].context = (char *)shared + SIZE + half * ROOM;
            chunks[half][i].result_size = ROOM;
        }
        ASSERT_OK(bfly_submit_push(client, chunks[half], COUNT, half, &test_error));
    }
    const bfly_array *clip = bfly_reply_array(expected, BFLY_MEL);
    size_t done = 0;
    for (size_t half = 0; half < 2; half++) {
        bfly_reply *reply = receive_tag(half);
        ck_assert(reply->status == BFLY_OK && reply->chunk_count == COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            const bfly_frames *frames = bfly_reply_frames(reply, i);
            ck_assert_msg(frames->status == BFLY_OK, "%s", frames->message);
            ck_assert(frames->stream == streams[i] && frames->context == chunks[half][i].context);
            ck_assert(frames->values == chunks[half][i].result && frames->closed == half);
            ck_assert(memcmp(frames->values, (char *)clip->values + done, frames->size) == 0);
        }
        done += bfly_reply_frames(reply, 0)->size;
        bfly_reply_free(reply);
    }
    ck_assert(done == clip->size && bfly_descriptor(client) == descriptor);
    for (size_t i = 0; i < COUNT; i++) {
        if (i > 0)
            await_exit(predecessors[i - 1]);
        bfly_stream_free(streams[i]);
        bfly_buffer_free(buffers[i]);
    }
}
END_TEST

START_TEST(a_slow_predecessor_does_not_reorder_frames_and_a_lost_one_fails_alone)
{
    bfly_stream *old = open_stream();
    pid_t predecessor = upgrade_and_follow();
    bfly_stream *new = open_stream(), *freed = open_stream();
    freeze(predecessor);
    bfly_chunk mixed[] = {chunk_of(new, 0, 4000), chunk_of(old, 0, 4000), chunk_of(freed, 0, 4000)};
    bfly_chunk later = chunk_of(new, 4000, 8000);
    ASSERT_OK(bfly_submit_push(client, mixed, BFLY_COUNT(mixed), 1, &test_error));
    ASSERT_OK(bfly_submit_push(client, &later, 1, 2, &test_error));
    assert_computes();
    bfly_reply *reply = NULL;
    ASSERT_OK(bfly_receive(client, 50, &reply, &test_error));
    ck_assert_ptr_null(reply);
    bfly_stream_free(freed);

    kill(predecessor, _i ? SIGKILL : SIGCONT);
    reply = receive_tag(1);
    ck_assert(reply->status == BFLY_OK && bfly_reply_frames(reply, 0)->status == BFLY_OK);
    ck_assert_int_eq(bfly_reply_frames(reply, 1)->status, _i ? BFLY_UNAVAILABLE : BFLY_OK);
    ck_assert(!bfly_reply_frames(reply, 2)->stream &&
              bfly_reply_frames(reply, 2)->status == BFLY_CANCELLED);
    uint64_t next_old = bfly_reply_frames(reply, 1)->count,
             next_new = bfly_reply_frames(reply, 0)->count;
    bfly_reply_free(reply);
    reply = receive_tag(2);
    ck_assert_uint_eq(bfly_reply_frames(reply, 0)->first, next_new);
    next_new += bfly_reply_frames(reply, 0)->count;
    bfly_reply_free(reply);

    move_and_finish(old, next_old);
    push_range(new, 8000, LENGTH, &next_new);
    bfly_stream_free(new);
    ck_assert_int_eq(waitpid(predecessor, NULL, 0), predecessor);
}
END_TEST

START_TEST(a_client_may_end_with_parts_of_a_push_owed)
{
    bfly_stream *old = open_stream();
    pid_t predecessor = upgrade_and_follow();
    bfly_stream *new = open_stream();
    bfly_chunk mixed[] = {chunk_of(old, 0, 4000), chunk_of(new, 0, 4000)};
    freeze(predecessor);
    ASSERT_OK(bfly_submit_push(client, mixed, BFLY_COUNT(mixed), 1, &test_error));
    ASSERT_OK(bfly_cancel(client, 1, &test_error));
    bfly_disconnect(client);
    client = NULL;
    kill(predecessor, SIGCONT);
    await_exit(predecessor);
    bfly_stream_free(old);
    bfly_stream_free(new);
}
END_TEST

START_TEST(a_change_that_a_predecessor_refuses_is_repeated)
{
    /* With a reply owed, the client sends without first looking for a notice. */
    ASSERT_OK(bfly_submit(client, &request, samples, SIZE, 1, &test_error));
    pid_t predecessor = upgrade_and_follow();
    assert_expected(receive_tag(1));
    ck_assert_uint_eq(bfly_server_of(client)->reconnections, 1);
    await_exit(predecessor);
}
END_TEST

START_TEST(only_a_client_that_cannot_reconnect_is_told_of_a_handover)
{
    connect_with(_i ? 1 : PATIENT, 0);
    await_exit(upgrade()); /* It closes the idle connection. */
    bfly_reply *reply = NULL;
    for (int i = 0; i < 2; i++)
        bfly_receive(client, 1, &reply, NULL);
    ck_assert_int_eq(bfly_receive(client, 0, &reply, NULL), _i ? BFLY_UNAVAILABLE : BFLY_OK);
    ck_assert_int_eq(bfly_server_of(client)->going_away, _i);
    ck_assert_int_eq(bfly_ping(client, NULL), _i ? BFLY_UNAVAILABLE : BFLY_OK);
}
END_TEST

START_TEST(a_predecessor_serves_while_its_successor_cannot_be_reached)
{
    uint64_t next = 0;
    bfly_stream *old = open_stream();
    pid_t predecessor = upgrade();
    unlink("front");
    push_range(old, 0, 5000, &next);
    assert_computes();
    bfly_stream_free(open_stream());
    turn_to(0);
    ASSERT_OK(bfly_reload(client, NULL, &test_error));
    push_range(old, 5000, LENGTH, &next);
    bfly_stream_free(old);
    await_exit(predecessor);
}
END_TEST

START_TEST(a_predecessor_that_is_stopped_is_going_away)
{
    bfly_stream *old = open_stream();
    pid_t predecessor = upgrade_and_follow();
    kill(predecessor, SIGTERM);
    bfly_reply *reply = NULL;
    while (!bfly_server_of(client)->going_away)
        ASSERT_OK(bfly_receive(client, 1000, &reply, &test_error));
    ck_assert_uint_gt(bfly_server_of(client)->drain_ms, 0);
    move_and_finish(old, 0);
    ck_assert(!bfly_server_of(client)->going_away);
    await_exit(predecessor);
}
END_TEST

START_TEST(work_on_one_connection_keeps_the_others_alive)
{
    end(0, SIGTERM);
    extra_flag = "--idle-timeout=2s";
    start(0);
    bfly_stream *old = open_stream();
    pid_t predecessor = daemons[0];
    kill(predecessor, SIGUSR2);
    while (daemons[0] == predecessor) { /* The upgrade may itself outlast the timeout. */
        bfly_reply *reply = NULL;
        ASSERT_OK(bfly_report(client, &reply, &test_error));
        daemons[0] = pid_in(reply);
        poll(NULL, 0, 10);
    }
    for (int i = 0; i < 50; i++) {
        ASSERT_OK(bfly_ping(client, &test_error));
        poll(NULL, 0, 50);
    }
    uint64_t next = 0;
    push_range(old, 0, LENGTH, &next);
    bfly_stream_free(old);
    await_exit(predecessor);
}
END_TEST

TEST_SUITE(reconnect)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_call_waits_for_a_daemon_to_come_back, 0, 2);
    tcase_add_loop_test(tests, attempts_and_deadlines_bound_a_call, 0, 2);
    tcase_add_test(tests, one_attempt_means_no_reconnection);
    tcase_add_test(tests, pauses_double_and_vary);
    tcase_add_test(tests, a_timeout_ends_its_call_and_the_next_reconnects);
    tcase_add_test(tests, submissions_are_reported_and_the_descriptor_stays);
    tcase_add_test(tests, uploads_and_buffers_follow);
    tcase_add_test(tests, a_broken_stream_is_reported_until_it_is_moved);
    tcase_add_test(tests, streams_hold_a_draining_daemon_until_they_move);
    tcase_add_test(tests, a_draining_daemon_answers_what_it_has_taken);
    tcase_add_test(tests, only_streams_that_are_open_on_it_hold_a_draining_daemon);
    tcase_add_loop_test(tests, streams_stay_with_a_predecessor_and_new_work_does_not, 0, 3);
    tcase_add_test(tests, a_push_may_mix_the_streams_of_several_upgrades);
    tcase_add_loop_test(
        tests, a_slow_predecessor_does_not_reorder_frames_and_a_lost_one_fails_alone, 0, 2);
    tcase_add_test(tests, a_client_may_end_with_parts_of_a_push_owed);
    tcase_add_test(tests, a_change_that_a_predecessor_refuses_is_repeated);
    tcase_add_loop_test(tests, only_a_client_that_cannot_reconnect_is_told_of_a_handover, 0, 2);
    tcase_add_test(tests, a_predecessor_serves_while_its_successor_cannot_be_reached);
    tcase_add_test(tests, a_predecessor_that_is_stopped_is_going_away);
    tcase_add_test(tests, work_on_one_connection_keeps_the_others_alive);
}
