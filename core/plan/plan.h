/* A plan is what settings and a model compile to, whatever the device: tables with every parameter
 * baked in. It is immutable, so any number of threads may read it. */
#ifndef BFLY_CORE_PLAN_PLAN_H
#define BFLY_CORE_PLAN_PLAN_H

#include <stddef.h>
#include <stdint.h>

#include "core/base/checkpoint.h"
#include "core/base/settings.h"

typedef struct bfly_plan {
    bfly_settings settings;
    size_t memory;            /* bytes held */
    int32_t empty_mel_count;  /* mel rows that no bin falls in */
    int64_t live_butterflies; /* those that the outputs need; 0 if the transform is exact */
} bfly_plan;

/* `settings` are resolved. `checkpoint` may be NULL, and is not referred to afterwards. */
bfly_status bfly_plan_compile(const bfly_settings *settings, const bfly_checkpoint *checkpoint,
                              bfly_plan **plan, bfly_error *error);

void bfly_plan_destroy(bfly_plan *plan);

#endif
