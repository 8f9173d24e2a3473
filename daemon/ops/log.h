/* The daemon's log, on standard error. Everything is safe from any thread.
 *
 * A message becomes exactly one line, written with one system call and cleaned of control
 * characters, so a client's text may be logged as it came. errno is left as it was. */
#ifndef BFLY_DAEMON_OPS_LOG_H
#define BFLY_DAEMON_OPS_LOG_H

#include <stdint.h>

#include "core/base/status.h"

typedef enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_COUNT,
} log_level;

/* Lines less urgent than `level` are dropped. It starts as LOG_LEVEL_INFO. */
void log_set_level(log_level level);

void log_line(log_level level, const char *format, ...) BFLY_PRINTF(2);

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_LEVEL_DEBUG, __VA_ARGS__)

enum {
    LOG_BURST_LINES = 20,
    LOG_BURST_MS = 10000,
};

/* Keeps peers from flooding the log. It starts zeroed. */
typedef struct log_limiter {
    uint64_t burst_start_ms;
    uint64_t dropped;
    unsigned written;
} log_limiter;

/* Logs at most LOG_BURST_LINES in LOG_BURST_MS; the next line that passes tells how many were
 * dropped. `now_ms` is a steady clock, such as uv_now(), of any loop. */
void log_limited(log_limiter *limiter, uint64_t now_ms, log_level level, const char *format, ...)
    BFLY_PRINTF(4);

#endif
