#include "client/cli/output/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/output/sync.h"

enum {
    COPY_SIZE = 1 << 17,
    TEMPORARY_PATH_SIZE = PATH_MAX + 32,
};

bfly_status write_all(int descriptor, const void *bytes, size_t size, const char *name,
                      bfly_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return BFLY_FAIL_ERRNO(error, "cannot write %s", name);
    }
    return BFLY_OK;
}

bfly_status write_all_at(int descriptor, uint64_t offset, const void *bytes, size_t size,
                         const char *name, bfly_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return BFLY_FAIL_ERRNO(error, "cannot write %s", name);
    }
    return BFLY_OK;
}

static int create_temporary(const char *directory, char path[TEMPORARY_PATH_SIZE])
{
    snprintf(path, TEMPORARY_PATH_SIZE, "%s/.bfly-XXXXXX", directory);
    return mkostemp(path, O_CLOEXEC);
}

/* While a temporary file has a name, signals wait, so that they cannot leave it behind. */
static sigset_t hold_signals(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

const char *temporary_directory(void)
{
    const char *variable = getenv("TMPDIR");
    return variable && *variable ? variable : "/tmp";
}

bfly_status scratch_open(const char *directory, int *descriptor, bfly_error *error)
{
    if (!directory)
        directory = temporary_directory();
    *descriptor = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (*descriptor >= 0)
        return BFLY_OK;

    /* Not every file system has O_TMPFILE. */
    char path[TEMPORARY_PATH_SIZE];
    sigset_t before = hold_signals();
    bfly_status status = BFLY_OK;
    *descriptor = create_temporary(directory, path);
    if (*descriptor >= 0)
        unlink(path);
    else
        status = BFLY_FAIL_ERRNO(error, "cannot create a file in %s", directory);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

bool is_directory(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

bool is_same_file(const char *path, const char *other_path)
{
    struct stat file;
    struct stat other;
    return stat(path, &file) == 0 && stat(other_path, &other) == 0 && file.st_dev == other.st_dev &&
           file.st_ino == other.st_ino;
}

bfly_status refuse_terminal(int descriptor, bfly_error *error)
{
    if (isatty(descriptor))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the output is binary, and is not written to a terminal; redirect it");
    return BFLY_OK;
}

static bfly_status open_device(output_file *file, int descriptor, bfly_error *error)
{
    file->device = descriptor;
    if (descriptor < 0)
        return BFLY_FAIL_ERRNO(error, "cannot write %s", file->name);
    if (file->kind == OUTPUT_BINARY)
        BFLY_TRY(refuse_terminal(descriptor, error));
    return scratch_open(NULL, &file->descriptor, error);
}

/* umask() tells the mask only by changing it, under the feet of other threads. */
static mode_t read_usual_mode(void)
{
    static const char field[] = "Umask:";
    mode_t mask = 022;
    char line[256];
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status)) {
        if (strncmp(line, field, strlen(field)) == 0) {
            mask = (mode_t)strtoul(line + strlen(field), NULL, 8);
            break;
        }
    }
    if (status)
        fclose(status);
    return 0666 & ~mask;
}

static mode_t usual_mode(void)
{
    static atomic_int known = -1;
    if (known < 0)
        known = (int)read_usual_mode();
    return (mode_t)known;
}

bfly_status output_open(output_file *file, const char *path, output_kind kind, bfly_error *error)
{
    *file = (output_file){.descriptor = -1, .name = path, .kind = kind, .device = -1};
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0) {
        file->name = "standard output";
        return open_device(file, fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), error);
    }
    struct stat existing;
    if (stat(path, &existing) == 0) {
        if (!S_ISREG(existing.st_mode))
            return open_device(file, open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY), error);
        if (kind == OUTPUT_SECRET)
            return BFLY_FAIL(error, BFLY_CONFLICT, "%s exists, and is left as it is", path);
        /* A link is followed, and a file that may not be written is not replaced either. */
        if (!realpath(path, file->path) || access(path, W_OK) != 0)
            return BFLY_FAIL_ERRNO(error, "cannot write %s", path);
        file->mode = existing.st_mode & ACCESSPERMS;
    } else if (errno == ENOENT) {
        file->mode = kind == OUTPUT_SECRET ? 0600 : usual_mode();
        bfly_text_copy(file->path, sizeof file->path, path);
    } else {
        return BFLY_FAIL_ERRNO(error, "cannot write %s", path);
    }
    bfly_text_copy(file->directory, sizeof file->directory, file->path);
    bfly_text_copy(file->directory, sizeof file->directory, dirname(file->directory));
    if (scratch_open(file->directory, &file->descriptor, error) != BFLY_OK)
        return BFLY_FAIL(error, BFLY_SYSTEM, "%s: %s", path, error->message);
    return BFLY_OK;
}

