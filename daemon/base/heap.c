#include "daemon/base/heap.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/base/limits.h"

enum {
    /* Fresh pages cost about as much as computing the frames that fill them. So the buffers of
     * ordinary requests stay in the heap to be used again, and only large ones are mapped. */
    MAPPED_FROM_BYTES = 8 * BFLY_MIB,
    KEPT_HEAP_BYTES = 16 * BFLY_MIB,
    SHRINKING_BYTES = 64 * BFLY_KIB, /* glibc looks at a heap's end when so much is freed */
};

void heap_configure(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, MAPPED_FROM_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
#endif
}

void heap_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void heap_shrink_own(void)
{
#ifdef __GLIBC__
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *volatile block = malloc(SHRINKING_BYTES);
    pthread_mutex_lock(&lock);
    mallopt(M_TRIM_THRESHOLD, 0);
    free(block);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    pthread_mutex_unlock(&lock);
#endif
}
