/* The executor's part of core/backend.h, for a GPU. */
#ifndef BFLY_GPU_BACKEND_EXECUTOR_H
#define BFLY_GPU_BACKEND_EXECUTOR_H

#include "core/backend.h"

bfly_status bfly_cuda_create_executor(bfly_device *device, bfly_executor **executor,
                                      bfly_error *error);
void bfly_cuda_destroy_executor(bfly_executor *executor);

bfly_status bfly_cuda_run(bfly_executor *executor, const bfly_program *program, bfly_task *tasks,
                          size_t task_count, bfly_error *error);

#endif
