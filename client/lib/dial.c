#include "client/lib/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/lib/wait.h"
#include "core/base/limits.h"

void bfly_socket_widen(int descriptor)
{
    int size = (int)BFLY_MIB; /* The kernel lowers it to what it allows. */
    setsockopt(descriptor, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
}

/* The connect functions return 0 or an errno. */
static int connect_unix(const char *path, int64_t deadline, int *descriptor)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    bfly_text_copy(name.sun_path, sizeof name.sun_path, path);
    int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (opened < 0)
        return errno;

    /* Only a blocking connect waits for room in a Unix listener's queue. */
    int cause = EINTR;
    while (cause == EINTR) {
        int64_t left = BFLY_MAX(1, deadline - bfly_now_ms());
        struct timeval timeout = {left / 1000, left % 1000 * 1000};
        setsockopt(opened, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        cause = connect(opened, (const struct sockaddr *)&name, sizeof name) == 0 ? 0 : errno;
    }
    if (cause) {
        close(opened);
        return cause == EAGAIN ? ETIMEDOUT : cause;
    }
    fcntl(opened, F_SETFL, O_NONBLOCK);
    bfly_socket_widen(opened);
    *descriptor = opened;
    return 0;
}

static int connect_tcp(const struct addrinfo *host, int64_t deadline, int *descriptor)
{
    int opened = socket(host->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (opened < 0)
        return errno;
    int cause = connect(opened, host->ai_addr, host->ai_addrlen) == 0 ? 0 : errno;
    if (cause == EINPROGRESS) {
        socklen_t size = sizeof cause;
        cause = ETIMEDOUT;
        if (bfly_wait_for(opened, POLLOUT, deadline))
            getsockopt(opened, SOL_SOCKET, SO_ERROR, &cause, &size);
    }
    if (cause) {
        close(opened);
        return cause;
    }
    int on = 1;
    setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    *descriptor = opened;
    return 0;
}

/* Each address gets a share of the time left, so that a silent one does not hide the next. */
static int connect_any(const struct addrinfo *hosts, int64_t deadline, int *descriptor)
{
    int cause = EADDRNOTAVAIL;
    for (const struct addrinfo *host = hosts; host && cause; host = host->ai_next) {
        int64_t until = host->ai_next ? (bfly_now_ms() + deadline) / 2 : deadline;
        cause = connect_tcp(host, until, descriptor);
    }
    return cause;
}

bfly_status bfly_dial(const bfly_address *address, int64_t deadline, int *descriptor,
                      bfly_error *error)
{
    char text[BFLY_ADDRESS_TEXT_SIZE];
    bfly_address_format(address, text);
    bfly_status status = BFLY_UNAVAILABLE;
    int cause = 0;
    if (address->is_tcp) {
        char port[8];
        snprintf(port, sizeof port, "%u", address->port);
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
        struct addrinfo *hosts = NULL;
        int failure = getaddrinfo(address->host, port, &hints, &hosts);
        if (failure)
            return BFLY_FAIL(error, status, "cannot connect to %s: %s", text,
                             gai_strerror(failure));
        cause = connect_any(hosts, deadline, descriptor);
        freeaddrinfo(hosts);
    } else {
        cause = connect_unix(address->path, deadline, descriptor);
        if (cause == ENOENT || cause == ENOTDIR || cause == ECONNREFUSED)
            status = BFLY_NOT_FOUND;
        else if (cause == EACCES)
            status = BFLY_DENIED;
    }
    if (!cause)
        return BFLY_OK;
    char buffer[128];
    return BFLY_FAIL(
        error, status, "cannot connect to %s: %s%s", text, strerror_r(cause, buffer, sizeof buffer),
        status == BFLY_DENIED ? "; join the socket's group, or use a private daemon" : "");
}
