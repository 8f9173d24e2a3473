/* The CPU backend. */
#ifndef BFLY_CORE_CPU_CPU_H
#define BFLY_CORE_CPU_CPU_H

#include "core/backend.h"
#include "core/cpu/resampling.h"
#include "core/cpu/row_transforms.h"

/* `isa` is "baseline", "avx2" or "avx512"; NULL or empty picks the best that the processor has.
 * One that it lacks is BFLY_UNSUPPORTED, with those that it has in the message.
 * Without `row_transforms`, odd sizes and those with a prime factor above 5 take Bluestein's
 * algorithm. */
bfly_status bfly_cpu_open(const char *isa, const bfly_row_transforms *row_transforms,
                          bfly_device **device, bfly_error *error);

/* That of a CPU device's instruction set. For another device, or NULL, the processor's best. */
bfly_resampling_kernel *bfly_cpu_resampling_kernel(const bfly_device *device);

typedef struct bfly_kernels bfly_kernels;

/* Opens a device on kernels of the caller's choosing. Tests use it to run other vector widths. */
bfly_status bfly_cpu_open_kernels(const char *name, const bfly_kernels *kernels,
                                  const bfly_row_transforms *row_transforms, bfly_device **device,
                                  bfly_error *error);

#endif
