/* Powers by frequency, for people or as JSON. */
#include <math.h>

#include "client/cli/extract/extract.h"

typedef struct table_line {
    size_t channel, row;
    double bin; /* negative for no line */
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
    size_t place = index / lines;
    bool has_rows = job->result.rank > table->row_rank + (job->channel > 0);
    size_t rows = has_rows ? job->result.shape[job->channel > 0] : 1;
    return (table_line){place / rows, place % rows, bin, (double)bin * job->rate / job->n_fft,
                        power};
}

static bool is_whole(double bin)
{
    return bin == floor(bin);
}

void table_print(const extraction *job, const table_layout *table)
{
    bool has_channels = job->channel > 0;
    bool has_rows = job->result.rank > table->row_rank + has_channels;
    int decimals = 0;
    for (size_t i = 0, count = total_lines(job, table); i < count && !decimals; i++)
        decimals = is_whole(line_at(job, table, i).bin) ? 0 : 3;
    int width = decimals ? 10 : 7;
    printf("%s%s%*s %12s %14s\n", has_channels ? "channel " : "", has_rows ? "    row " : "", width,
           "bin", "Hz", "power");
    for (size_t i = 0, count = total_lines(job, table); i < count; i++) {
        table_line line = line_at(job, table, i);
        if (line.bin < 0)
            continue;
        if (has_channels)
            printf("%7zu ", line.channel);
        if (has_rows)
            printf("%7zu ", line.row);
        printf("%*.*f %12.3f %14.6e\n", width, decimals, line.bin, line.hertz, line.power);
    }
}

json_t *table_json(const extraction *job, const table_layout *table)
{
    json_t *lines = json_array();
    for (size_t i = 0, count = total_lines(job, table); i < count; i++) {
        table_line line = line_at(job, table, i);
        if (line.bin < 0)
            continue;
        json_t *channel = job->channel ? json_integer((json_int_t)line.channel) : NULL;
        json_t *bin = is_whole(line.bin) ? json_integer((json_int_t)line.bin) : json_real(line.bin);
        json_array_append_new(lines, json_pack("{so* sI so sf sf}", "channel", channel, "row",
                                               (json_int_t)line.row, "bin", bin, "hz", line.hertz,
                                               "power", line.power));
    }
    return lines;
}
