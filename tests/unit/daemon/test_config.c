#include <ftw.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/ops/config.h"
#include "daemon/ops/cpu_count.h"
#include "tests/unit/runner.h"

#define ARGUMENTS(...) ((char *const[]){"bflyd", __VA_ARGS__, NULL})
#define FIFTY "01234567890123456789012345678901234567890123456789"
#define SECRET(digit) digit FIFTY "0123456789012"

static char folder[PATH_MAX];
static daemon_config config;
static command_line line;
static uint64_t pretended_cpus; /* 0 for the machine's own */

__typeof__(usable_cpu_count) __real_usable_cpu_count, __wrap_usable_cpu_count;

uint64_t __wrap_usable_cpu_count(void)
{
    return pretended_cpus ? pretended_cpus : __real_usable_cpu_count();
}

static void enter_folder(void)
{
    char name[] = "/tmp/bfly-config-XXXXXX";
    ck_assert(mkdtemp(name) && realpath(name, folder) && chdir(folder) == 0);
    ck_assert_int_eq(mkdir("etc", 0700), 0);
    pretended_cpus = 0;
    setenv("HOME", "/home/user", 1);
    unsetenv("XDG_STATE_HOME");
    unsetenv("STATE_DIRECTORY");
    unsetenv("CREDENTIALS_DIRECTORY");
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static bfly_status parse(char *const *arguments)
{
    int count = 0;
    while (arguments[count])
        count++;
    return command_line_parse(count, arguments, &line, &test_error);
}

static bfly_status load(char *const *arguments)
{
    ASSERT_OK(parse(arguments));
    return config_load(&line, &config, &test_error);
}

static bfly_status load_text(const char *text)
{
    write_file("etc/b.conf", text);
    return load(ARGUMENTS("--config", "etc/b.conf"));
}

static const char *const same_file[] = {
    "workers = 3\nstate_dir = /d\xc3\xa9j\xc3\xa0 vu#1\nidle_timeout = 90s\n",
    "\xef\xbb\xbf  workers=3\r\n\r\nstate_dir = /d\xc3\xa9j\xc3\xa0 vu#1 \r\nidle_timeout = 1.5min",
    "workers = 3\rstate_dir = /d\xc3\xa9j\xc3\xa0 vu#1\ridle_timeout = 90s\r",
    "[bflyd] # all\n\tworkers = '3' ; it's\n  state-dir = \"/d\xc3\xa9j\xc3\xa0 vu#1\" # \"b\"\n"
    "; " FIFTY FIFTY FIFTY FIFTY FIFTY "\n    idle_timeout = 90000 ms\t#" FIFTY FIFTY FIFTY FIFTY,
};

START_TEST(reads_a_file_however_it_was_saved)
{
    ASSERT_OK(load_text(same_file[_i]));
    ck_assert_uint_eq(config.workers, 3);
    ck_assert_str_eq(config.state_dir, "/d\xc3\xa9j\xc3\xa0 vu#1");
    ck_assert_uint_eq(config.idle_timeout_ms, 90000);
}
END_TEST

START_TEST(reads_every_type)
{
    ASSERT_OK(load_text("memory_limit = 1.5GiB\nmax_payload = 2MB\nmin_upload_rate = 8KiB/s\n"
                        "socket_mode = 640\nadmin_group = root\nlog_level = DEBUG\n"
                        "drain_timeout = 0\nwrite_timeout = 0.1s\nstate_dir = \"~/a # b\"\n"
                        "metrics_listen = tcp:[::1]:9400\n"));
    ck_assert_uint_eq(config.memory_limit, 1610612736);
    ck_assert_uint_eq(config.max_payload, 2000000);
    ck_assert_uint_eq(config.min_upload_rate, 8192);
    ck_assert_uint_eq(config.socket_mode, 0640);
    ck_assert_uint_eq(config.admin_group, 0);
    ck_assert_int_eq(config.log_level, LOG_LEVEL_DEBUG);
    ck_assert_uint_eq(config.drain_timeout_ms, 0);
    ck_assert_uint_eq(config.write_timeout_ms, 100);
    ck_assert_str_eq(config.state_dir, "/home/user/a # b");
    ck_assert_uint_eq(config.metrics_listen.items[0].port, 9400);

    daemon_config first = config;
    FILE *printed = fopen("printed.conf", "w");
    config_print(&config, printed);
    fclose(printed);
    ASSERT_OK(load(ARGUMENTS("--config=printed.conf")));
    ck_assert_mem_eq(&config, &first, sizeof config);
}
END_TEST

static const struct {
    const char *text, *message;
} bad_files[] = {
    {"\n# c\nwokers = 2", "b.conf:3: unknown option \"wokers\"; did you mean \"workers\"?"},
    {"memory = 1GiB", "did you mean \"memory_limit\"?"},
    {"idle_timeout_ms = 5", "did you mean \"idle_timeout\"?"},
    {"banana = 1", "`bflyd --help` lists them"},
    {"\r\nworkers\r\nfoo = 1", "b.conf:2: expected \"option = value\""},
    {"[server]\nworkers = 1", "b.conf:2: workers is in the unknown section [server]"},
    {"\nstate_dir = /" FIFTY FIFTY FIFTY FIFTY, "b.conf:2: the line is too long"},
    {"workers = 1\nworkers = 2", "b.conf:2: workers was already set on line 1"},
    {"workers =", "b.conf:1: workers: a value is needed"},
    {"workers = 0", "a whole number from 1 to 256, not \"0\""},
    {"workers = 257", "from 1 to 256"},
    {"workers = -1", "from 1 to 256"},
    {"workers = 2.5", "from 1 to 256"},
    {"workers = 0x2", "from 1 to 256"},
    {"loops = 0", "b.conf:1: loops: expected a whole number from 1 to 64, not \"0\""},
    {"loops = 65", "from 1 to 64"},
    {"max_work = 18446744073709551617", "a whole number"},
    {"idle_timeout = 30", "a time with its unit"},
    {"memory_limit = 1,5GiB", "a size"},
    {"socket_mode = 0999", "an octal mode from 0 to 0777"},
    {"state_dir = \"/a", "quote is not closed"},
    {"log_level = loud", "error, warning, info or debug"},
    {"admin_group = no such group", "there is no group"},
    {"listen = localhost:80", "is not an address"},
    {"listen = /a\nlisten = unix:/a", "b.conf:2: listen: unix:/a is given twice"},
    {"metrics_listen = unix:/a", "expected tcp:HOST:PORT"},
    {"key = absent", "etc/absent does not exist"},
    {"key = admin:" SECRET("a"), "not the key itself"},
};

START_TEST(names_the_line_and_the_cause)
{
    ASSERT_FAILS(load_text(bad_files[_i].text), BFLY_INVALID, bad_files[_i].message);
}
END_TEST

START_TEST(refuses_what_is_not_a_text_file)
{
    ASSERT_FAILS(load(ARGUMENTS("--config", "absent")), BFLY_SYSTEM, "absent: No such file");
    ASSERT_FAILS(load(ARGUMENTS("--config", "etc")), BFLY_SYSTEM, "Is a directory");
    ASSERT_FAILS(load(ARGUMENTS("--config", "/dev/zero")), BFLY_INVALID, "binary or UTF-16");
}
END_TEST

START_TEST(checks_flags_without_reading_files)
{
    ASSERT_OK(parse(ARGUMENTS("--key", "absent", "--check-config", "--private-fd=3")));
    ck_assert_int_eq(line.action, ACTION_CHECK_CONFIG);
    ck_assert_int_eq(line.private_fd, 3);
    ASSERT_FAILS(parse(ARGUMENTS("--workers", "many")), BFLY_INVALID, "--workers: expected");
    ASSERT_FAILS(parse(ARGUMENTS("--key", "--help")), BFLY_INVALID, "--key needs a value");
    ASSERT_FAILS(parse(ARGUMENTS("--config")), BFLY_INVALID, "--config needs a value");
    ASSERT_FAILS(parse(ARGUMENTS("--version=1")), BFLY_INVALID, "takes no value");
    ASSERT_FAILS(parse(ARGUMENTS("--lisen", "/a")), BFLY_INVALID, "did you mean \"listen\"?");
    ASSERT_FAILS(parse(ARGUMENTS("b.conf")), BFLY_INVALID, "unexpected argument \"b.conf\"");
    ASSERT_FAILS(parse(ARGUMENTS("--private-fd", "-1")), BFLY_INVALID, "descriptor's number");
}
END_TEST

START_TEST(puts_flags_over_the_file)
{
    ASSERT_OK(load_text("workers = 3\nmax_streams = 5\nlisten = /a\nlisten = /b\nlisten = /c"));
    ck_assert_uint_eq(config.listen.count, 3);
    ASSERT_OK(load(ARGUMENTS("--workers=4", "--listen", "/d", "--config", "etc/b.conf", "--listen",
                             "tcp:localhost:0")));
    ck_assert_uint_eq(config.workers, 4);
    ck_assert_uint_eq(config.max_streams, 5);
    ck_assert_uint_eq(config.listen.count, 2);
    ck_assert_str_eq(config.listen.items[0].path, "/d");
}
END_TEST

START_TEST(finds_relative_paths)
{
    write_file("k", "serve:" SECRET("1"));
    write_file("etc/k", "admin:" SECRET("1"));
    ASSERT_OK(load_text("key = k\nstate_dir = s\nlisten = unix:u"));
    ck_assert_int_eq(config.keys.items[0].role, BFLY_ROLE_ADMIN);
    ck_assert_str_eq(config.state_dir + strlen(folder), "/etc/s");
    ck_assert_str_eq(config.listen.items[0].path + strlen(folder), "/etc/u");

    ASSERT_OK(load(ARGUMENTS("--key", "k", "--state-dir", "s")));
    ck_assert_int_eq(config.keys.items[0].role, BFLY_ROLE_SERVE);
    ck_assert_str_eq(config.state_dir + strlen(folder), "/s");
    ASSERT_FAILS(load(ARGUMENTS("--key", "k", "--key", "etc/k")), BFLY_INVALID, "both roles");

    setenv("CREDENTIALS_DIRECTORY", folder, 1);
    ASSERT_OK(load_text("key = k"));
    ck_assert_int_eq(config.keys.items[0].role, BFLY_ROLE_SERVE);
}
END_TEST

START_TEST(takes_defaults_from_the_environment)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    setenv("XDG_STATE_HOME", "relative", 1);
    ASSERT_OK(load_text(""));
    ck_assert_uint_eq(config.workers, 1);
    ck_assert_uint_eq(config.listen.count, 0);
    ck_assert_str_eq(config.state_dir, "/home/user/.local/state/bfly");
    setenv("XDG_STATE_HOME", "/state", 1);
    ASSERT_OK(load_text(""));
    ck_assert_str_eq(config.state_dir, "/state/bfly");
    setenv("STATE_DIRECTORY", "/var/lib/bfly:/var/lib/other", 1);
    ASSERT_OK(load_text(""));
    ck_assert_str_eq(config.state_dir, "/var/lib/bfly");
}
END_TEST

