#include "core/base/tables.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"

const char *bfly_table_name(bfly_table table)
{
    static const char *const names[BFLY_TABLE_COUNT] = {
        [BFLY_TABLE_WINDOW] = "window",           [BFLY_TABLE_BANK] = "bank",
        [BFLY_TABLE_SHIFTS] = "statistics.shift", [BFLY_TABLE_SCALES] = "statistics.scale",
        [BFLY_TABLE_EQUALIZER] = "equalizer",
    };
    return names[table];
}

bfly_shape bfly_table_shape(const bfly_table_sizes *sizes, bfly_table table)
{
    if (table == BFLY_TABLE_BANK)
        return (bfly_shape){2, {(size_t)sizes->bank_rows, (size_t)sizes->bank_columns}};
    if (table == BFLY_TABLE_EQUALIZER)
        return (bfly_shape){2, {BFLY_EQUALIZER_ROWS, (size_t)sizes->equalizer}};
    return (bfly_shape){1,
                        {(size_t)(table == BFLY_TABLE_WINDOW ? sizes->window : sizes->statistics)}};
}

size_t bfly_table_length(const bfly_table_sizes *sizes, bfly_table table)
{
    bfly_shape shape = bfly_table_shape(sizes, table);
    return bfly_shape_length(&shape);
}

bfly_status bfly_table_check_shape(bfly_table table, const bfly_shape *shape, bfly_error *error)
{
    char text[BFLY_SHAPE_TEXT_SIZE];
    bfly_shape_format(shape, text);
    if (table == BFLY_TABLE_EQUALIZER) {
        if (shape->rank == 2 && shape->sizes[0] == BFLY_EQUALIZER_ROWS && shape->sizes[1] >= 1 &&
            shape->sizes[1] <= BFLY_MAX_MELS)
            return BFLY_OK;
        return BFLY_FAIL(error, BFLY_INVALID, "has shape %s; it must be [%d, n-mels]", text,
                         BFLY_EQUALIZER_ROWS);
    }
    if (table != BFLY_TABLE_BANK) {
        int most = table == BFLY_TABLE_WINDOW ? BFLY_MAX_N_FFT : BFLY_MAX_STATISTICS;
        if (shape->rank == 1 && shape->sizes[0] >= 1 && shape->sizes[0] <= (size_t)most)
            return BFLY_OK;
        return BFLY_FAIL(error, BFLY_INVALID,
                         "has shape %s; it must be one row of from 1 to %d values", text, most);
    }
    size_t fewer = BFLY_MIN(shape->sizes[0], shape->sizes[1]);
    size_t more = BFLY_MAX(shape->sizes[0], shape->sizes[1]);
    if (shape->rank != 2 || fewer == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "has shape %s; it must be [n-mels, n-fft/2 + 1]",
                         text);
    if (fewer > BFLY_MAX_MELS || more > BFLY_MAX_BANK_WEIGHTS / fewer)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "has shape %s; a bank is limited to %d bands and %d weights", text,
                         BFLY_MAX_MELS, BFLY_MAX_BANK_WEIGHTS);
    return BFLY_OK;
}

bfly_status bfly_tables_allocate(bfly_tables *tables, bfly_table table, const bfly_shape *shape,
                                 bfly_error *error)
{
    float *values = malloc(bfly_shape_length(shape) * sizeof *values);
    if (!values)
        return BFLY_FAIL_MEMORY(error);
    free(tables->values[table]);
    tables->values[table] = values;
    int32_t first = (int32_t)shape->sizes[0];
    if (table == BFLY_TABLE_WINDOW) {
        tables->sizes.window = first;
    } else if (table == BFLY_TABLE_BANK) {
        tables->sizes.bank_rows = first;
        tables->sizes.bank_columns = (int32_t)shape->sizes[1];
    } else if (table == BFLY_TABLE_EQUALIZER) {
        tables->sizes.equalizer = (int32_t)shape->sizes[1];
    } else {
        tables->sizes.statistics = first;
    }
    return BFLY_OK;
}

bfly_status bfly_tables_copy(bfly_tables *to, const bfly_tables *from, bfly_error *error)
{
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++) {
        if (!from->values[table])
            continue;
        bfly_shape shape = bfly_table_shape(&from->sizes, table);
        BFLY_TRY(bfly_tables_allocate(to, table, &shape, error));
        memcpy(to->values[table], from->values[table], bfly_shape_length(&shape) * sizeof(float));
    }
    return BFLY_OK;
}

static bfly_status check_equalizer(const bfly_tables *tables, bfly_error *error)
{
    const float *values = tables->values[BFLY_TABLE_EQUALIZER];
    int32_t band_count = tables->sizes.equalizer;
    for (int32_t i = 0; i < BFLY_EQUALIZER_ROWS * band_count; i++) {
        int least = i / band_count < BFLY_EQUALIZER_TOLERANCE ? -BFLY_MAX_LEVEL : 0;
        if (values[i] < (float)least || values[i] > BFLY_MAX_LEVEL)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "tensor \"%s\" has %g at index %d; it must be from %d to %d dB",
                             bfly_table_name(BFLY_TABLE_EQUALIZER), values[i], i, least,
                             BFLY_MAX_LEVEL);
    }
    return BFLY_OK;
}

bfly_status bfly_tables_check(const bfly_tables *tables, bfly_error *error)
{
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++) {
        const float *values = tables->values[table];
        size_t length = bfly_table_length(&tables->sizes, table);
        if (length && !values)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "tensor \"%s\" is missing; statistics are shifts and scales",
                             bfly_table_name(table));
        for (size_t i = 0; i < length; i++)
            if (!isfinite(values[i]))
                return BFLY_FAIL(error, BFLY_INVALID,
                                 "tensor \"%s\" has %g at index %zu; it must be finite",
                                 bfly_table_name(table), values[i], i);
    }
    return check_equalizer(tables, error);
}

void bfly_tables_clear(bfly_tables *tables)
{
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++)
        free(tables->values[table]);
    *tables = (bfly_tables){0};
}
