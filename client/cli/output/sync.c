#include "client/cli/output/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

enum {
    AHEAD_SIZE = 1 << 22
};

bfly_status sync_file(int descriptor, const char *name, bfly_error *error)
{
    if (fsync(descriptor) != 0 && errno != EINVAL && errno != ENOTSUP)
        return BFLY_FAIL_ERRNO(error, "cannot sync %s to disk", name);
    return BFLY_OK;
}

bfly_status sync_parent(const char *path, bfly_error *error)
{
    char copy[PATH_MAX];
    bfly_text_copy(copy, sizeof copy, path);
    const char *parent = dirname(copy);
    int directory = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 && errno == EACCES) { /* It may be written, but not read. */
        sync();
        return BFLY_OK;
    }
    if (directory < 0)
        return BFLY_FAIL_ERRNO(error, "cannot sync %s to disk", parent);
    bfly_status status = sync_file(directory, parent, error);
    close(directory);
    return status;
}

bfly_status sync_file_system(int descriptor, const char *name, bfly_error *error)
{
    if (syncfs(descriptor) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot sync %s to disk", name);
    /* Without a journal, syncfs() writes the last blocks after it has flushed the disk's cache. */
    return sync_file(descriptor, name, error);
}

void sync_ahead(int descriptor, size_t added)
{
    off_t end = lseek(descriptor, 0, SEEK_CUR);
    off_t from = (end - (off_t)added) / AHEAD_SIZE * AHEAD_SIZE;
    off_t to = end / AHEAD_SIZE * AHEAD_SIZE;
    if (to > from)
        sync_file_range(descriptor, from, to - from, SYNC_FILE_RANGE_WRITE);
}
