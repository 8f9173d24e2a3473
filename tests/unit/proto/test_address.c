#include <stdlib.h>

#include "proto/address.h"
#include "tests/unit/runner.h"

static const struct {
    const char *text, *canonical, *place;
    int port; /* -1 for a path */
} good[] = {
    {"unix:/run/a b.sock", "unix:/run/a b.sock", "/run/a b.sock", -1},
    {"/run/x:1", "unix:/run/x:1", "/run/x:1", -1},
    {"./s", "unix:./s", "./s", -1},
    {"tcp:127.0.0.1:0", "tcp:127.0.0.1:0", "127.0.0.1", 0},
    {"tcp:localhost:65535", "tcp:localhost:65535", "localhost", 65535},
    {"tcp:[::1]:080", "tcp:[::1]:80", "::1", 80},
};

START_TEST(parses_and_formats)
{
    bfly_address address;
    char text[BFLY_ADDRESS_TEXT_SIZE];
    ASSERT_OK(bfly_address_parse(good[_i].text, &address, &test_error));
    ck_assert_str_eq(address.is_tcp ? address.host : address.path, good[_i].place);
    ck_assert_int_eq(address.is_tcp ? address.port : -1, good[_i].port);
    bfly_address_format(&address, text);
    ck_assert_str_eq(text, good[_i].canonical);
}
END_TEST

static const struct {
    const char *text, *cause;
} bad[] = {
    {"", "not an address"},
    {"localhost:80", "tcp:HOST:PORT"},
    {"unix:", "needs a path"},
    {"tcp:", "a host and a port"},
    {"tcp:80", "a host and a port"},
    {"tcp::80", "a host and a port"},
    {"tcp://localhost:80", "a host and a port"},
    {"tcp:[::1", "a host and a port"},
    {"tcp:[::1]80", "a host and a port"},
    {"tcp:::1:80", "brackets"},
    {"tcp:localhost:", "port must be"},
    {"tcp:localhost:-1", "port must be"},
    {"tcp:localhost:80x", "port must be"},
    {"tcp:localhost:65536", "port must be"},
    {"tcp:localhost:18446744073709551696", "port must be"},
};

START_TEST(names_the_fault)
{
    bfly_address address;
    ASSERT_FAILS(bfly_address_parse(bad[_i].text, &address, &test_error), BFLY_INVALID,
                 bad[_i].cause);
}
END_TEST

START_TEST(never_cuts_a_path_short)
{
    bfly_address address;
    char path[sizeof address.path + 1] = {0};
    memset(path, '/', 107);
    ASSERT_OK(bfly_address_parse(path, &address, &test_error));
    ck_assert_str_eq(address.path, path);
    setenv("XDG_RUNTIME_DIR", path, 1);
    ck_assert(!bfly_address_of_user(&address));
    path[107] = 's';
    ASSERT_FAILS(bfly_address_parse(path, &address, &test_error), BFLY_INVALID, "107 bytes");
}
END_TEST

START_TEST(finds_the_socket_of_the_user)
{
    bfly_address address;
    setenv("XDG_RUNTIME_DIR", "/run/user/7", 1);
    ck_assert(bfly_address_of_user(&address));
    ck_assert_str_eq(address.path, "/run/user/7/bfly/bfly.sock");
    setenv("XDG_RUNTIME_DIR", "relative", 1);
    ck_assert(!bfly_address_of_user(&address));
    unsetenv("XDG_RUNTIME_DIR");
    ck_assert(!bfly_address_of_user(&address));
}
END_TEST

TEST_SUITE(address)
{
    tcase_add_loop_test(tests, parses_and_formats, 0, BFLY_COUNT(good));
    tcase_add_loop_test(tests, names_the_fault, 0, BFLY_COUNT(bad));
    tcase_add_test(tests, never_cuts_a_path_short);
    tcase_add_test(tests, finds_the_socket_of_the_user);
}
