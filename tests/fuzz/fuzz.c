#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

bfly_error fuzz_error;

static char scratch[PATH_MAX];

void fuzz_fail(const char *file, int line, const char *claim)
{
    /* Standard error is closed while fuzzing, because the code under test writes warnings there. */
    printf("%s:%d: untrue: %s\nthe last error: %s\n", file, line, claim, fuzz_error.message);
    fflush(stdout);
    abort();
}

bool fuzz_is_printable(const char *text)
{
    char *clean = strdup(text);
    REQUIRE(clean);
    bfly_text_clean(clean);
    bool same = strcmp(clean, text) == 0;
    free(clean);
    return same;
}

bool fuzz_accepted(bfly_status status, const char *file, int line)
{
    if (status == BFLY_OK)
        return true;
    if (status != fuzz_error.status || status == BFLY_SYSTEM)
        fuzz_fail(file, line, "a refusal has the status of its cause");
    if (!fuzz_error.message[0] || !fuzz_is_printable(fuzz_error.message))
        fuzz_fail(file, line, "a refusal has a printable message");
    return false;
}

fuzz_bytes fuzz_take(fuzz_bytes *input, size_t size)
{
    fuzz_bytes taken = {input->data, BFLY_MIN(size, input->size)};
    input->data += taken.size;
    input->size -= taken.size;
    return taken;
}

uint8_t fuzz_take_byte(fuzz_bytes *input)
{
    return input->size ? *fuzz_take(input, 1).data : 0;
}

fuzz_bytes fuzz_take_until(fuzz_bytes *input, uint8_t separator)
{
    const uint8_t *end = memchr(input->data, separator, input->size);
    fuzz_bytes taken = fuzz_take(input, end ? (size_t)(end - input->data) : input->size);
    fuzz_take(input, 1);
    return taken;
}

char *fuzz_take_text(fuzz_bytes *input, uint8_t separator)
{
    fuzz_bytes taken = fuzz_take_until(input, separator);
    char *text = strndup((const char *)taken.data, taken.size);
    REQUIRE(text);
    return text;
}

void fuzz_write_file(const char *path, fuzz_bytes content)
{
    unlink(path); /* Some file systems flush a file that is truncated and written again. */
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(file >= 0 && write(file, content.data, content.size) == (ssize_t)content.size);
    close(file);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file, (void)kind, (void)place;
    return remove(path);
}

void fuzz_remove(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void remove_scratch(void)
{
    fuzz_remove(scratch);
}

/* libFuzzer's own limit is on the wall's clock, which says little on a busy machine. It ends in
 * good order on SIGUSR1. */
static void stop_after(time_t processor_seconds)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    struct itimerspec when = {.it_value.tv_sec = processor_seconds};
    REQUIRE(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0);
    REQUIRE(timer_settime(timer, 0, &when, NULL) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *temporary = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/bfly-fuzz-XXXXXX",
             temporary && *temporary == '/' ? temporary : "/tmp");
    REQUIRE(mkdtemp(scratch) && chdir(scratch) == 0);
    REQUIRE(atexit(remove_scratch) == 0);
    const char *seconds = getenv("BFLY_FUZZ_SECONDS");
    if (seconds)
        stop_after(strtol(seconds, NULL, 10));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one((fuzz_bytes){data, size});
    return 0;
}
