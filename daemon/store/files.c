#include "daemon/store/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/hash.h"

#define FOLDER "checkpoints"
#define EXTENSION ".safetensors"
#define TEMPORARY_NAME "incoming.tmp" /* one is enough, as there is one writer */

enum {
    HASH_DIGITS = BFLY_HASH_TEXT_SIZE - 1
};

static bool starts_with_hash(const char *text)
{
    return strspn(text, "0123456789abcdef") == HASH_DIGITS;
}

static const char *make_path(char path[PATH_MAX], const char *directory, const char *name,
                             const char *extension)
{
    snprintf(path, PATH_MAX, "%s/" FOLDER "/%s%s", directory, name, extension);
    return path;
}

DIR *files_open_folder(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = descriptor >= 0 ? fdopendir(descriptor) : NULL;
    if (descriptor >= 0 && !folder)
        close(descriptor);
    return folder;
}

bfly_status files_sync_folder(const char *path, bfly_error *error)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bfly_status status = BFLY_OK;
    if (folder < 0 || fsync(folder) != 0)
        status = BFLY_FAIL_ERRNO(error, "cannot sync %s", path);
    if (folder >= 0)
        close(folder);
    return status;
}

bfly_status files_create_folder(const char *path, mode_t mode, bfly_error *error)
{
    if (mkdir(path, mode) != 0)
        return errno == EEXIST ? BFLY_OK : BFLY_FAIL_ERRNO(error, "cannot create %s", path);
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", path);
    return files_sync_folder(parent, error);
}

bfly_status files_create_directory(const char *directory, bfly_error *error)
{
    char path[PATH_MAX];
    make_path(path, directory, "", "");
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        /* The state directory's own mode decides who may read what is inside. */
        bool inside = slash[1] == '\0';
        *slash = '\0';
        BFLY_TRY(files_create_folder(path, inside ? 0755 : 0700, error));
        *slash = '/';
    }
    return BFLY_OK;
}

bfly_status files_write_synced(const char *path, const void *bytes, size_t size, const char *ending,
                               bfly_error *error)
{
    FILE *file = fopen(path, "we");
    bfly_status status = BFLY_OK;
    if (!file || fwrite(bytes, 1, size, file) != size || fputs(ending, file) < 0 ||
        fflush(file) != 0 || fsync(fileno(file)) != 0)
        status = BFLY_FAIL_ERRNO(error, "cannot write %s", path);
    if (file)
        fclose(file);
    return status;
}

bfly_status files_write(const char *directory, const char *hash, const void *bytes, size_t size,
                        bfly_error *error)
{
    char temporary[PATH_MAX];
    char path[PATH_MAX];
    BFLY_TRY(files_create_directory(directory, error));
    BFLY_TRY(files_write_synced(make_path(temporary, directory, TEMPORARY_NAME, ""), bytes, size,
                                "", error));
    if (rename(temporary, make_path(path, directory, hash, EXTENSION)) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot create %s", path);
    return files_sync_folder(make_path(path, directory, "", ""), error);
}

static bfly_status read_checked(FILE *file, const char *path, const char *hash, size_t size,
                                void **bytes, bfly_error *error)
{
    struct stat details;
    if (fstat(fileno(file), &details) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot read %s", path);
    if ((size_t)details.st_size != size)
        return BFLY_FAIL(error, BFLY_CORRUPT, "%s fails its hash: it has %zu bytes, not %zu", path,
                         (size_t)details.st_size, size);
    *bytes = malloc(size);
    if (!*bytes)
        return BFLY_FAIL_MEMORY(error);
    size_t count = fread(*bytes, 1, size, file);
    if (ferror(file))
        return BFLY_FAIL_ERRNO(error, "cannot read %s", path);
    char actual[BFLY_HASH_TEXT_SIZE];
    bfly_hash(*bytes, count, actual);
    if (strcmp(actual, hash) != 0)
        return BFLY_FAIL(error, BFLY_CORRUPT, "%s fails its hash", path);
    return BFLY_OK;
}

bfly_status files_read(const char *directory, const char *hash, size_t size, void **bytes,
                       bfly_error *error)
{
    *bytes = NULL;
    if (!starts_with_hash(hash))
        return BFLY_FAIL(error, BFLY_CORRUPT, "its hash in the catalog is damaged");
    char path[PATH_MAX];
    FILE *file = fopen(make_path(path, directory, hash, EXTENSION), "re");
    if (!file && errno == ENOENT)
        return BFLY_FAIL(error, BFLY_CORRUPT, "%s is missing", path);
    if (!file)
        return BFLY_FAIL_ERRNO(error, "cannot read %s", path);
    bfly_status status = read_checked(file, path, hash, size, bytes, error);
    fclose(file);
    if (status != BFLY_OK) {
        free(*bytes);
        *bytes = NULL;
    }
    return status;
}

bool files_exist(const char *directory, const char *hash)
{
    char path[PATH_MAX];
    return starts_with_hash(hash) && access(make_path(path, directory, hash, EXTENSION), F_OK) == 0;
}

void files_sweep(const char *directory, bool (*wanted)(const char *hash, void *context),
                 void *context)
{
    char path[PATH_MAX];
    DIR *folder = files_open_folder(make_path(path, directory, "", ""));
    if (!folder)
        return;
    unlinkat(dirfd(folder), TEMPORARY_NAME, 0);
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        const char *name = entry->d_name;
        if (!starts_with_hash(name) || strcmp(name + HASH_DIGITS, EXTENSION) != 0)
            continue;
        char hash[BFLY_HASH_TEXT_SIZE];
        bfly_text_copy(hash, sizeof hash, name);
        if (!wanted(hash, context))
            unlinkat(dirfd(folder), name, 0);
    }
    closedir(folder);
}
