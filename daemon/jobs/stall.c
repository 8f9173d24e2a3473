#include "daemon/jobs/stall.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* As proc(5) numbers the fields of a stat file. */
    STATE_FIELD = 3,
    USER_TIME_FIELD = 14,

    DISK_WAIT_MS = 30000, /* that a busy disk may take over a sync, however short the timeout */
};

/* Of the main thread alone, since the one that watches memory runs whatever happens. */
static bool read_thread(pid_t process, char *state, uint64_t *cpu_ms)
{
    char path[64];
    char text[512] = "";
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", process, process);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    char *name_end = size > 0 ? strrchr(text, ')') : NULL;
    if (!name_end || strlen(name_end) < sizeof ") R")
        return false;

    *state = name_end[2];
    char *next = name_end + 3;
    for (int field = STATE_FIELD + 1; field < USER_TIME_FIELD; field++)
        strtoull(next, &next, 10);
    uint64_t ticks = strtoull(next, &next, 10);
    ticks += strtoull(next, &next, 10); /* in the kernel */
    *cpu_ms = ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
    return true;
}

void stall_check(stall_meter *self, pid_t process, uint64_t interval_ms)
{
    char state = 0;
    uint64_t cpu_ms = 0;
    if (!read_thread(process, &state, &cpu_ms))
        return; /* the daemon may be short of descriptors, which is not the job's fault */
    uint64_t used_ms = cpu_ms - self->cpu_ms;
    bool is_runnable = state == 'R';
    self->cpu_ms = cpu_ms;
    self->silent_ms += interval_ms;

    if (!self->on_gpu && (is_runnable || used_ms))
        self->stalled_ms = 0;
    else if (is_runnable && used_ms < interval_ms)
        self->stalled_ms += used_ms;
    else if (state != 'D' || self->silent_ms > DISK_WAIT_MS)
        self->stalled_ms += interval_ms;

    if (state == 'T' || state == 't')
        self->activity = "stopped";
    else if (is_runnable && !used_ms)
        self->activity = "waiting for a spare CPU";
    else if (self->on_gpu)
        self->activity = "waiting for the GPU";
    else
        self->activity = used_ms ? "computing" : "blocked in a system call";
}
