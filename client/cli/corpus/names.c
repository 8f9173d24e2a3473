/* What each result is called. A path is named by its part beneath the deepest directory that holds
 * all the inputs, so a name has no "..", and never leads out of the output directory. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/corpus/items.h"
#include "client/cli/input/entry.h"
#include "client/cli/print.h"

enum {
    FULL_PATH_SIZE = 2 * PATH_MAX
};

static bool is_dots(const char *part, size_t length, size_t count)
{
    return length == count && strspn(part, ".") >= count;
}

static void cut_last_part(char *path)
{
    char *slash = strrchr(path, '/');
    *(slash ? slash : path) = '\0';
}

/* By its text alone: a link is named for where it is, and not for where it leads. "/" gives "". */
static void make_absolute(const char *here, const char *path, char full[FULL_PATH_SIZE])
{
    bfly_text_copy(full, PATH_MAX, *path == '/' || strcmp(here, "/") == 0 ? "" : here);
    for (size_t length = 0; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        size_t end = strlen(full);
        if (is_dots(path, length, 2))
            cut_last_part(full);
        else if (length > 0 && !is_dots(path, length, 1))
            snprintf(full + end, FULL_PATH_SIZE - end, "/%.*s", (int)length, path);
    }
}

static bool is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

static void widen_root(corpus *work, const char *directory, bool *has_root)
{
    if (!*has_root)
        bfly_text_copy(work->root, sizeof work->root, directory);
    *has_root = true;
    while (!is_within(directory, work->root))
        cut_last_part(work->root);
}

/* A run on part of a corpus names its files as the run on the whole did. */
static void prefer_earlier_root(corpus *work)
{
    const json_t *earlier = json_object_get(work->earlier, "root");
    char root[PATH_MAX];
    bfly_text_copy(root, sizeof root, work->root);
    for (bool more = earlier; more; cut_last_part(root)) {
        json_t *text = json_from_text(*root ? root : "/");
        if (json_equal(text, earlier))
            bfly_text_copy(work->root, sizeof work->root, root);
        json_decref(text);
        more = *root;
    }
}

/* A line that is no path at all, such as a heading, must not move every other result. */
static void find_root(corpus *work, const char *here)
{
    char full[FULL_PATH_SIZE];
    bool has_root = false;
    for (char *const *operand = work->run->operands; *operand; operand++) {
        if (is_directory(*operand)) {
            make_absolute(here, *operand, full);
            widen_root(work, full, &has_root);
        }
    }
    for (size_t i = 0; i < work->list.count; i++) {
        const corpus_item *item = &work->list.items[i];
        make_absolute(here, item->path, full);
        cut_last_part(full);
        if (item->state == ITEM_FAILED || (has_root && is_within(full, work->root)))
            continue;
        if (access(item->path, F_OK) == 0 || (strchr(item->path, '/') && is_directory(full)))
            widen_root(work, full, &has_root);
    }
    prefer_earlier_root(work);
}

