#include "gpu/backend/pinned.h"

#include <stdint.h>
#include <stdlib.h>

struct bfly_pinned_region {
    bfly_pinned_region *next;
    void *bytes;
    size_t size;
};

bfly_status bfly_pinned_add(bfly_pinned_set *set, bfly_gpu *gpu, void *bytes, size_t size,
                            bfly_error *error)
{
    BFLY_TRY(bfly_gpu_enter(gpu, error));
    bfly_pinned_region *region = malloc(sizeof *region);
    if (!region)
        return BFLY_FAIL_MEMORY(error);
    CUresult result = gpu->driver.cuMemHostRegister(bytes, size, CU_MEMHOSTREGISTER_PORTABLE);
    if (result != CUDA_SUCCESS) {
        /* A client chooses this memory, so no failure here is held against the GPU. Nor is an
         * earlier registration trusted: it may be a lost GPU's, of pages that were here before. */
        free(region);
        return BFLY_FAIL(error, BFLY_SYSTEM, "cuda:%zu cannot pin %zu bytes: %s", gpu->index, size,
                         bfly_cuda_result_text(&gpu->driver, result));
    }
    pthread_mutex_lock(&set->lock);
    *region = (bfly_pinned_region){set->regions, bytes, size};
    set->regions = region;
    pthread_mutex_unlock(&set->lock);
    return BFLY_OK;
}

void bfly_pinned_remove(bfly_pinned_set *set, bfly_gpu *gpu, void *bytes)
{
    pthread_mutex_lock(&set->lock);
    bfly_pinned_region **link = &set->regions;
    while (*link && (*link)->bytes != bytes)
        link = &(*link)->next;
    bfly_pinned_region *region = *link;
    if (region)
        *link = region->next;
    pthread_mutex_unlock(&set->lock);

    /* A lost GPU keeps the pages, so a copy that it finishes late cannot land in another's. */
    if (region && bfly_gpu_enter(gpu, NULL) == BFLY_OK)
        gpu->driver.cuMemHostUnregister(bytes);
    free(region);
}

void bfly_pinned_clear(bfly_pinned_set *set, bfly_gpu *gpu)
{
    while (set->regions)
        bfly_pinned_remove(set, gpu, set->regions->bytes);
}

bool bfly_pinned_holds(bfly_pinned_set *set, const void *bytes, size_t size)
{
    bool holds = false;
    pthread_mutex_lock(&set->lock);
    for (const bfly_pinned_region *region = set->regions; region && !holds; region = region->next) {
        uintptr_t offset = (uintptr_t)bytes - (uintptr_t)region->bytes;
        holds = offset < region->size && size <= region->size - offset;
    }
    pthread_mutex_unlock(&set->lock);
    return holds;
}