static const struct {
    uint64_t cpus;
    const char *text;
    uint64_t workers, loops;
} thread_counts[] = {
    {1, "", 1, 1},
    {3, "", 3, 1},
    {4, "", 4, 2},
    {31, "", 31, 15},
    {34, "", 34, 16},
    {1000, "", BFLY_MAX_WORKERS, 16},
    {16, "workers = 3", 3, 3},
    {4, "workers = 32", 32, 2},
    {16, "loops = 1", 16, 1},
    {2, "workers = 1\nloops = 64", 1, CONFIG_MAX_LOOPS},
};

START_TEST(fits_the_threads_to_the_cpus_unless_told)
{
    pretended_cpus = thread_counts[_i].cpus;
    ASSERT_OK(load_text(thread_counts[_i].text));
    ck_assert_uint_eq(config.workers, thread_counts[_i].workers);
    ck_assert_uint_eq(config.loops, thread_counts[_i].loops);
}
END_TEST

START_TEST(finds_the_least_quota_among_ancestors)
{
    write_file("etc/cpu.max", "max 100000\n");
    ck_assert_uint_eq(cgroup_cpu_quota(folder, "/etc"), UINT64_MAX);
    write_file("cpu.cfs_quota_us", "400000\n");
    write_file("cpu.cfs_period_us", "100000\n");
    ck_assert_uint_eq(cgroup_cpu_quota(folder, "/"), 4);
    write_file("etc/cpu.max", "250000 100000\n");
    ck_assert_uint_eq(cgroup_cpu_quota(folder, "/etc/bflyd.service"), 3);
}
END_TEST

