#include "daemon/ops/systemd.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include <systemd/sd-daemon.h>

enum {
    PINGS_PER_PERIOD = 4,
    EXIT_MARGIN_MS = 10000, /* after the drain, for the workers and the catalog to close */
};

bfly_status systemd_take_sockets(inherited_socket sockets[BFLY_MAX_LISTENERS], size_t *count,
                                 bfly_error *error)
{
    *count = 0;
    int passed = sd_listen_fds(1);
    if (passed < 0) {
        errno = -passed;
        return BFLY_FAIL_ERRNO(error, "cannot take the sockets that $LISTEN_FDS announces");
    }
    if (passed > BFLY_MAX_LISTENERS)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "%d sockets were passed; the limit is %d", passed,
                         BFLY_MAX_LISTENERS);

    for (int i = 0; i < passed; i++) {
        int descriptor = SD_LISTEN_FDS_START + i;
        int family = AF_UNSPEC;
        socklen_t size = sizeof family;
        if (sd_is_socket(descriptor, AF_UNSPEC, SOCK_STREAM, 1) <= 0 ||
            getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &size) != 0 ||
            (family != AF_UNIX && family != AF_INET && family != AF_INET6))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "the passed descriptor %d is not a listening Unix or TCP socket: the "
                             "socket unit needs ListenStream= and Accept=no",
                             descriptor);
        sockets[i] = (inherited_socket){descriptor, family};
    }
    *count = (size_t)passed;
    return BFLY_OK;
}

void systemd_ready(void)
{
    sd_notify(0, "READY=1");
}

void systemd_reloading(void)
{
    sd_notify(0, "RELOADING=1");
}

void systemd_stopping(uint64_t drain_ms)
{
    sd_notifyf(0, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64, (drain_ms + EXIT_MARGIN_MS) * 1000);
}

void systemd_status(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bfly_text_clean(text); /* A newline would start another assignment. */
    sd_notifyf(0, "STATUS=%s", text);
}

uint64_t systemd_watchdog_interval_ms(void)
{
    uint64_t period_us = 0;
    if (sd_watchdog_enabled(0, &period_us) <= 0)
        return 0;
    return BFLY_MAX(period_us / 1000 / PINGS_PER_PERIOD, 1);
}

void systemd_watchdog_ping(void)
{
    sd_notify(0, "WATCHDOG=1");
}
