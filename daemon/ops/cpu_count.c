#include "daemon/ops/cpu_count.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/status.h"

/* Returns the file's first number, and gives its second. What is missing, or a word, reads as 0. */
static long long read_numbers(const char *folder, const char *name, long long *second)
{
    char path[PATH_MAX + 32], text[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(text, sizeof text, file))
            text[0] = '\0';
        fclose(file);
    }
    char *rest = NULL;
    long long first = strtoll(text, &rest, 10);
    if (second)
        *second = strtoll(rest, NULL, 10);
    return first;
}

static uint64_t quota_in(const char *folder)
{
    long long period = 0;
    long long quota = read_numbers(folder, "cpu.max", &period);
    if (quota <= 0) {
        quota = read_numbers(folder, "cpu.cfs_quota_us", NULL);
        period = read_numbers(folder, "cpu.cfs_period_us", NULL);
    }
    return quota > 0 && period > 0 ? (uint64_t)((quota - 1) / period + 1) : UINT64_MAX;
}

uint64_t cgroup_cpu_quota(const char *mount, const char *group)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s/", mount, group) >= (int)sizeof folder)
        return UINT64_MAX;
    uint64_t least = UINT64_MAX;
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        uint64_t quota = quota_in(folder);
        least = BFLY_MIN(least, quota);
    }
    return least;
}

/* Each line is "ID:CONTROLLERS:GROUP", and version 2 names no controllers. */
static uint64_t own_quota(void)
{
    uint64_t least = UINT64_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return least;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        group[strcspn(group, "\n")] = '\0';
        uint64_t quota = UINT64_MAX;
        if (controllers[0] == '\0')
            quota = cgroup_cpu_quota("/sys/fs/cgroup", group);
        else if (strcmp(controllers, "cpu") == 0 || strncmp(controllers, "cpu,", 4) == 0)
            quota = cgroup_cpu_quota("/sys/fs/cgroup/cpu", group);
        least = BFLY_MIN(least, quota);
    }
    fclose(file);
    return least;
}

uint64_t usable_cpu_count(void)
{
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = own_quota();
    return BFLY_MIN((uint64_t)BFLY_MAX(count, 1), quota);
}
