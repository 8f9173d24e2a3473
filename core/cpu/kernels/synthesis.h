#ifndef BFLY_CORE_CPU_KERNELS_SYNTHESIS_H
#define BFLY_CORE_CPU_KERNELS_SYNTHESIS_H

#include "core/cpu/program.h"
#include "core/cpu/vector/vector.h"

#define bfly_synthesize BFLY_PER_ISA(bfly_synthesize)

/* Runs the tasks of a program whose output is audio, with `transform` for its own programs. */
void bfly_synthesize(bfly_kernel *transform, const bfly_cpu_program *program, char *scratch,
                     bfly_task *tasks, size_t task_count);

#endif
