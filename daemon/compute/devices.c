#include "daemon/compute/devices.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/cpu/cpu.h"
#include "core/fftw/rows.h"
#include "daemon/compute/faults.h"
#include "daemon/ops/log.h"
#include "gpu/cuda.h"

enum {
    /* While one worker waits for its batch, the others prepare and finish theirs. */
    GPU_WORKERS = 3,
    /* A GPU's batch is this many of the CPU's, and takes about as long. */
    GPU_BATCH_FACTOR = 64,
    /* A backend times its own waits. This is for a call into the driver that never returns. */
    GPU_STALL_MS = BFLY_DEVICE_TIMEOUT_MS + 1000,
};

void devices_retire(device_set *devices, size_t index, const char *cause)
{
    if (devices->retired[index])
        return;
    devices->retired[index] = true;
    bfly_error error;
    bfly_error_set(&error, BFLY_UNAVAILABLE, "%s is out of service: %s",
                   pool_device(devices->pools[index])->name, cause);
    bfly_text_copy(devices->trouble, sizeof devices->trouble, error.message);
    log_error("%s", error.message);
    pool_retire(devices->pools[index], &error);
    devices->on_retired(devices->context);
}

static void on_finished(void *context, work *item)
{
    device_set *devices = context;
    if (item->device_failed && item->error.status == BFLY_UNAVAILABLE)
        devices_retire(devices, item->device, item->error.message);
    if (!item->device_failed || !item->fallback || item->aborted) {
        item->done(item);
        return;
    }
    work_fall_back(item);
    item->device = DEVICE_CPU;
    devices_submit(devices, item);
}

/* Takes over the device. */
static bfly_status add(device_set *devices, bfly_device *device, size_t worker_count,
                       bfly_error *error)
{
    BFLY_TRY(pool_start(devices->loop, device, worker_count, on_finished, devices,
                        &devices->pools[devices->count], error));
    devices->count++;
    devices_configure(devices, devices->max_batch_frames, devices->max_batch_delay_us);
    return BFLY_OK;
}

bfly_status devices_start(device_set *devices, uv_loop_t *loop, size_t cpu_workers,
                          bfly_error *error)
{
    devices->loop = loop;
    devices->cpu_workers = cpu_workers;
    bfly_device *cpu = NULL;
    bfly_status status = bfly_cpu_open(getenv("BFLY_ISA"), &bfly_fftw_rows, &cpu, error);
    if (status != BFLY_OK)
        return BFLY_FAIL(error, status, "BFLY_ISA: %s", error->message);
    BFLY_TRY(add(devices, cpu, cpu_workers, error));
    return pool_enlist_loop(devices->pools[DEVICE_CPU], error);
}

static bfly_status start_gpu(device_set *devices, size_t index, bool simulated, bfly_error *error)
{
    bfly_device *gpu = NULL;
    if (!simulated)
        BFLY_TRY(bfly_cuda_open(index, &gpu, error));
    const char *faults = getenv("BFLY_FAULTS");
    if (faults)
        BFLY_TRY(faults_inject(faults, &gpu, error));
    BFLY_TRY(add(devices, gpu, GPU_WORKERS, error));
    log_info("using %s: %s", gpu->name, gpu->detail);
    return BFLY_OK;
}

void devices_start_gpus(device_set *devices)
{
    if (devices->gpus_sought)
        return;
    devices->gpus_sought = true;
    size_t count = bfly_cuda_count(&devices->why_no_gpu);
    bool simulated = count == 0 && getenv("BFLY_FAULTS");
    for (size_t index = 0; index < count + simulated && devices->count < MAX_DEVICES; index++)
        if (start_gpu(devices, index, simulated, &devices->why_no_gpu) != BFLY_OK)
            log_warning("cannot use GPU %zu: %s", index, devices->why_no_gpu.message);
}

void devices_forgo_gpus(device_set *devices)
{
    devices->gpus_sought = true;
    bfly_error_set(&devices->why_no_gpu, BFLY_NOT_FOUND, "the daemon's gpus option is off");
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

void devices_configure(device_set *devices, uint64_t max_batch_frames, uint64_t max_delay_us)
{
    devices->max_batch_frames = max_batch_frames;
    devices->max_batch_delay_us = max_delay_us;
    for (size_t i = 0; i < devices->count; i++)
        pool_configure(devices->pools[i],
                       max_batch_frames * (i == DEVICE_CPU ? 1 : GPU_BATCH_FACTOR), max_delay_us);
}

void devices_submit(device_set *devices, work *item)
{
    pool_submit(devices->pools[item->device], &item->flows[item->device], item);
}

void devices_abort(device_set *devices, work *item, bfly_status why, bool force)
{
    pool_abort(devices->pools[item->device], item, why, force);
}

void devices_wake(device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        pool_wake(devices->pools[i]);
}

void devices_flush(device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        pool_flush(devices->pools[i]);
}

static bool is_stalled(device_set *devices, size_t index)
{
    return pool_longest_batch_ms(devices->pools[index]) > GPU_STALL_MS;
}

static void report_stuck(void *context, flow *flows)
{
    device_set *devices = context;
    devices->on_stuck(devices->context, flows);
}

void devices_check_time(device_set *devices)
{
    for (size_t i = DEVICE_CPU + 1; i < devices->count; i++) {
        if (is_stalled(devices, i)) {
            devices_retire(devices, i, "it has stopped answering");
            pool_visit_stuck(devices->pools[i], GPU_STALL_MS, report_stuck);
        }
    }
}

bool devices_are_stuck(device_set *devices)
{
    for (size_t i = DEVICE_CPU + 1; i < devices->count; i++)
        if (devices->retired[i] && is_stalled(devices, i))
            return true;
    return false;
}
