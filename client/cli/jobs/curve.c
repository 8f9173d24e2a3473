/* A loss history in plain characters. The scale is logarithmic, as losses fall by many decades. */
#include <math.h>
#include <string.h>

#include "client/cli/jobs/jobs.h"

enum {
    ROWS = 11,
    COLUMNS = 64,
    ROWS_PER_LABEL = 5,
};

#define LEAST_LOSS 1e-30

static double step_at(const json_t *losses, size_t index)
{
    return json_number_value(json_array_get(json_array_get(losses, index), 0));
}

static double height_at(const json_t *losses, size_t index)
{
    return log10(
        fmax(json_number_value(json_array_get(json_array_get(losses, index), 1)), LEAST_LOSS));
}

/* Which of `count` cells holds a value between `from` and `to`. */
static int cell_of(double value, double from, double to, int count)
{
    double share = to != from ? (value - from) / (to - from) : 0;
    return (int)lround(fmin(fmax(share, 0), 1) * (count - 1));
}

void curve_print(const json_t *losses)
{
    size_t count = json_array_size(losses);
    if (count < 2)
        return;
    double top = height_at(losses, 0);
    double bottom = top;
    for (size_t i = 1; i < count; i++) {
        top = fmax(top, height_at(losses, i));
        bottom = fmin(bottom, height_at(losses, i));
    }
    double first = step_at(losses, 0);
    double last = step_at(losses, count - 1);
    char cells[ROWS][COLUMNS];
    int lengths[ROWS] = {0};
    memset(cells, ' ', sizeof cells);
    for (size_t i = 0; i < count; i++) {
        int row = cell_of(height_at(losses, i), top, bottom, ROWS);
        int column = cell_of(step_at(losses, i), first, last, COLUMNS);
        cells[row][column] = '*';
        lengths[row] = BFLY_MAX(lengths[row], column + 1);
    }

    printf("\n%9s\n", "loss");
    for (int row = 0; row < ROWS; row++) {
        if (row % ROWS_PER_LABEL == 0)
            printf("%9.3g", pow(10, top + (bottom - top) * row / (ROWS - 1)));
        else
            printf("%9s", "");
        printf(" |%.*s\n", lengths[row], cells[row]);
    }
    memset(cells[0], '-', COLUMNS);
    printf("%9s +%.*s\n", "", COLUMNS, cells[0]);
    printf("%9s  %-*.0f%*.0f\n", "step", COLUMNS / 2, first, COLUMNS / 2, last);
}
