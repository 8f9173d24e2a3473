#include "proto/wire.h"
#include "tests/unit/runner.h"

/* Request 7, a ping, announcing 0x0102030405 bytes: written out from the two specifications. */
static const uint8_t ping[] = {'B', 'F', 'L', 'Y', 1, 0, 4,    0, 5,    4,
                               3,   2,   1,   0,   0, 0, 0x08, 7, 0x22, 0};

START_TEST(writes_and_reads_the_documented_bytes)
{
    static uint8_t head[BFLY_MAX_HEAD];
    bfly_v1_Request request = {.id = 7, .which_body = bfly_v1_Request_ping_tag};
    ck_assert_uint_eq(bfly_request_encode(&request, 0x0102030405, head), sizeof ping);
    ck_assert_mem_eq(head, ping, sizeof ping);

    bfly_prefix prefix;
    ASSERT_OK(bfly_prefix_decode(ping, &prefix, &test_error));
    ck_assert_uint_eq(prefix.header_size, 4);
    ck_assert_uint_eq(prefix.payload_size, 0x0102030405);
}
END_TEST

START_TEST(refuses_another_magic_or_version)
{
    bfly_prefix prefix;
    ASSERT_FAILS(bfly_prefix_decode((const uint8_t *)"GET / HTTP/1.1\r\n", &prefix, &test_error),
                 BFLY_PROTOCOL, "magic");
    const uint8_t later[BFLY_PREFIX_SIZE] = {'B', 'F', 'L', 'Y', 2};
    ASSERT_FAILS(bfly_prefix_decode(later, &prefix, &test_error), BFLY_UNSUPPORTED, "version 2");
}
END_TEST

START_TEST(keeps_the_id_of_a_damaged_header)
{
    bfly_v1_Request request;
    ASSERT_FAILS(bfly_request_decode(ping + BFLY_PREFIX_SIZE, 3, &request, &test_error),
                 BFLY_PROTOCOL, "bfly.v1.Request");
    ck_assert_uint_eq(request.id, 7);
}
END_TEST

TEST_SUITE(wire)
{
    tcase_add_test(tests, writes_and_reads_the_documented_bytes);
    tcase_add_test(tests, refuses_another_magic_or_version);
    tcase_add_test(tests, keeps_the_id_of_a_damaged_header);
}
