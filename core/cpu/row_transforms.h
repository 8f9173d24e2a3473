/* Another library's real FFT, for the sizes that our own kernels do not take directly. It is
 * reached only through this table, so that whoever supplies none does not link it. */
#ifndef BFLY_CORE_CPU_ROW_TRANSFORMS_H
#define BFLY_CORE_CPU_ROW_TRANSFORMS_H

#include "core/plan/plan.h"

/* Any thread may call these, and any number may run one transform at once. */
typedef struct bfly_row_transforms {
    /* NULL if there is no memory. It adds the bytes that it holds to `*memory`. */
    void *(*create)(int32_t size, size_t *memory);
    void (*destroy)(void *transform);
    /* Writes bins 0 to size / 2, and may overwrite the frame. Both start on a cache line. */
    void (*run)(void *transform, float *frame, bfly_complex *spectrum);
} bfly_row_transforms;

#endif
