#include "client/lib/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/wait.h"
#include "core/base/limits.h"

enum {
    DAEMON_DESCRIPTOR = 3,
    EXIT_TIMEOUT_MS = 10000,
};

/* Lets a local socket hold more, so that a large clip takes fewer context switches. */
static void widen(int descriptor)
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
    widen(opened);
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

/* The daemon that was built or installed with this program, else whichever is on PATH. */
static const char *find_daemon(char path[PATH_MAX])
{
    static const char *const neighbours[] = {"/bflyd", "/../daemon/bflyd"};
    char own[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", own, sizeof own);
    const char *slash = length > 0 ? memrchr(own, '/', (size_t)length) : NULL;
    for (size_t i = 0; slash && i < BFLY_COUNT(neighbours); i++) {
        int written = snprintf(path, PATH_MAX, "%.*s%s", (int)(slash - own), own, neighbours[i]);
        if (written < PATH_MAX && access(path, X_OK) == 0)
            return path;
    }
    return access(BFLY_BINDIR "/bflyd", X_OK) == 0 ? BFLY_BINDIR "/bflyd" : "bflyd";
}

/* The daemon keeps only the socket and standard error: holding the caller's other descriptors
 * would keep its pipes from ending. Returns 0 or an errno, as do the other int functions. */
static int arrange_descriptors(posix_spawn_file_actions_t *actions, int socket)
{
    int cause = posix_spawn_file_actions_adddup2(actions, socket, DAEMON_DESCRIPTOR);
    if (!cause)
        cause = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    if (!cause)
        cause = posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDOUT_FILENO);
#if __GLIBC_PREREQ(2, 34)
    if (!cause)
        cause = posix_spawn_file_actions_addclosefrom_np(actions, DAEMON_DESCRIPTOR + 1);
#endif
    return cause;
}

/* In a process group of its own, it does not get the terminal's Ctrl-C, which the caller may want
 * to handle while still being served. */
static int arrange_signals(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    return posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                    POSIX_SPAWN_SETPGROUP);
}

static bool is_for_this_service(const char *variable)
{
    static const char *const starts[] = {"LISTEN_",
                                         "NOTIFY_SOCKET=", "STATE_DIRECTORY=", "WATCHDOG_"};
    for (size_t i = 0; i < BFLY_COUNT(starts); i++)
        if (strncmp(variable, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

/* What systemd tells this program is not meant for its daemon, which would report the program as
 * ready or stopping, and keep models among its files. The caller frees the list. */
static char **daemon_environment(void)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **kept = calloc(count + 1, sizeof *kept);
    for (size_t i = 0, next = 0; kept && i < count; i++)
        if (!is_for_this_service(environ[i]))
            kept[next++] = environ[i];
    return kept;
}

static int spawn(const char *program, const char *state_directory, int socket, pid_t *process)
{
    const char *arguments[] = {
        program, "--private-fd", "3", state_directory ? "--state-dir" : NULL, state_directory, NULL,
    };
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    char **environment = daemon_environment();
    int cause = environment ? arrange_descriptors(&actions, socket) : ENOMEM;
    if (!cause)
        cause = arrange_signals(&attributes);
    if (!cause)
        cause =
            posix_spawnp(process, program, &actions, &attributes, (char **)arguments, environment);
    free(environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

bfly_status bfly_private_start(const char *program, const char *state_directory, int *descriptor,
                               pid_t *process, bfly_error *error)
{
    char found[PATH_MAX];
    if (!program)
        program = find_daemon(found);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot make a socket for a private daemon");
    widen(ends[0]);
    widen(ends[1]);

    int cause = spawn(program, state_directory, ends[1], process);
    close(ends[1]);
    if (cause) {
        close(ends[0]);
        char buffer[128];
        return BFLY_FAIL(error, BFLY_UNAVAILABLE,
                         "cannot start the daemon %s: %s; install it, or set BFLYD to its path",
                         program, strerror_r(cause, buffer, sizeof buffer));
    }
    *descriptor = ends[0];
    return BFLY_OK;
}

void bfly_private_reap(pid_t process)
{
    /* If the program has reaped it for us, the id may be another process's by now. */
    if (waitpid(process, NULL, WNOHANG) != 0)
        return;
    int watch = (int)syscall(SYS_pidfd_open, process, 0);
    if (watch >= 0) {
        if (!bfly_wait_for(watch, POLLIN, bfly_now_ms() + EXIT_TIMEOUT_MS))
            kill(process, SIGKILL);
        close(watch);
    }
    while (waitpid(process, NULL, 0) < 0 && errno == EINTR)
        continue;
}