START_TEST(merges_only_what_a_reload_can_change)
{
    char names[64];
    ASSERT_OK(load_text("workers = 1\nlisten = /a\nmax_streams = 1"));
    daemon_config running = config;
    ASSERT_OK(load_text("workers = 1\nlisten = unix:/a\nmax_streams = 2"));
    ck_assert(!config_merge(&running, &config, names, sizeof names));
    ck_assert_uint_eq(running.max_streams, 2);

    ASSERT_OK(load_text("workers = 2\nloops = 1\nlisten = /b"));
    ck_assert(config_merge(&running, &config, names, sizeof names));
    ck_assert_str_eq(names, "listen, workers");
    ck_assert_uint_eq(running.workers, 1);
    ck_assert_uint_eq(running.max_streams, BFLY_DEFAULT_STREAMS);
}
END_TEST

START_TEST(keeps_its_loops_until_a_restart)
{
    char names[64];
    ASSERT_OK(load(ARGUMENTS("--loops", "2")));
    daemon_config running = config;
    ASSERT_OK(load(ARGUMENTS("--loops", "3")));
    ck_assert(config_merge(&running, &config, names, sizeof names));
    ck_assert_str_eq(names, "loops");
    ck_assert_uint_eq(running.loops, 2);
}
END_TEST

TEST_SUITE(config)
{
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    tcase_add_loop_test(tests, reads_a_file_however_it_was_saved, 0, BFLY_COUNT(same_file));
    tcase_add_test(tests, reads_every_type);
    tcase_add_loop_test(tests, names_the_line_and_the_cause, 0, BFLY_COUNT(bad_files));
    tcase_add_test(tests, refuses_what_is_not_a_text_file);
    tcase_add_test(tests, checks_flags_without_reading_files);
    tcase_add_test(tests, puts_flags_over_the_file);
    tcase_add_test(tests, finds_relative_paths);
    tcase_add_test(tests, takes_defaults_from_the_environment);
    tcase_add_loop_test(tests, fits_the_threads_to_the_cpus_unless_told, 0,
                        BFLY_COUNT(thread_counts));
    tcase_add_test(tests, finds_the_least_quota_among_ancestors);
    tcase_add_test(tests, merges_only_what_a_reload_can_change);
    tcase_add_test(tests, keeps_its_loops_until_a_restart);
}
