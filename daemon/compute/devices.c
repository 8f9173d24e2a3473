#include "daemon/compute/devices.h"

#include <stdlib.h>
#include <string.h>

#include "core/cpu/cpu.h"

bfly_status devices_start(device_set *devices, uv_loop_t *loop, size_t cpu_workers,
                          bfly_error *error)
{
    bfly_device *cpu = NULL;
    bfly_status status = bfly_cpu_open(getenv("BFLY_ISA"), &cpu, error);
    if (status != BFLY_OK)
        return BFLY_FAIL(error, status, "BFLY_ISA: %s", error->message);
    status = pool_start(loop, cpu, cpu_workers, &devices->pools[DEVICE_CPU], error);
    devices->count = devices->pools[DEVICE_CPU] != NULL;
    return status;
}

void devices_stop(device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        pool_stop(devices->pools[i]);
}

void devices_free(device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        pool_free(devices->pools[i]);
    devices->count = 0;
}

bfly_status devices_place(const device_set *devices, const char *name, size_t *index,
                          bfly_error *error)
{
    const char *cpu_name = pool_device(devices->pools[DEVICE_CPU])->name;
    *index = DEVICE_CPU;
    if (!name[0] || strcmp(name, "auto") == 0 || strcmp(name, cpu_name) == 0)
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_NOT_FOUND, "there is no device \"%s\"; the devices are auto, %s",
                     name, cpu_name);
}

void devices_wake(device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        pool_wake(devices->pools[i]);
}

uint64_t devices_longest_batch_ms(device_set *devices)
{
    uint64_t longest = 0;
    for (size_t i = 0; i < devices->count; i++) {
        uint64_t each = pool_longest_batch_ms(devices->pools[i]);
        longest = BFLY_MAX(longest, each);
    }
    return longest;
}
