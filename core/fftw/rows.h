/* FFTW as the CPU's row transforms. It is under the GPL, so only bflyd and training link this. */
#ifndef BFLY_CORE_FFTW_ROWS_H
#define BFLY_CORE_FFTW_ROWS_H

#include "core/cpu/row_transforms.h"

extern const bfly_row_transforms bfly_fftw_rows;

#endif
