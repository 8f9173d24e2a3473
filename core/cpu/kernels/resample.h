/* The bfly_resampling_kernel of one instruction set. */
#ifndef BFLY_CORE_CPU_KERNELS_RESAMPLE_H
#define BFLY_CORE_CPU_KERNELS_RESAMPLE_H

#include "core/cpu/resampling.h"
#include "core/cpu/vector/vector.h"

#define bfly_resample BFLY_PER_ISA(bfly_resample)

void bfly_resample(const bfly_resampling_tile *tile);

#endif
