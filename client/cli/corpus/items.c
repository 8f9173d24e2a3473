#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/corpus/items.h"

enum {
    FIRST_CAPACITY = 256
};

bfly_status item_add(item_list *list, const char *path, const char *name, corpus_item **item,
                     bfly_error *error)
{
    if (list->count == list->capacity) {
        size_t capacity = BFLY_MAX(2 * list->capacity, FIRST_CAPACITY);
        corpus_item *items = reallocarray(list->items, capacity, sizeof *items);
        if (!items)
            return BFLY_FAIL_MEMORY(error);
        list->items = items;
        list->capacity = capacity;
    }
    *item = &list->items[list->count++];
    **item = (corpus_item){.path = strdup(path), .name = name ? strdup(name) : NULL};
    return (*item)->path && ((*item)->name || !name) ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

void item_fail(corpus_item *item, const char *format, ...)
{
    if (item->state == ITEM_FAILED)
        return;
    item->state = ITEM_FAILED;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&item->failure, format, arguments) < 0)
        item->failure = NULL;
    else
        bfly_text_clean(item->failure);
    va_end(arguments);
}

void item_clear(corpus_item *item)
{
    free(item->path);
    free(item->name);
    free(item->failure);
    json_decref(item->valid_frames);
}

void item_list_clear(item_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        item_clear(&list->items[i]);
    free(list->items);
    *list = (item_list){0};
}

size_t count_items(const item_list *list, item_state state)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        count += list->items[i].state == state;
    return count;
}

bool item_has_result(const corpus *work, const corpus_item *item)
{
    if (work->format->is_archive)
        return archive_has(&work->archive, item->name);
    char path[PATH_MAX];
    struct stat details;
    if (item_output(work, item, path, NULL) != BFLY_OK || stat(path, &details) != 0 ||
        !S_ISREG(details.st_mode) || details.st_size == 0)
        return false;
    size_t value_size = work->run->texts[FLAG_FLOAT16] ? sizeof(uint16_t) : sizeof(float);
    stored_array file = {open(path, O_RDONLY | O_CLOEXEC), (uint64_t)details.st_size,
                         BFLY_MAX(work->frame_size, value_size)};
    if (file.descriptor < 0)
        return true; /* What cannot be looked at is not replaced. */
    bool is_whole = work->format->is_whole(&file);
    close(file.descriptor);
    return is_whole;
}

static int compare_items(const void *left, const void *right)
{
    const corpus_item *a = left;
    const corpus_item *b = right;
    int order = strcmp(a->name, b->name);
    if (order == 0)
        order = strcmp(a->path, b->path);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

void item_list_sort(item_list *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, compare_items);
}

static int compare_with_name(const void *name, const void *item)
{
    return strcmp(name, ((const corpus_item *)item)->name);
}

const corpus_item *item_find(const item_list *list, const char *name)
{
    if (list->count == 0)
        return NULL;
    return bsearch(name, list->items, list->count, sizeof *list->items, compare_with_name);
}
