#include "core/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/cpu/denormals.h"
#include "core/cpu/program.h"

extern const bfly_kernels bfly_kernels_baseline, bfly_kernels_avx2, bfly_kernels_avx512;

typedef struct cpu_device {
    bfly_device base;
    const bfly_kernels *kernels;
    const bfly_row_transforms *row_transforms;
} cpu_device;

struct bfly_executor {
    char *scratch; /* grows to the largest program that it has run */
    size_t scratch_size;
};

static const bfly_kernels *kernels_of(const bfly_device *device)
{
    return ((const cpu_device *)device)->kernels;
}

static bfly_status compile(bfly_device *device, const bfly_plan *plan, bfly_program **program,
                           bfly_error *error)
{
    bfly_cpu_program *built = NULL;
    BFLY_TRY(bfly_cpu_program_create(plan, kernels_of(device)->lanes,
                                     ((cpu_device *)device)->row_transforms, &built, error));
    built->base.device = device;
    *program = &built->base;
    return BFLY_OK;
}

static void destroy_program(bfly_program *program)
{
    bfly_cpu_program_destroy((bfly_cpu_program *)program);
}

static bfly_status create_executor(bfly_device *device, bfly_executor **executor, bfly_error *error)
{
    (void)device;
    *executor = calloc(1, sizeof **executor);
    return *executor ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

static void destroy_executor(bfly_executor *executor)
{
    if (executor)
        free(executor->scratch);
    free(executor);
}

static bfly_status reserve_scratch(bfly_executor *executor, size_t size, bfly_error *error)
{
    if (size <= executor->scratch_size)
        return BFLY_OK;
    free(executor->scratch);
    executor->scratch = aligned_alloc(BFLY_CACHE_LINE, size);
    executor->scratch_size = executor->scratch ? size : 0;
    return executor->scratch ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

static bfly_status run(bfly_executor *executor, const bfly_program *program, bfly_task *tasks,
                       size_t task_count, bfly_error *error)
{
    const bfly_cpu_program *compiled = (const bfly_cpu_program *)program;
    BFLY_TRY(reserve_scratch(executor, compiled->areas[BFLY_AREA_COUNT], error));

    uint64_t mode = bfly_denormals_flush();
    kernels_of(program->device)->run(compiled, executor->scratch, tasks, task_count);
    bfly_denormals_restore(mode);
    return BFLY_OK;
}

static void close_device(bfly_device *device)
{
    free(device);
}

bfly_status bfly_cpu_open_kernels(const char *name, const bfly_kernels *kernels,
                                  const bfly_row_transforms *row_transforms, bfly_device **device,
                                  bfly_error *error)
{
    static const bfly_backend backend = {
        .compile = compile,
        .destroy_program = destroy_program,
        .create_executor = create_executor,
        .destroy_executor = destroy_executor,
        .run = run,
        .close = close_device,
    };
    cpu_device *opened = malloc(sizeof *opened);
    if (!opened)
        return BFLY_FAIL_MEMORY(error);
    *opened = (cpu_device){.base = {.backend = &backend, .name = "cpu"},
                           .kernels = kernels,
                           .row_transforms = row_transforms};
    bfly_text_copy(opened->base.detail, sizeof opened->base.detail, name);
    *device = &opened->base;
    return BFLY_OK;
}

typedef struct instruction_set {
    const char *name;
    const bfly_kernels *kernels;
} instruction_set;

/* Those that the processor has, the best first. */
static size_t list_sets(instruction_set sets[3])
{
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        sets[count++] = (instruction_set){"avx512", &bfly_kernels_avx512};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[count++] = (instruction_set){"avx2", &bfly_kernels_avx2};
#endif
    sets[count++] = (instruction_set){"baseline", &bfly_kernels_baseline};
    return count;
}

bfly_resampling_kernel *bfly_cpu_resampling_kernel(const bfly_device *device)
{
    instruction_set sets[3];
    list_sets(sets);
    return (device && device->backend->run == run ? kernels_of(device) : sets[0].kernels)->resample;
}

bfly_status bfly_cpu_open(const char *isa, const bfly_row_transforms *row_transforms,
                          bfly_device **device, bfly_error *error)
{
    instruction_set sets[3];
    size_t count = list_sets(sets);
    char offered[64] = "";
    for (size_t i = 0; i < count; i++) {
        if (!isa || !*isa || strcmp(isa, sets[i].name) == 0)
            return bfly_cpu_open_kernels(sets[i].name, sets[i].kernels, row_transforms, device,
                                         error);
        size_t used = strlen(offered);
        snprintf(offered + used, sizeof offered - used, "%s%s", used ? ", " : "", sets[i].name);
    }
    return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                     "this processor has no instruction set \"%s\"; it has %s", isa, offered);
}
