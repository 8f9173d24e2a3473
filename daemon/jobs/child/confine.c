#include "daemon/jobs/child/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/ops/log.h"

enum {
    LOWEST_PRIORITY = 19,
    IO_OF_PROCESS = 1,    /* IOPRIO_WHO_PROCESS; the C library has no names for these two */
    IO_IDLE = 3 << 13,    /* IOPRIO_CLASS_IDLE */
    MEMORY_CHECK_MS = 20, /* in which a process can touch some tens of MiB */
};

static bool volunteer_for_oom_killer(void)
{
    static const char most[] = "1000";
    int file = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    bool written = file >= 0 && write(file, most, sizeof most - 1) > 0;
    if (file >= 0)
        close(file);
    return written;
}

/* Threads that start later inherit all of these. */
static bool become_idle(void)
{
    bool lowered = setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY) == 0;
    lowered &= sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0;
    lowered &= syscall(SYS_ioprio_set, IO_OF_PROCESS, 0, IO_IDLE) == 0;
    return lowered;
}

void child_confine(bool idle)
{
    /* If the daemon is gone already, the first use of the channel fails. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "bflyd-job");
    signal(SIGXFSZ, SIG_IGN);

    bool lowered = volunteer_for_oom_killer();
    if (idle)
        lowered &= become_idle();
    if (!lowered)
        log_warning("a job was not allowed to lower all its priorities, so it may slow serving");
}

/* Resident bytes that no file backs, so not the mapped audio, which the kernel can drop. */
static uint64_t memory_held(int statistics)
{
    char text[128] = "";
    if (pread(statistics, text, sizeof text - 1, 0) <= 0)
        return 0;
    char *next = text;
    strtoull(next, &next, 10); /* the size of the address space */
    uint64_t resident = strtoull(next, &next, 10);
    uint64_t shared = strtoull(next, &next, 10);
    return (resident - BFLY_MIN(shared, resident)) * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* An rlimit would count address space, of which CUDA and the sanitizers reserve terabytes. */
static void *watch_memory(void *argument)
{
    const memory_watch *watch = argument;
    while (memory_held(watch->statistics) <= watch->limit)
        if (poll(&(struct pollfd){watch->ended, POLLIN, 0}, 1, MEMORY_CHECK_MS) > 0)
            return NULL;
    _exit(JOB_EXIT_MEMORY);
}

bfly_status memory_watch_start(memory_watch *watch, uint64_t limit, bfly_error *error)
{
    *watch = (memory_watch){
        .statistics = open("/proc/self/statm", O_RDONLY | O_CLOEXEC),
        .ended = eventfd(0, EFD_CLOEXEC),
        .limit = limit,
    };
    if (watch->statistics >= 0 && watch->ended >= 0) {
        errno = pthread_create(&watch->thread, NULL, watch_memory, watch);
        watch->running = errno == 0;
    }
    return watch->running ? BFLY_OK : BFLY_FAIL_ERRNO(error, "cannot watch the job's memory");
}

void memory_watch_stop(memory_watch *watch)
{
    if (watch->running && eventfd_write(watch->ended, 1) == 0)
        pthread_join(watch->thread, NULL);
}
