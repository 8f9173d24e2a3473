/* The progress bar's layout, as a terminal of each width receives it. */
#include <pty.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/progress.h"
#include "tests/unit/runner.h"

static const char job_text[] = "step 99999999/100000000, loss -1.23e-105, a phase with a long name";

/* The line without the codes around it. It lasts until the next call. */
static const char *drawn(int columns, const char *text, const char *time_left)
{
    int screen;
    int terminal;
    struct winsize window = {.ws_row = 24, .ws_col = (unsigned short)columns};
    ck_assert_int_eq(openpty(&screen, &terminal, NULL, NULL, &window), 0);
    setenv("TERM", "xterm", 1);
    int saved = dup(STDERR_FILENO);
    dup2(terminal, STDERR_FILENO);
    progress_show_timed(0.5, text, time_left);
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(terminal);

    static char line[512];
    size_t length = 0;
    for (ssize_t count; (count = read(screen, line + length, sizeof line - 1 - length)) > 0;)
        length += (size_t)count;
    close(screen);
    line[length] = '\0';
    ck_assert_uint_ge(length, 4);
    ck_assert_int_eq(line[0], '\r');
    ck_assert_str_eq(line + length - 3, "\033[K");
    line[length - 3] = '\0';
    return line + 1;
}

START_TEST(the_time_left_is_whole_at_every_width_that_can_hold_it)
{
    const char ending[] = "277777h46m left";
    for (int columns = 1; columns <= 300; columns++) {
        const char *line = drawn(columns, job_text, "277777h46m");
        ck_assert_int_lt(strlen(line), columns);
        if (columns >= (int)sizeof ending)
            ck_assert_str_eq(line + strlen(line) - strlen(ending), ending);
    }
}
END_TEST

START_TEST(the_bar_gives_way_first_and_then_whole_items)
{
    const char *text = "50 of 100, 12 failed";
    ck_assert_str_eq(drawn(80, text, "0:01:40"),
                     "[############............]  50%  50 of 100, 12 failed, 0:01:40 left");
    ck_assert_str_eq(drawn(48, text, "0:01:40"), "[##..]  50%  50 of 100, 12 failed, 0:01:40 left");
    ck_assert_str_eq(drawn(47, text, "0:01:40"), "[#######.......]  50%  50 of 100, 0:01:40 left");
    ck_assert_str_eq(drawn(26, text, "0:01:40"), "[##..]  50%  0:01:40 left");
    ck_assert_str_eq(drawn(25, text, "0:01:40"), "0:01:40 left");
}
END_TEST

START_TEST(a_name_is_cut_anywhere_but_a_number_is_not)
{
    ck_assert_str_eq(drawn(30, "uploading handset/a.wav", ""), "[##..]  50%  uploading handse");
    ck_assert_str_eq(drawn(26, "step 50000/100000", ""), "[###...]  50%  step 50000");
}
END_TEST

TEST_SUITE(progress)
{
    tcase_add_test(tests, the_time_left_is_whole_at_every_width_that_can_hold_it);
    tcase_add_test(tests, the_bar_gives_way_first_and_then_whole_items);
    tcase_add_test(tests, a_name_is_cut_anywhere_but_a_number_is_not);
}
