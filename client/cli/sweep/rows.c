/* A sweep's cells as a table, CSV or JSON, all from one list of columns. */
#include <math.h>
#include <string.h>

#include "client/cli/print.h"
#include "client/cli/sweep/sweep.h"
#include "core/base/settings_text.h"

typedef struct column {
    const char *name;
    int width;      /* in the table; negative for text, which is aligned to the left */
    bool is_figure; /* it is left out under --limit */
} column;

static const column columns[] = {
    {"device", -7, false},       {"variant", -8, false},   {"kernel", -9, true},
    {"n_fft", 6, false},         {"batch", 7, false},      {"steps", 5, true},
    {"round_trip_us", 13, true}, {"compute_us", 10, true}, {"ns_per_row", 11, true},
    {"error", 8, true},          {"status", -10, false},   {"message", -1, false},
};

static json_t *cell_json(const sweep_cell *cell, bool limits_only)
{
    size_t length = 0;
    const char *variant = bfly_word_at(SWEEP_VARIANT_WORDS, (int)cell->variant, &length);
    /* json_real() gives NULL for NaN. */
    json_t *json = json_pack(
        "{so ss% so sI sI so? so? so? so? so? ss so}", "device", json_from_text(cell->device),
        "variant", variant, length, "kernel", json_from_text(cell->kernel), "n_fft",
        (json_int_t)cell->n_fft, "batch", (json_int_t)cell->batch, "steps",
        isnan(cell->steps) ? NULL : json_integer((json_int_t)cell->steps), "round_trip_us",
        json_real(cell->round_trip_us), "compute_us", json_real(cell->compute_us), "ns_per_row",
        json_real(1000 * cell->compute_us / (double)cell->batch), "error", json_real(cell->error),
        "status", bfly_status_word(cell->failure.status), "message",
        json_from_text(cell->failure.message));
    for (size_t i = 0; i < BFLY_COUNT(columns); i++)
        if (limits_only && columns[i].is_figure)
            json_object_del(json, columns[i].name);
    return json;
}

/* A spreadsheet would take text that starts with one of these for a formula. */
static void put_csv_text(const char *text)
{
    bool is_formula = *text && strchr("=+-@", *text);
    if (!is_formula && !strpbrk(text, ",\"")) {
        fputs(text, stdout);
        return;
    }
    fputs(is_formula ? "\"'" : "\"", stdout);
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

/* Without a cell, the heading. */
static void print_line(const sweep_rows *rows, const json_t *cell)
{
    char line[2 * sizeof(bfly_error)];
    size_t length = 0;
    for (const column *each = columns; each < columns + BFLY_COUNT(columns); each++) {
        if (rows->limits_only && each->is_figure)
            continue;
        char number[32];
        const char *text = cell ? text_at(cell, each->name) : each->name;
        if (json_is_number(json_object_get(cell, each->name))) {
            snprintf(number, sizeof number, strcmp(each->name, "error") == 0 ? "%.1e" : "%.0f",
                     number_at(cell, each->name));
            text = number;
        }
        if (rows->as_csv) {
            fputs(each > columns ? "," : "", stdout);
            put_csv_text(text);
        } else {
            int added = snprintf(line + length, sizeof line - length, "%*s  ", each->width, text);
            length = BFLY_MIN(length + (size_t)added, sizeof line - 1);
        }
    }
    while (length > 0 && line[length - 1] == ' ')
        length--;
    fwrite(line, 1, length, stdout);
    putchar('\n');
}

void rows_begin(sweep_rows *rows, const invocation *run)
{
    *rows = (sweep_rows){.as_csv = run->texts[FLAG_CSV] != NULL,
                         .limits_only = run->texts[FLAG_LIMIT] != NULL};
    if (run->texts[FLAG_JSON])
        rows->cells = json_array();
    else
        print_line(rows, NULL);
}

bfly_status rows_add(sweep_rows *rows, const sweep_cell *cell, bfly_error *error)
{
    json_t *json = cell_json(cell, rows->limits_only);
    if (!json)
        return BFLY_FAIL_MEMORY(error);
    if (rows->cells)
        return json_array_append_new(rows->cells, json) == 0 ? BFLY_OK : BFLY_FAIL_MEMORY(error);
    print_line(rows, json);
    json_decref(json);
    return fflush(stdout) == 0 ? BFLY_OK
                               : BFLY_FAIL_ERRNO(error, "cannot write to standard output");
}
