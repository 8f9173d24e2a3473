#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/ops/log.h"
#include "tests/unit/runner.h"

static int real_stderr;

static void capture(void)
{
    real_stderr = dup(STDERR_FILENO);
    int file = memfd_create("log", 0);
    dup2(file, STDERR_FILENO);
    close(file);
}

static void release(void)
{
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    log_set_level(LOG_LEVEL_INFO);
}

static const char *logged(void)
{
    static char text[4096];
    ssize_t size = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    ck_assert_int_ge(size, 0);
    text[size] = '\0';
    return text;
}

START_TEST(drops_lines_under_the_level)
{
    log_debug("hidden");
    log_info("%d workers", 2);
    log_set_level(LOG_LEVEL_WARNING);
    log_info("hidden");
    errno = EXDEV;
    log_warning("shown");
    ck_assert_int_eq(errno, EXDEV);
    ck_assert_str_eq(logged(), "bflyd: 2 workers\nbflyd: warning: shown\n");
}
END_TEST

START_TEST(keeps_any_text_on_one_line)
{
    log_info("%s", "a\r\n<0>b\x1b[2J\xff caf\xc3\xa9");
    ck_assert_str_eq(logged(), "bflyd: a?\?<0>b?[2J? caf\xc3\xa9\n");

    size_t before = strlen(logged());
    log_info("%9000s", "");
    const char *line = logged() + before;
    ck_assert_uint_eq(strlen(line), 1024);
    ck_assert_ptr_eq(strchr(line, '\n'), line + 1023);
}
END_TEST

START_TEST(marks_priorities_only_for_the_journal_itself)
{
    setenv("JOURNAL_STREAM", "1:1", 1);
    log_error("elsewhere");
    struct stat file;
    ck_assert_int_eq(fstat(STDERR_FILENO, &file), 0);
    char identity[48];
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    setenv("JOURNAL_STREAM", identity, 1);
    log_error("bad");
    log_info("fine");
    ck_assert_str_eq(logged(), "bflyd: error: elsewhere\n<3>bad\n<6>fine\n");
}
END_TEST

START_TEST(limits_a_flood_and_counts_what_it_dropped)
{
    log_limiter limiter = {0};
    for (int i = 0; i < LOG_BURST_LINES + 7; i++)
        log_limited(&limiter, 500 + i, LOG_LEVEL_INFO, "x");
    size_t burst = LOG_BURST_LINES * strlen("bflyd: x\n");
    ck_assert_uint_eq(strlen(logged()), burst);
    log_limited(&limiter, 500 + LOG_BURST_MS, LOG_LEVEL_INFO, "y");
    ck_assert_str_eq(logged() + burst, "bflyd: 7 lines about clients were dropped\nbflyd: y\n");
}
END_TEST

TEST_SUITE(log)
{
    tcase_add_checked_fixture(tests, capture, release);
    tcase_add_test(tests, drops_lines_under_the_level);
    tcase_add_test(tests, keeps_any_text_on_one_line);
    tcase_add_test(tests, marks_priorities_only_for_the_journal_itself);
    tcase_add_test(tests, limits_a_flood_and_counts_what_it_dropped);
}
