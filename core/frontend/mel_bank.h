/* Triangular mel filters, stored sparsely: each is one run of bins.
 * A bank that is no longer written to may be read from any number of threads. */
#ifndef BFLY_CORE_FRONTEND_MEL_BANK_H
#define BFLY_CORE_FRONTEND_MEL_BANK_H

#include <stdint.h>

#include "core/base/settings.h"

typedef struct bfly_mel_row {
    int32_t first_bin;
    int32_t bin_count;    /* 0 if no bin falls in the triangle */
    int32_t first_weight; /* an index into the bank's weights */
} bfly_mel_row;

typedef struct bfly_mel_bank {
    int32_t row_count;
    int32_t weight_count;
    bfly_mel_row *rows;
    float *weights;
} bfly_mel_bank;

/* `bin_gains` is NULL, or a factor for each bin's weights. Clear the bank even after a failure. */
bfly_status bfly_mel_bank_build(const bfly_settings *settings, const double *bin_gains,
                                bfly_mel_bank *bank, bfly_error *error);

void bfly_mel_bank_clear(bfly_mel_bank *bank);

#endif
