/* Finds the driver's library. It needs no CUDA headers, so every build has it. */
#ifndef BFLY_GPU_LIBRARY_H
#define BFLY_GPU_LIBRARY_H

#include "core/base/status.h"

/* Gives a handle for dlsym(), or NULL. BFLY_NOT_FOUND if there is no such library, and
 * BFLY_UNAVAILABLE if there is one that does not load. */
bfly_status bfly_cuda_library_open(void **library, bfly_error *error);

#endif
