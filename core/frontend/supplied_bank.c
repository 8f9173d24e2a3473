#include "core/frontend/supplied_bank.h"

#include <stdlib.h>

#include "core/base/settings_supplied.h"

typedef struct matrix {
    const float *values;
    size_t row_stride, bin_stride;
} matrix;

static float weight_at(const matrix *from, int32_t row, int32_t bin)
{
    return from->values[(size_t)row * from->row_stride + (size_t)bin * from->bin_stride];
}

static void place_rows(const matrix *from, int32_t bin_count, bfly_mel_bank *bank)
{
    for (int32_t row = 0; row < bank->row_count; row++) {
        int32_t first = 0;
        int32_t end = bin_count;
        while (end > 0 && weight_at(from, row, end - 1) == 0)
            end--;
        while (first < end && weight_at(from, row, first) == 0)
            first++;
        bank->rows[row] = (bfly_mel_row){first, end - first, bank->weight_count};
        bank->weight_count += end - first;
    }
}

bfly_status bfly_supplied_bank_build(const bfly_settings *settings, const bfly_tables *tables,
                                     const double *bin_gains, bfly_mel_bank *bank,
                                     bfly_error *error)
{
    const float *values = tables->values[BFLY_TABLE_BANK];
    size_t columns = (size_t)tables->sizes.bank_columns;
    matrix from = bfly_bank_is_transposed(settings, &tables->sizes) ? (matrix){values, 1, columns}
                                                                    : (matrix){values, columns, 1};
    *bank = (bfly_mel_bank){.row_count = settings->n_mels};
    bank->rows = calloc((size_t)bank->row_count, sizeof *bank->rows);
    if (!bank->rows)
        return BFLY_FAIL_MEMORY(error);
    place_rows(&from, bfly_settings_bin_count(settings), bank);

    bank->weights = calloc((size_t)BFLY_MAX(bank->weight_count, 1), sizeof *bank->weights);
    if (!bank->weights)
        return BFLY_FAIL_MEMORY(error);
    for (int32_t row = 0; row < bank->row_count; row++) {
        const bfly_mel_row *run = &bank->rows[row];
        for (int32_t i = 0, bin = run->first_bin; i < run->bin_count; i++, bin++)
            bank->weights[run->first_weight + i] =
                (float)(weight_at(&from, row, bin) * (bin_gains ? bin_gains[bin] : 1));
    }
    return BFLY_OK;
}
