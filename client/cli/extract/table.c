/* Powers by frequency, for people or as JSON. */
#include "client/cli/extract/extract.h"

typedef struct table_line {
    size_t row;
    long bin; /* negative for no line */
    double hertz, power;
} table_line;

static size_t row_floats(const bfly_array *array, const table_layout *table)
{
    size_t floats = 1;
    for (uint32_t axis = array->rank - table->row_rank; axis < array->rank; axis++)
        floats *= array->shape[axis];
    return floats;
}

static size_t total_lines(const extraction *job, const table_layout *table)
{
    const bfly_array *array = &job->result;
    if (array->rank < table->row_rank || array->size == 0)
        return 0;
    return array->size / sizeof(float) / row_floats(array, table) * table->line_count(array);
}

static table_line line_at(const extraction *job, const table_layout *table, size_t index)
{
    size_t lines = table->line_count(&job->result);
    const float *row = (const float *)job->values + index / lines * row_floats(&job->result, table);
    float bin = 0;
    float power = 0;
    table->line(row, index % lines, &bin, &power);
    return (table_line){index / lines, (long)bin, (double)bin * job->rate / job->n_fft, power};
}

void table_print(const extraction *job, const table_layout *table)
{
    bool has_rows = job->result.rank > table->row_rank;
    printf("%s%7s %12s %14s\n", has_rows ? "    row " : "", "bin", "Hz", "power");
    for (size_t i = 0, count = total_lines(job, table); i < count; i++) {
        table_line line = line_at(job, table, i);
        if (line.bin < 0)
            continue;
        if (has_rows)
            printf("%7zu ", line.row);
        printf("%7ld %12.3f %14.6e\n", line.bin, line.hertz, line.power);
    }
}

json_t *table_json(const extraction *job, const table_layout *table)
{
    json_t *lines = json_array();
    for (size_t i = 0, count = total_lines(job, table); i < count; i++) {
        table_line line = line_at(job, table, i);
        if (line.bin >= 0)
            json_array_append_new(lines, json_pack("{sI sI sf sf}", "row", (json_int_t)line.row,
                                                   "bin", (json_int_t)line.bin, "hz", line.hertz,
                                                   "power", line.power));
    }
    return lines;
}
