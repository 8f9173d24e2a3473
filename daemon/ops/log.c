#include "daemon/ops/log.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LINE_SIZE = 1024 /* under PIPE_BUF, so that threads' lines never mix */
};

static const struct {
    const char *journal_prefix; /* a syslog priority */
    const char *plain_prefix;
} levels[LOG_LEVEL_COUNT] = {
    [LOG_LEVEL_ERROR] = {"<3>", "bflyd: error: "},
    [LOG_LEVEL_WARNING] = {"<4>", "bflyd: warning: "},
    [LOG_LEVEL_INFO] = {"<6>", "bflyd: "},
    [LOG_LEVEL_DEBUG] = {"<7>", "bflyd: debug: "},
};

/* Process-wide, as standard error is. */
static _Atomic log_level threshold = LOG_LEVEL_INFO;

void log_set_level(log_level level)
{
    threshold = level;
}

/* The variable is inherited across redirections, so it must be compared with the descriptor. */
static bool writes_to_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    if (!journal || fstat(STDERR_FILENO, &file) != 0)
        return false;
    char identity[48];
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(journal, identity) == 0;
}

__attribute__((format(printf, 2, 0))) static void write_line(log_level level, const char *format,
                                                             va_list arguments)
{
    int saved_errno = errno;
    char line[LINE_SIZE];
    bfly_text_copy(line, sizeof line,
                   writes_to_journal() ? levels[level].journal_prefix : levels[level].plain_prefix);
    size_t size = strlen(line);
    vsnprintf(line + size, sizeof line - size, format, arguments);
    bfly_text_clean(line);
    size = strlen(line);
    line[size++] = '\n';
    while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
}

void log_line(log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

void log_limited(log_limiter *limiter, uint64_t now_ms, log_level level, const char *format, ...)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (level > threshold)
        return;
    uint64_t dropped = 0;
    pthread_mutex_lock(&lock);
    if (limiter->written == 0 || now_ms >= limiter->burst_start_ms + LOG_BURST_MS) {
        dropped = limiter->dropped;
        *limiter = (log_limiter){.burst_start_ms = now_ms};
    }
    bool passes = limiter->written < LOG_BURST_LINES;
    limiter->written += passes;
    limiter->dropped += !passes;
    pthread_mutex_unlock(&lock);

    if (dropped > 0)
        log_line(level, "%" PRIu64 " lines about clients were dropped", dropped);
    if (!passes)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}
