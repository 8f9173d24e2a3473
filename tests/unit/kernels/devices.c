#include "tests/unit/kernels/devices.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/cpu/cpu.h"
#include "core/cpu/program.h"
#include "core/fftw/rows.h"

/* The kernels in plain C at AVX-512's width, so that any machine tests the 16-lane logic. */
extern const bfly_kernels bfly_kernels_portable;

typedef struct device_kind {
    const char *name;
    bfly_status (*open)(const char *name, const bfly_row_transforms *rows, bfly_device **device,
                        bfly_error *error);
    /* Also called before Check forks, so it must not start anything that a fork would break. */
    bool (*is_present)(const char *name);
} device_kind;

static bool has_instruction_set(const char *name)
{
    bfly_device *device = NULL;
    if (bfly_cpu_open(name, NULL, &device, NULL) != BFLY_OK)
        return false;
    device->backend->close(device);
    return true;
}

/* The scratch is one allocation, so no sanitizer sees one area run into the next. Here each starts
 * as NaNs, and ends at a page that cannot be touched. */
static void run_fenced(const bfly_cpu_program *program, char *scratch, bfly_task *tasks,
                       size_t task_count)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t total = program->areas[BFLY_AREA_COUNT] + 2 * page * BFLY_AREA_COUNT;
    (void)scratch;
    char *fenced = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(fenced != MAP_FAILED);

    bfly_cpu_program moved = *program;
    size_t fence = 0;
    for (int area = 0; area < BFLY_AREA_COUNT; area++, fence += page) {
        size_t size = program->areas[area + 1] - program->areas[area];
        fence += bfly_round_up(size, page);
        moved.areas[area] = fence - size;
        memset(fenced + moved.areas[area], 0xff, size);
        if (mprotect(fenced + fence, page, PROT_NONE) != 0)
            ck_abort_msg("cannot protect a page");
    }
    bfly_kernels_portable.run(&moved, fenced, tasks, task_count);
    munmap(fenced, total);
}

static bfly_status open_portable(const char *name, const bfly_row_transforms *rows,
                                 bfly_device **device, bfly_error *error)
{
    static bfly_kernels kernels = {.run = run_fenced};
    kernels.lanes = bfly_kernels_portable.lanes;
    kernels.resample = bfly_kernels_portable.resample;
    return bfly_cpu_open_kernels(name, &kernels, rows, device, error);
}

static const device_kind kinds[] = {
    {"baseline", bfly_cpu_open, has_instruction_set},
    {"avx2", bfly_cpu_open, has_instruction_set},
    {"avx512", bfly_cpu_open, has_instruction_set},
    {"portable", open_portable, NULL},
};

static const device_kind *find_kind(int index)
{
    for (const device_kind *kind = kinds; kind < kinds + BFLY_COUNT(kinds); kind++)
        if ((!kind->is_present || kind->is_present(kind->name)) && index-- == 0)
            return kind;
    return NULL;
}

int test_device_count(void)
{
    int count = 0;
    while (find_kind(count))
        count++;
    return count;
}

static bfly_device *open_device(int index, const bfly_row_transforms *rows)
{
    const device_kind *kind = find_kind(index);
    ck_assert_ptr_nonnull(kind);
    bfly_device *device = NULL;
    ASSERT_OK(kind->open(kind->name, rows, &device, &test_error));
    return device;
}

bfly_device *test_device_open(int index)
{
    return open_device(index, &bfly_fftw_rows);
}

bfly_device *test_device_open_without_fftw(int index)
{
    return open_device(index, NULL);
}
