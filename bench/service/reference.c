/* The clip through the CPU backend in this process: the answer to expect, and the rate to reach. */
#include "bench/service/drive.h"
#include "bench/timing.h"
#include "core/cpu/cpu.h"

static bfly_task describe_clip(workload *work)
{
    const bfly_request *request = &work->request;
    bfly_settings_request wanted = {.outputs = (int32_t)request->outputs,
                                    .preset = request->preset,
                                    .overrides = request->settings,
                                    .input_rate = (int32_t)request->rate};
    bfly_error error;
    require(bfly_settings_resolve(&wanted, &work->settings, &error), &error);
    if ((uint32_t)work->settings.rate != request->rate)
        errx(EXIT_FAILURE, "%s needs audio at %d Hz", request->preset, work->settings.rate);

    int64_t length = (int64_t)work->sample_count;
    bfly_task task = {.signal = {work->samples, request->format, .count = length, .length = length},
                      .frame_count = bfly_frame_count(&work->settings, length),
                      .whole = work->stream_count == 0};
    bool is_psd = request->outputs == BFLY_PSD;
    size_t floats =
        (size_t)(is_psd ? bfly_settings_bin_count(&work->settings)
                        : task.frame_count * bfly_settings_frame_floats(&work->settings));
    work->frame_count = (size_t)task.frame_count;
    work->expected = allocate(floats, sizeof *work->expected);
    work->expected_size = floats * sizeof *work->expected;
    *(is_psd ? &task.psd : &task.frames) = work->expected;
    return task;
}

timings drive_kernel(workload *work, size_t turns)
{
    bfly_task task = describe_clip(work);
    bfly_error error;
    bfly_device *device = NULL;
    bfly_plan *plan = NULL;
    bfly_program *program = NULL;
    bfly_executor *executor = NULL;
    require(bfly_cpu_open(getenv("BFLY_ISA"), &device, &error), &error);
    const bfly_backend *backend = device->backend;
    require(bfly_plan_compile(&work->settings, NULL, &plan, &error), &error);
    require(backend->compile(device, plan, &program, &error), &error);
    require(backend->create_executor(device, &executor, &error), &error);
    require(backend->run(executor, program, &task, 1, &error), &error);

    timings result = {.frames = turns * work->frame_count};
    double *times = allocate(turns, sizeof *times);
    for (size_t turn = 0; turn < turns; turn++) {
        double start = bench_nanoseconds(CLOCK_MONOTONIC);
        require(backend->run(executor, program, &task, 1, &error), &error);
        times[turn] = bench_nanoseconds(CLOCK_MONOTONIC) - start;
        result.total_ns += times[turn];
    }
    result.median_ns = bench_median(times, turns);

    free(times);
    backend->destroy_executor(executor);
    backend->destroy_program(program);
    bfly_plan_destroy(plan);
    backend->close(device);
    return result;
}
