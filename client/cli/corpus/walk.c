/* Finding the audio beneath directories. Links are followed, since corpora are often made of them.
 */
#include <errno.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/corpus/items.h"
#include "client/cli/input/input.h"
#include "client/cli/print.h"

static bool is_audio(const corpus *work, const char *name)
{
    return work->run->texts[FLAG_RAW] ? is_named_as_raw(name) : is_named_as_audio(name);
}

static bool is_output_directory(const corpus *work, const struct stat *directory)
{
    struct stat output;
    return stat(work->directory, &output) == 0 && output.st_dev == directory->st_dev &&
           output.st_ino == directory->st_ino;
}

static bfly_status visit(corpus *work, FTS *walk, FTSENT *entry, bfly_error *error)
{
    corpus_item *item = NULL;
    bool is_inside = entry->fts_level > FTS_ROOTLEVEL;
    if (is_inside && entry->fts_name[0] == '.') {
        fts_set(walk, entry, FTS_SKIP);
        /* A directory comes a second time. */
        return entry->fts_info == FTS_DP ? BFLY_OK
                                         : note_ignored(&work->hidden, entry->fts_path, error);
    }
    switch (entry->fts_info) {
    case FTS_D:
        if (is_inside && is_output_directory(work, entry->fts_statp))
            fts_set(walk, entry, FTS_SKIP);
        return BFLY_OK;
    case FTS_DP:
        return BFLY_OK;
    case FTS_DC:
        print_warning("%s leads back to a directory above it, and is not followed",
                      entry->fts_path);
        return BFLY_OK;
    case FTS_DNR:
    case FTS_ERR:
        BFLY_TRY(item_add(&work->list, entry->fts_path, NULL, &item, error));
        item_fail(item, "%s: cannot read it: %s", entry->fts_path, strerror(entry->fts_errno));
        return BFLY_OK;
    default:
        if (is_audio(work, entry->fts_name))
            return item_add(&work->list, entry->fts_path, NULL, &item, error);
        if (entry->fts_info == FTS_F && !work->run->texts[FLAG_RAW] &&
            is_media_with_audio(entry->fts_path)) {
            BFLY_TRY(item_add(&work->list, entry->fts_path, NULL, &item, error));
            item->yields = true;
            return BFLY_OK;
        }
        if (entry->fts_info == FTS_SLNONE)
            print_warning("%s is a link that leads nowhere", entry->fts_path);
        return note_ignored(&work->ignored, entry->fts_path, error);
    }
}

static bfly_status gather_directory(corpus *work, char *path, bfly_error *error)
{
    FTS *walk = fts_open((char *[]){path, NULL}, FTS_LOGICAL, NULL);
    if (!walk)
        return BFLY_FAIL_ERRNO(error, "cannot read %s", path);
    bfly_status status = BFLY_OK;
    for (FTSENT *entry = NULL; status == BFLY_OK && (errno = 0, entry = fts_read(walk));)
        status = visit(work, walk, entry, error);
    if (status == BFLY_OK && errno != 0)
        status = BFLY_FAIL_ERRNO(error, "cannot read all of %s", path);
    fts_close(walk);
    return status;
}

bfly_status gather_operands(corpus *work, bfly_error *error)
{
    for (char *const *operand = work->run->operands; *operand; operand++) {
        corpus_item *item = NULL;
        if (strcmp(*operand, "-") == 0)
            return FAIL_USAGE(work->run, error,
                              "standard input cannot go to a directory; name a file with -o, or "
                              "give --list - to read paths from it");
        BFLY_TRY(is_directory(*operand) ? gather_directory(work, *operand, error)
                                        : item_add(&work->list, *operand, NULL, &item, error));
    }
    item_list_sort(&work->ignored);
    item_list_sort(&work->hidden);
    return BFLY_OK;
}
