/* FFTW as the CPU's row transforms. It is under the GPL, so only bflyd and training link this. */
#ifndef BFLY_CORE_FFTW_ROWS_H
#define BFLY_CORE_FFTW_ROWS_H

#include "core/cpu/row_transforms.h"

extern const bfly_row_transforms bfly_fftw_rows;

/* Whether the CPU leaves this size to FFTW, so that making or destroying a program takes the lock
 * of FFTW's planner. */
bool bfly_fftw_takes(int32_t size);

/* How many times as long a frame of this size takes as n log2 n would have it, at the pace of our
 * own kernels. It is 1 for their sizes. */
double bfly_fftw_slowdown(int32_t size);

#endif
