#include "gpu/backend/native.h"

#include <cufft.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/plan/arena.h"

enum {
    BATCH_POINTS = 1 << 20,
    MAX_BATCH_ROWS = 2048,
    SCRATCH_ALIGNMENT = 256,
};

#define FUNCTIONS(X)                                                                               \
    X(cufftCreate)                                                                                 \
    X(cufftDestroy)                                                                                \
    X(cufftExecC2C)                                                                                \
    X(cufftMakePlan1d)                                                                             \
    X(cufftSetAutoAllocation)                                                                      \
    X(cufftSetStream)                                                                              \
    X(cufftSetWorkArea)

struct bfly_cufft {
    bfly_gpu *gpu;
    pthread_mutex_t lock; /* over all below; held while planning, and never by a launch */
    bool loaded;
#define DECLARE(name) __typeof__(name) *(name);
    FUNCTIONS(DECLARE)
#undef DECLARE
    bfly_cufft_plan *plans; /* the newest first */
};

struct bfly_cufft_plan {
    bfly_cufft *cufft;
    bfly_cufft_plan *next;
    atomic_int user_count;
    int32_t size, row_count;
    size_t row_bytes, scratch_bytes;
    pthread_mutex_t lock; /* the handle holds the stream and the scratch of one launch */
    cufftHandle handle;
};

bfly_cufft *bfly_cufft_create(bfly_gpu *gpu)
{
    bfly_cufft *cufft = malloc(sizeof *cufft);
    if (cufft)
        *cufft = (bfly_cufft){.gpu = gpu, .lock = PTHREAD_MUTEX_INITIALIZER};
    return cufft;
}

/* Drops the unused plans that come after the first `kept_count`. */
static void drop_plans(bfly_cufft *cufft, int kept_count)
{
    for (bfly_cufft_plan **link = &cufft->plans; *link;) {
        bfly_cufft_plan *plan = *link;
        if (kept_count-- > 0 || plan->user_count > 0) {
            link = &plan->next;
            continue;
        }
        *link = plan->next;
        if (!cufft->gpu->lost)
            cufft->cufftDestroy(plan->handle);
        free(plan);
    }
}

void bfly_cufft_destroy(bfly_cufft *cufft)
{
    if (cufft)
        drop_plans(cufft, 0);
    free(cufft);
}

static bfly_status load(bfly_cufft *cufft, bfly_error *error)
{
    char name[32];
    snprintf(name, sizeof name, "libcufft.so.%d", CUFFT_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    cufft->loaded = library != NULL;
#define FIND(name) cufft->loaded = cufft->loaded && (cufft->name = dlsym(library, #name));
    FUNCTIONS(FIND)
#undef FIND
    return cufft->loaded ? BFLY_OK
                         : BFLY_FAIL(error, BFLY_UNSUPPORTED,
                                     "this size needs cuFFT on a GPU; install it (%s)", dlerror());
}

static bfly_status check(const bfly_cufft_plan *plan, cufftResult result, bfly_error *error)
{
    if (result == CUFFT_SUCCESS)
        return BFLY_OK;
    bfly_status status = result == CUFFT_ALLOC_FAILED ? BFLY_OVERLOADED : BFLY_UNSUPPORTED;
    return BFLY_FAIL(error, status, "cuda:%zu: cuFFT fails at n-fft=%d with its error %d",
                     plan->cufft->gpu->index, plan->size, (int)result);
}

static bfly_status make_handle(bfly_cufft_plan *plan, bfly_error *error)
{
    const bfly_cufft *cufft = plan->cufft;
    BFLY_TRY(check(plan, cufft->cufftCreate(&plan->handle), error));
    cufftResult result = cufft->cufftSetAutoAllocation(plan->handle, 0);
    if (result == CUFFT_SUCCESS)
        result = cufft->cufftMakePlan1d(plan->handle, plan->size, CUFFT_C2C, plan->row_count,
                                        &plan->scratch_bytes);
    if (result != CUFFT_SUCCESS)
        cufft->cufftDestroy(plan->handle);
    return check(plan, result, error);
}

static bfly_status find_or_add(bfly_cufft *cufft, int32_t size, bfly_cufft_plan **found,
                               bfly_error *error)
{
    for (*found = cufft->plans; *found; *found = (*found)->next)
        if ((*found)->size == size)
            return BFLY_OK;
    if (!cufft->loaded)
        BFLY_TRY(load(cufft, error));
    drop_plans(cufft, BFLY_GPU_KEPT_CUFFT_PLANS - 1);

    bfly_cufft_plan *plan = malloc(sizeof *plan);
    if (!plan)
        return BFLY_FAIL_MEMORY(error);
    int32_t row_count = BFLY_MIN(BATCH_POINTS / size, MAX_BATCH_ROWS);
    size_t row_bytes = (size_t)row_count * (size_t)size * sizeof(cufftComplex);
    *plan = (bfly_cufft_plan){
        .cufft = cufft,
        .next = cufft->plans,
        .size = size,
        .row_count = row_count,
        .row_bytes = bfly_round_up(row_bytes, SCRATCH_ALIGNMENT),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    bfly_status status = make_handle(plan, error);
    if (status == BFLY_OK)
        *found = cufft->plans = plan;
    else
        free(plan);
    return status;
}

bfly_status bfly_cufft_acquire(bfly_cufft *cufft, int32_t size, bfly_cufft_plan **plan,
                               bfly_error *error)
{
    pthread_mutex_lock(&cufft->lock);
    bfly_status status = find_or_add(cufft, size, plan, error);
    if (*plan)
        (*plan)->user_count++;
    pthread_mutex_unlock(&cufft->lock);
    return status;
}

void bfly_cufft_release(bfly_cufft_plan *plan)
{
    if (plan)
        plan->user_count--;
}

int32_t bfly_cufft_row_count(const bfly_cufft_plan *plan)
{
    return plan->row_count;
}

size_t bfly_cufft_work_bytes(const bfly_cufft_plan *plan)
{
    return plan->row_bytes + plan->scratch_bytes;
}

bfly_status bfly_cufft_launch(bfly_cufft_plan *plan, CUstream stream, CUdeviceptr work,
                              bfly_error *error)
{
    const bfly_cufft *cufft = plan->cufft;
    char *rows = (char *)work; /* NOLINT(performance-no-int-to-ptr): cuFFT takes it as one */
    pthread_mutex_lock(&plan->lock);
    cufftResult result = cufft->cufftSetStream(plan->handle, stream);
    if (result == CUFFT_SUCCESS)
        result = cufft->cufftSetWorkArea(plan->handle, rows + plan->row_bytes);
    if (result == CUFFT_SUCCESS)
        result = cufft->cufftExecC2C(plan->handle, (cufftComplex *)rows, (cufftComplex *)rows,
                                     CUFFT_FORWARD);
    pthread_mutex_unlock(&plan->lock);
    return check(plan, result, error);
}