bfly_status output_open_nameless(output_file *file, const char *directory, bfly_error *error)
{
    *file = (output_file){.descriptor = -1, .name = directory, .device = -1};
    bfly_text_copy(file->directory, sizeof file->directory, directory);
    return scratch_open(directory, &file->descriptor, error);
}

bfly_status copy_file(int source, off_t offset, int target, const char *name, bfly_error *error)
{
    char block[COPY_SIZE];
    for (;;) {
        ssize_t count = pread(source, block, sizeof block, offset);
        if (count <= 0)
            return count == 0 ? BFLY_OK : BFLY_FAIL_ERRNO(error, "cannot read %s back", name);
        BFLY_TRY(write_all(target, block, (size_t)count, name, error));
        offset += count;
    }
}

static bool link_to(const output_file *file, const char *path)
{
    char own[32];
    snprintf(own, sizeof own, "/proc/self/fd/%d", file->descriptor);
    return linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* Gives the content a temporary name: by a link where that works, or else by a copy. */
static bfly_status name_temporarily(const output_file *file, char path[TEMPORARY_PATH_SIZE],
                                    bfly_error *error)
{
    snprintf(path, TEMPORARY_PATH_SIZE, "%s/.bfly-%d", file->directory, getpid());
    if (link_to(file, path))
        return BFLY_OK;
    int copy = create_temporary(file->directory, path);
    if (copy < 0)
        return BFLY_FAIL_ERRNO(error, "cannot write %s", file->name);
    bfly_status status = copy_file(file->descriptor, 0, copy, file->name, error);
    fchmod(copy, file->mode);
    if (status == BFLY_OK)
        status = sync_file(copy, file->name, error);
    if (close(copy) != 0 && status == BFLY_OK)
        status = BFLY_FAIL_ERRNO(error, "cannot write %s", file->name);
    if (status != BFLY_OK)
        unlink(path);
    return status;
}

static bfly_status move_into_place(const output_file *file, bfly_error *error)
{
    char path[TEMPORARY_PATH_SIZE];
    BFLY_TRY(name_temporarily(file, path, error));
    bool secret = file->kind == OUTPUT_SECRET;
    bfly_status status = BFLY_OK;
    if ((secret ? link(path, file->path) : rename(path, file->path)) != 0)
        status = BFLY_FAIL_ERRNO(error, "cannot write %s", file->name);
    if (secret || status != BFLY_OK)
        unlink(path);
    return status;
}

bfly_status output_give_name(output_file *file, bfly_error *error)
{
    fchmod(file->descriptor, file->mode); /* Some file systems have no modes. */
    if (link_to(file, file->path))
        return BFLY_OK;
    sigset_t before = hold_signals();
    bfly_status status = move_into_place(file, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

bfly_status output_commit(output_file *file, bfly_error *error)
{
    if (file->device >= 0) {
        BFLY_TRY(copy_file(file->descriptor, 0, file->device, file->name, error));
        return sync_file(file->device, file->name, error);
    }
    BFLY_TRY(sync_file(file->descriptor, file->name, error));
    BFLY_TRY(output_give_name(file, error));
    BFLY_TRY(sync_file(file->descriptor, file->name, error)); /* its mode and count of links */
    return sync_parent(file->path, error);
}

bfly_status make_parents(const char *path, bool syncs, bfly_error *error)
{
    char parent[PATH_MAX];
    bfly_text_copy(parent, sizeof parent, path);
    char *slash = strrchr(parent, '/');
    *(slash ? slash : parent) = '\0';
    if (!*parent || is_directory(parent))
        return BFLY_OK;
    BFLY_TRY(make_parents(parent, syncs, error));
    if (mkdir(parent, ACCESSPERMS) != 0 && !(errno == EEXIST && is_directory(parent)))
        return BFLY_FAIL_ERRNO(error, "cannot create the directory %s", parent);
    return syncs ? sync_parent(parent, error) : BFLY_OK;
}

void output_close(output_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->device >= 0)
        close(file->device);
    file->descriptor = file->device = -1;
}
