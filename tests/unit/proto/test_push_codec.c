/* Push and Pushed have a codec of their own, which must agree with nanopb's on any bytes. */
#include <pb_decode.h>
#include <pb_encode.h>

#include "proto/wire.h"
#include "tests/unit/runner.h"

enum {
    ROUNDS = 20000
};

typedef union message {
    bfly_v1_Request request;
    bfly_v1_Reply reply;
} message;

static uint64_t seed;

/* Of any length, and often 0. */
static uint64_t number(void)
{
    uint64_t shift = test_random(&seed) % 96;
    return shift < 64 ? test_random(&seed) >> shift : 0;
}

static pb_size_t count(size_t most)
{
    return (pb_size_t)(test_random(&seed) % 200 ? test_random(&seed) % 3 : most);
}

static void make_request(bfly_v1_Request *request)
{
    *request =
        (bfly_v1_Request){number(), (uint32_t)number(), .which_body = bfly_v1_Request_push_tag};
    bfly_v1_Push *push = &request->body.push;
    push->chunks_count = count(BFLY_MAX_CHUNKS);
    for (pb_size_t i = 0; i < push->chunks_count; i++) {
        bfly_v1_Span span = {(uint32_t)number(), number(), number()};
        push->chunks[i] = (bfly_v1_Chunk){(uint32_t)number(), number(),  number(),  !number(),
                                          !number(),          !number(), !number(), number(),
                                          !number(),          span,      !number(), span};
    }
}

static void make_reply(bfly_v1_Reply *reply)
{
    *reply = (bfly_v1_Reply){.id = number(), .which_body = bfly_v1_Reply_pushed_tag};
    bfly_v1_Pushed *pushed = &reply->body.pushed;
    *pushed = (bfly_v1_Pushed){
        .results_count = count(BFLY_MAX_CHUNKS),
        .messages_count = count(2),
        .messages = {"a cause", ""},
        .origins_count = count(2),
        .origins = {{.model_name = "m", .model_version = 3}},
        .queue_us = (uint32_t)number(),
        .compute_us = (uint32_t)number(),
        .bytes_read_back = number(),
    };
    for (pb_size_t i = 0; i < pushed->results_count; i++)
        pushed->results[i] = (bfly_v1_ChunkResult){
            (uint32_t)number(), (bfly_v1_Status)(number() % BFLY_STATUS_COUNT),
            (uint32_t)number(), (uint32_t)number(),
            number(),           (uint32_t)number(),
            number(),           (uint32_t)number(),
            number(),           number(),
            !number(),          !number(),
            !number(),          number(),
            (uint32_t)number()};
}

static size_t nanopb_encode(const pb_msgdesc_t *fields, const message *from, uint8_t *bytes)
{
    pb_ostream_t stream = pb_ostream_from_buffer(bytes, BFLY_MAX_HEADER);
    return pb_encode(&stream, fields, from) ? stream.bytes_written : SIZE_MAX;
}

/* Returns what went wrong, if anything. Messages are compared by way of their encoding. */
static const char *try_one(bool is_reply, int *accepted)
{
    static message made, ours, theirs;
    static uint8_t head[BFLY_MAX_HEAD], expected[BFLY_MAX_HEADER], got[BFLY_MAX_HEADER];
    const pb_msgdesc_t *fields = is_reply ? bfly_v1_Reply_fields : bfly_v1_Request_fields;
    uint8_t *header = head + BFLY_PREFIX_SIZE;
    if (is_reply)
        make_reply(&made.reply);
    else
        make_request(&made.request);
    size_t size = (is_reply ? bfly_reply_encode(&made.reply, 0, head)
                            : bfly_request_encode(&made.request, 0, head)) -
                  BFLY_PREFIX_SIZE;
    if (size == 0 || size != nanopb_encode(fields, &made, expected) ||
        memcmp(header, expected, size) != 0)
        return "the encodings differ";

    for (uint64_t damage = test_random(&seed) % 3; damage > 0; damage--)
        header[test_random(&seed) % size] ^= (uint8_t)(1 << test_random(&seed) % 8);
    pb_istream_t stream = pb_istream_from_buffer(header, size);
    bool valid = pb_decode(&stream, fields, &theirs);
    bfly_status status = is_reply ? bfly_reply_decode(header, size, &ours.reply, NULL)
                                  : bfly_request_decode(header, size, &ours.request, NULL);
    if (valid != (status == BFLY_OK))
        return "only one accepts the bytes";
    if (!valid)
        return NULL;
    ++*accepted;
    size = nanopb_encode(fields, &theirs, expected);
    bool same = size == nanopb_encode(fields, &ours, got) && memcmp(got, expected, size) == 0;
    return same ? NULL : "the decoded messages differ";
}

START_TEST(it_agrees_with_nanopb_on_whole_and_damaged_messages)
{
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const char *fault = try_one(_i, &accepted);
        if (fault)
            ck_abort_msg("%s in round %d", fault, round);
    }
    ck_assert(accepted > ROUNDS / 3 && accepted < ROUNDS);
}
END_TEST

TEST_SUITE(push_codec)
{
    tcase_add_loop_test(tests, it_agrees_with_nanopb_on_whole_and_damaged_messages, 0, 2);
}
