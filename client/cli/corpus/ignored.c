/* Naming the files that a search of directories passed over. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/corpus/items.h"
#include "client/cli/print.h"

enum {
    MOST_KINDS = 12,
    MOST_NAMED = 3, /* of each kind, unless all of them fit in MOST_KINDS names */
};

bfly_status note_ignored(item_list *list, const char *path, bfly_error *error)
{
    const char *extension = path_extension(path);
    const char *kind = extension ? extension - 1 : "without an extension";
    corpus_item *item = NULL;
    return item_add(list, path, *basename(path) == '.' ? "hidden" : kind, &item, error);
}

static void print_clean(const char *before, const char *text)
{
    char clean[PATH_MAX];
    bfly_text_copy(clean, sizeof clean, text);
    bfly_text_clean(clean);
    fprintf(stderr, "%s%s", before, clean);
}

/* A line for each kind, so that one odd file shows among thousands of transcripts. */
static void print_kinds(const item_list *list)
{
    size_t most_named = list->count <= MOST_KINDS ? list->count : MOST_NAMED;
    size_t first = 0;
    for (size_t kinds = 0; first < list->count && kinds < MOST_KINDS; kinds++) {
        const corpus_item *items = list->items + first;
        size_t count = 1;
        while (first + count < list->count && strcmp(items[count].name, items->name) == 0)
            count++;
        fprintf(stderr, "  %zu", count);
        print_clean(" ", items->name);
        for (size_t i = 0; i < BFLY_MIN(count, most_named); i++)
            print_clean(i ? ", " : ": ", items[i].path);
        if (count > most_named)
            fprintf(stderr, " and %zu more", count - most_named);
        fputc('\n', stderr);
        first += count;
    }
    if (first < list->count)
        fprintf(stderr, "  %zu of other kinds\n", list->count - first);
}

void print_ignored(const corpus *work)
{
    if (work->ignored.count + work->hidden.count == 0)
        return;
    bool is_partial = work->ignored.count > MOST_KINDS || work->hidden.count > MOST_KINDS;
    is_partial &= work->list.count > 0; /* Otherwise there is no report. */
    fprintf(stderr, "Passed over%s:\n", is_partial ? " (--json names them all)" : "");
    print_kinds(&work->ignored);
    print_kinds(&work->hidden);
}

json_t *paths_json(const item_list *list)
{
    json_t *paths = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(paths, json_from_text(list->items[i].path));
    return paths;
}
