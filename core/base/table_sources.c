#include "core/base/table_sources.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/table_formats.h"

static const double least_kaldi_variance = 1e-20; /* as apply-cmvn has it */
/* Of a mean's square: how far below zero the rounding of float sums might take a variance. */
static const double variance_slack = 0.01;

static bool fits_a_float(double value)
{
    return fabs(value) <= FLT_MAX;
}

static bfly_status check_values(const bfly_table_file *file, bfly_error *error)
{
    size_t length = bfly_shape_length(&file->shape);
    for (size_t i = 0; i < length; i++) {
        if (fits_a_float(file->values[i]))
            continue;
        const char *rule = isfinite(file->values[i]) ? "fit in a float32" : "be finite";
        if (file->shape.rank < 2)
            return BFLY_FAIL(error, BFLY_INVALID, "it has %g at index %zu; values must %s",
                             file->values[i], i, rule);
        return BFLY_FAIL(error, BFLY_INVALID, "it has %g at [%zu,%zu]; values must %s",
                         file->values[i], i / file->shape.sizes[1], i % file->shape.sizes[1], rule);
    }
    return BFLY_OK;
}

static bfly_status allocate(bfly_tables *tables, bfly_table table, const bfly_shape *shape,
                            bfly_error *error)
{
    bfly_error cause;
    if (bfly_table_check_shape(table, shape, &cause) != BFLY_OK)
        return BFLY_FAIL(error, cause.status, "it %s", cause.message);
    return bfly_tables_allocate(tables, table, shape, error);
}

static bfly_status take_array(const bfly_table_file *file, bfly_table table, bfly_tables *tables,
                              bfly_error *error)
{
    bfly_shape shape = file->shape;
    size_t length = bfly_shape_length(&shape);
    if (table == BFLY_TABLE_WINDOW && shape.rank == 2 &&
        (shape.sizes[0] == 1 || shape.sizes[1] == 1))
        shape = (bfly_shape){1, {length}};
    BFLY_TRY(allocate(tables, table, &shape, error));
    for (size_t i = 0; i < length; i++)
        tables->values[table][i] = (float)file->values[i];
    return BFLY_OK;
}

typedef struct column_step {
    double shift, scale;
} column_step;

/* Kaldi's rows are the sums and then the count, and the sums of squares, which may be left out. */
static column_step step_of_column(const bfly_table_file *file, size_t column)
{
    const double *values = file->values;
    size_t rows = file->shape.sizes[0];
    size_t width = file->shape.sizes[1];
    if (file->format == BFLY_FILE_MVN)
        return (column_step){values[column], values[width + column]};
    if (file->format == BFLY_FILE_ARRAY)
        return rows == 2 ? (column_step){-values[column], 1 / values[width + column]}
                         : (column_step){-values[2 * column], 1 / values[2 * column + 1]};
    double count = values[width - 1];
    double mean = values[column] / count;
    double variance = rows == 2 ? values[width + column] / count - mean * mean : 1;
    if (variance < -variance_slack * mean * mean)
        return (column_step){-mean, NAN};
    return (column_step){-mean, 1 / sqrt(fmax(variance, least_kaldi_variance))};
}

static bfly_status count_columns(const bfly_table_file *file, size_t *columns, bfly_error *error)
{
    char text[BFLY_SHAPE_TEXT_SIZE];
    const size_t *sizes = file->shape.sizes;
    if (file->format != BFLY_FILE_KALDI) {
        if (file->shape.rank != 2 || (sizes[0] != 2 && sizes[1] != 2))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "it has shape %s; it must be [2, columns]: the means, and then the "
                             "deviations",
                             bfly_shape_format(&file->shape, text));
        *columns = sizes[0] == 2 ? sizes[1] : sizes[0];
        return BFLY_OK;
    }
    if (sizes[0] < 1 || sizes[0] > 2 || sizes[1] < 2)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "its matrix has shape %s; Kaldi's statistics are [2, columns + 1]",
                         bfly_shape_format(&file->shape, text));
    *columns = sizes[1] - 1;
    if (file->values[*columns] < 1)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "its first row must end with the number of frames, but ends with %g",
                         file->values[*columns]);
    return BFLY_OK;
}

static bfly_status take_statistics(const bfly_table_file *file, bfly_tables *tables,
                                   bfly_error *error)
{
    bfly_shape row = {.rank = 1};
    BFLY_TRY(count_columns(file, &row.sizes[0], error));
    BFLY_TRY(allocate(tables, BFLY_TABLE_SHIFTS, &row, error));
    BFLY_TRY(allocate(tables, BFLY_TABLE_SCALES, &row, error));
    for (size_t column = 0; column < row.sizes[0]; column++) {
        column_step step = step_of_column(file, column);
        if (isnan(step.scale))
            return BFLY_FAIL(
                error, BFLY_INVALID,
                "column %zu has a negative variance, so its rows are not sums and "
                "sums of squares; to subtract only the means, give the first row alone",
                column);
        if (!fits_a_float(step.scale))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "column %zu has a deviation of %g, which nothing can be divided by%s",
                             column, 1 / step.scale,
                             file->format == BFLY_FILE_ARRAY && column + 1 == row.sizes[0]
                                 ? "; a .npy file holds means and deviations, not Kaldi's sums"
                                 : "");
        tables->values[BFLY_TABLE_SHIFTS][column] = (float)step.shift;
        tables->values[BFLY_TABLE_SCALES][column] = (float)step.scale;
    }
    return BFLY_OK;
}

static bfly_status add_table(const bfly_table_source *source, bfly_table table, bfly_tables *tables,
                             bfly_error *error)
{
    if (!source->data)
        return BFLY_OK;
    bool statistics = table == BFLY_TABLE_SHIFTS;
    bfly_table_file file = {0};
    bfly_error cause;
    bfly_status status = bfly_table_file_read(source, statistics, &file, &cause);
    if (status == BFLY_OK)
        status = check_values(&file, &cause);
    if (status == BFLY_OK)
        status = statistics ? take_statistics(&file, tables, &cause)
                            : take_array(&file, table, tables, &cause);
    free(file.values);
    if (status == BFLY_OK)
        return BFLY_OK;
    return BFLY_FAIL(error, status, "the %s%s%.250s: %s",
                     statistics ? "statistics" : bfly_table_name(table), source->name ? " " : "",
                     source->name ? source->name : "", cause.message);
}

bfly_status bfly_tables_read(bfly_tables *tables, const bfly_table_sources *sources,
                             bfly_error *error)
{
    if (!sources->window.data && !sources->bank.data && !sources->statistics.data)
        return BFLY_FAIL(error, BFLY_INVALID, "give a window, a bank or statistics");
    BFLY_TRY(add_table(&sources->window, BFLY_TABLE_WINDOW, tables, error));
    BFLY_TRY(add_table(&sources->bank, BFLY_TABLE_BANK, tables, error));
    return add_table(&sources->statistics, BFLY_TABLE_SHIFTS, tables, error);
}