static bfly_status name_by_path(corpus *work, corpus_item *item, const char *here,
                                bfly_error *error)
{
    char full[FULL_PATH_SIZE];
    make_absolute(here, item->path, full);
    const char *name = full + (is_within(full, work->root) ? strlen(work->root) : 0);
    name += *name == '/';
    const char *extension = path_extension(name);
    item->name = strndup(name, extension ? (size_t)(extension - 1 - name) : strlen(name));
    return item->name ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

static bfly_status name_by_paths(corpus *work, bfly_error *error)
{
    char here[PATH_MAX];
    if (!getcwd(here, sizeof here))
        return BFLY_FAIL_ERRNO(error, "cannot find the working directory");
    find_root(work, here);
    for (size_t i = 0; i < work->list.count; i++)
        BFLY_TRY(name_by_path(work, &work->list.items[i], here, error));
    return BFLY_OK;
}

/* An id may have slashes, which make directories. */
static bool stays_inside(const char *name)
{
    for (;; name++) {
        size_t length = strcspn(name, "/");
        if (length == 0 || is_dots(name, length, 1) || is_dots(name, length, 2))
            return false;
        name += length;
        if (!*name)
            return true;
    }
}

/* What a path that does not exist seems to have been meant as. */
static const char *hint_for(const corpus *work, const char *path)
{
    size_t length = strlen(path);
    char archive[PATH_MAX];
    int64_t offset = 0;
    if (length > 0 && path[length - 1] == '|')
        return "; a command is run only from a line of a wav.scp that ends in |, with no quote";
    if (length > 0 && path[length - 1] == ']' && strchr(path, ':'))
        return "; a range in brackets is not read, so cut recordings with --segments";
    if (!work->has_ids && entry_parse(path, archive, &offset))
        return "; an offset into an archive needs an id before it, in a wav.scp";
    return "";
}

/* A file that is missing fails here, so that it cannot take a good one's name. */
static void check_file(const corpus *work, corpus_item *item)
{
    char archive[PATH_MAX];
    int64_t offset = 0;
    bool is_entry = item->form == SOURCE_ENTRY && entry_parse(item->path, archive, &offset);
    struct stat file;
    if (stat(is_entry ? archive : item->path, &file) != 0) {
        const char *cause = strerror(errno);
        item_fail(item, "%s: cannot open it: %s%s", item->path, cause, hint_for(work, item->path));
    } else if (!S_ISREG(file.st_mode) || strcmp(item->path, "-") == 0) {
        item_fail(item, "%s: it is %s", item->path,
                  S_ISDIR(file.st_mode) ? "a directory" : "not a regular file");
    }
}

static void check_item(const corpus *work, corpus_item *item)
{
    if (item->form != SOURCE_COMMAND)
        check_file(work, item);
    if (work->format->is_archive) {
        for (char *letter = item->name; *letter; letter++)
            *letter = kaldi_key_letter(*letter);
        if (strlen(item->name) >= PATH_MAX)
            item_fail(item, "its id is too long");
    } else if (!stays_inside(item->name)) {
        item_fail(item, "this id does not name a file inside %s; change it, or give --format ark",
                  work->directory);
    }
}

static bool is_repeat(const corpus_item *a, const corpus_item *b)
{
    if (a->start != b->start || a->end != b->end || a->channel != b->channel || a->form != b->form)
        return false;
    return a->form == SOURCE_FILE ? is_same_file(a->path, b->path) : strcmp(a->path, b->path) == 0;
}

/* Neither is written, since the result would otherwise depend on which came first. */
static void fail_clash(const corpus *work, corpus_item *item, const corpus_item *other)
{
    if (work->has_ids)
        item_fail(item, "line %" PRIu32 " has the same id", other->line);
    else
        item_fail(item, "%s: its result would have the same name as that of %s; rename one",
                  item->path, other->path);
}

/* Passes over the items that yield, where one that does not has their name, or an earlier one. */
static bfly_status drop_yielding(corpus *work, bfly_error *error)
{
    item_list *list = &work->list;
    bfly_status status = BFLY_OK;
    size_t kept = 0;
    for (size_t first = 0, end = 0; first < list->count; first = end) {
        bool is_taken = false;
        for (; end < list->count && strcmp(list->items[end].name, list->items[first].name) == 0;
             end++)
            is_taken |= !list->items[end].yields;
        for (corpus_item *item = &list->items[first]; item < list->items + end; item++) {
            if (!item->yields || (!is_taken && item == &list->items[first])) {
                list->items[kept++] = *item;
                continue;
            }
            if (status == BFLY_OK)
                status = note_ignored(&work->ignored, item->path, error);
            item_clear(item);
        }
    }
    list->count = kept;
    item_list_sort(&work->ignored);
    return status;
}

static void settle_clashes(corpus *work)
{
    item_list *list = &work->list;
    corpus_item *holder = NULL; /* the first usable item of the present name */
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        corpus_item *item = &list->items[kept++];
        *item = list->items[i];
        if (item->state == ITEM_FAILED)
            continue;
        if (!holder || strcmp(holder->name, item->name) != 0) {
            holder = item;
        } else if (is_repeat(holder, item)) {
            item_clear(item);
            kept--;
        } else {
            fail_clash(work, holder, item);
            fail_clash(work, item, holder);
        }
    }
    list->count = kept;
}

bfly_status name_items(corpus *work, bfly_error *error)
{
    if (!work->has_ids)
        BFLY_TRY(name_by_paths(work, error));
    for (size_t i = 0; i < work->list.count; i++)
        check_item(work, &work->list.items[i]);
    item_list_sort(&work->list);
    BFLY_TRY(drop_yielding(work, error));
    settle_clashes(work);
    return BFLY_OK;
}

bfly_status item_output(const corpus *work, const corpus_item *item, char path[PATH_MAX],
                        bfly_error *error)
{
    if (snprintf(path, PATH_MAX, "%s/%s.%s", work->directory, item->name, work->format->name) >=
        PATH_MAX)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "its result's path would be too long");
    return BFLY_OK;
}
