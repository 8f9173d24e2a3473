/* Lays a plan's tables out as the program's kernel reads them. */
#ifndef BFLY_GPU_BACKEND_TABLES_H
#define BFLY_GPU_BACKEND_TABLES_H

#include "gpu/backend/program.h"

/* Of the bank's rows and weights together, for a kernel with such tiles. */
int32_t bfly_cuda_mel_bytes(const bfly_plan *plan, int32_t tile_frames);

/* For a program whose kernel is chosen. It waits for its own copy, and for no other work. */
bfly_status bfly_cuda_upload_tables(bfly_cuda_program *program, bfly_error *error);

/* False if a row is so wide that its padding passes the last bin, as only a supplied one can be. A
 * tuned kernel would read whatever lies there, and 0 times a NaN is a NaN. */
bool bfly_cuda_mel_stays_in_bins(const bfly_plan *plan, int32_t tile_frames);

#endif
