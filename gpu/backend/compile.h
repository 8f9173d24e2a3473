/* The program's part of core/backend.h, for a GPU. Any thread may call these. */
#ifndef BFLY_GPU_BACKEND_COMPILE_H
#define BFLY_GPU_BACKEND_COMPILE_H

#include "core/backend.h"

bfly_status bfly_cuda_compile(bfly_device *device, const bfly_plan *plan, bfly_program **program,
                              bfly_error *error);
void bfly_cuda_destroy_program(bfly_program *program);

#endif
