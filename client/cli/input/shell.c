#include "client/cli/input/shell.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/print.h"

enum {
    BLOCK_SIZE = 1 << 16,
    MOST_TAGS = 1 << 12,   /* bytes after the audio that need no warning */
    MOST_UNREAD = 1 << 24, /* bytes after which the pipe is closed on a command */
    LOOK_MS = 50,          /* between looks at whether a silent command has ended */
    LAST_LINE_SIZE = 240,
    SIGNAL_STATUS = 128, /* a shell's exit status, less the signal that ended its command */
};

/* A second shell is told the command's process group, and kills it when its input closes. That
 * happens however this process ends, even by SIGKILL. */
static const char watchdog_script[] = "read group || exit; read end; kill -s KILL -- -$group";

struct shell_command {
    const char *line;
    pid_t shell, watchdog; /* 0 if not started */
    int lifeline;          /* the watchdog's input */
    int messages;          /* a file: the command's standard error */
};

/* `standard` has the three descriptors, with -1 for /dev/null. Returns 0 or an errno. */
static int arrange_descriptors(posix_spawn_file_actions_t *actions, const int *standard)
{
    int cause = 0;
    for (int i = 0; i <= STDERR_FILENO && !cause; i++)
        cause = standard[i] < 0
                    ? posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0)
                    : posix_spawn_file_actions_adddup2(actions, standard[i], i);
    return cause ? cause : posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
}

/* Without a terminal, a command that asks for a password fails, and does not wait unseen. */
static void arrange_process(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    memset(&signals, 0xFF, sizeof signals); /* sigfillset() leaves out the C library's own. */
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
}

static bfly_status spawn(const char *script, const int *standard, pid_t *process, bfly_error *error)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    arrange_process(&attributes);
    char *words[] = {"sh", "-c", "--", (char *)script, NULL};
    int cause = arrange_descriptors(&actions, standard);
    if (!cause)
        cause = posix_spawn(process, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    return cause ? BFLY_FAIL_ERRNO(error, "cannot start /bin/sh") : BFLY_OK;
}

static bfly_status spawn_watched(shell_command *command, const char *script, int output,
                                 bfly_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot make a pipe");
    command->lifeline = ends[1];
    bfly_status status =
        spawn(watchdog_script, (int[]){ends[0], -1, -1}, &command->watchdog, error);
    if (status == BFLY_OK)
        status = spawn(script, (int[]){-1, output, command->messages}, &command->shell, error);
    if (status == BFLY_OK)
        dprintf(command->lifeline, "%d\n", command->shell);
    close(ends[0]);
    return status;
}

bfly_status shell_start(const char *line, shell_command **command, int *output, bfly_error *error)
{
    *command = malloc(sizeof **command);
    if (!*command)
        return BFLY_FAIL_MEMORY(error);
    **command = (shell_command){
        .line = line, .lifeline = -1, .messages = memfd_create("messages", MFD_CLOEXEC)};
    int ends[2];
    if ((*command)->messages < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot make a pipe");
    *output = ends[0];
    signal(SIGCHLD, SIG_DFL); /* If it came to us ignored, the exit status would be lost. */
    char *script = strndup(line, strlen(line) - 1);
    bfly_status status =
        script ? spawn_watched(*command, script, ends[1], error) : BFLY_FAIL_MEMORY(error);
    free(script);
    close(ends[1]);
    return status;
}

/* The shell is left unreaped, so that its number cannot go to another process group. */
static bool has_ended(const shell_command *command, int options, siginfo_t *end)
{
    *end = (siginfo_t){0};
    while (waitid(P_PID, (id_t)command->shell, end, WEXITED | WNOWAIT | options) != 0)
        if (errno != EINTR)
            return false;
    return end->si_pid != 0;
}

/* Something in the background may hold the pipe open after the shell has ended. */
static size_t read_away(const shell_command *command, int output)
{
    char block[BLOCK_SIZE];
    size_t total = 0;
    siginfo_t end;
    while (total < MOST_UNREAD) {
        if (poll(&(struct pollfd){.fd = output, .events = POLLIN}, 1, LOOK_MS) > 0) {
            ssize_t count = read(output, block, sizeof block);
            if (count <= 0)
                break;
            total += (size_t)count;
        } else if (has_ended(command, WNOHANG, &end)) {
            break;
        }
    }
    return total;
}

/* The last line of its standard error, in `text`; it may be empty. */
static const char *last_message(const shell_command *command, char text[LAST_LINE_SIZE])
{
    off_t start = lseek(command->messages, 0, SEEK_END) - (LAST_LINE_SIZE - 1);
    ssize_t end = pread(command->messages, text, LAST_LINE_SIZE - 1, BFLY_MAX(start, 0));
    while (end > 0 && strchr(" \t\r\n", text[end - 1]))
        end--;
    text[BFLY_MAX(end, 0)] = '\0';
    while (end > 0 && !strchr("\r\n", text[end - 1]))
        end--;
    return text + BFLY_MAX(end, 0);
}

static bool is_broken_pipe(const siginfo_t *end)
{
    return end->si_status == (end->si_code == CLD_EXITED ? SIGNAL_STATUS + SIGPIPE : SIGPIPE);
}

bfly_status shell_finish(shell_command *command, int output, bool has_printed, bfly_error *error)
{
    size_t unread = 0;
    if (output >= 0) {
        unread = read_away(command, output);
        close(output);
    }
    siginfo_t end;
    if (!has_ended(command, 0, &end))
        return BFLY_FAIL_ERRNO(error, "cannot wait for the command");
    char text[LAST_LINE_SIZE];
    const char *message = last_message(command, text);
    const char *colon = *message ? ": " : "";
    bool failed = end.si_status != 0 && !(unread >= MOST_UNREAD && is_broken_pipe(&end));
    if (failed && end.si_code == CLD_EXITED)
        return BFLY_FAIL(error, BFLY_INVALID, "the command failed with status %d%s%s",
                         end.si_status, colon, message);
    if (failed)
        return BFLY_FAIL(error, BFLY_INVALID, "the command was killed by signal %d (%s)%s%s",
                         end.si_status, strsignal(end.si_status), colon, message);
    if (!has_printed && unread == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "the command printed nothing%s%s", colon, message);
    if (*message)
        print_warning("%s %s", command->line, message);
    if (unread > MOST_TAGS)
        print_warning("%s prints more than was read as audio", command->line);
    return BFLY_OK;
}

static void reap(pid_t process)
{
    while (waitpid(process, NULL, 0) < 0 && errno == EINTR)
        continue;
}

void shell_free(shell_command *command)
{
    if (!command)
        return;
    if (command->shell)
        kill(-command->shell, SIGKILL);
    if (command->watchdog) {
        kill(command->watchdog, SIGKILL);
        reap(command->watchdog);
    }
    if (command->shell)
        reap(command->shell);
    if (command->lifeline >= 0)
        close(command->lifeline);
    if (command->messages >= 0)
        close(command->messages);
    free(command);
}
