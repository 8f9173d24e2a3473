#include "daemon/upgrade/launch.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/upgrade/channel.h"

/* Ours, but that the watchdog is no longer for this process alone. NULL without memory. */
static char **environment_of_successor(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **copy = calloc(count + 2, sizeof *copy);
    if (!copy)
        return NULL;
    char **end = copy;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "WATCHDOG_PID=", strlen("WATCHDOG_PID=")) != 0)
            *end++ = environ[i];
    *end = CHANNEL_VARIABLE "=1";
    return copy;
}

bfly_status launch_successor(char *const *argv, int channel, pid_t *process, bfly_error *error)
{
    char **environment = environment_of_successor();
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    int cause = environment ? 0 : ENOMEM;
    if (!cause)
        cause = posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL_DESCRIPTOR);
#if __GLIBC_PREREQ(2, 34)
    if (!cause)
        cause = posix_spawn_file_actions_addclosefrom_np(&actions, CHANNEL_DESCRIPTOR + 1);
#endif
    if (!cause)
        cause = posix_spawnp(process, argv[0], &actions, &attributes, argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    errno = cause;
    return cause ? BFLY_FAIL_ERRNO(error, "cannot run %s", argv[0]) : BFLY_OK;
}

void launch_explain_exit(const char *program, int wait_status, bfly_error *error)
{
    const char *hint = "before it was ready; bflyd's log may say why";
    if (WIFSIGNALED(wait_status))
        bfly_error_set(error, BFLY_SYSTEM, "%s was ended by signal %d %s", program,
                       WTERMSIG(wait_status), hint);
    else if (WEXITSTATUS(wait_status) != 0)
        bfly_error_set(error, BFLY_SYSTEM, "%s exited with status %d %s", program,
                       WEXITSTATUS(wait_status), hint);
    else
        bfly_error_set(error, BFLY_SYSTEM, "%s ended %s", program, hint);
}
