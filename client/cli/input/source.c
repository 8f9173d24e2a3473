#include "client/cli/input/source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/output/file.h"

enum {
    BLOCK_SIZE = 1 << 16,
    PIPE_SIZE = 1 << 20, /* lets a decoder upstream run ahead while we wait for the daemon */
};

bfly_status source_open(byte_source *source, const char *path, source_form form, bfly_error *error)
{
    (void)form;
    bool standard = strcmp(path, "-") == 0;
    *source = (byte_source){
        .name = standard ? "standard input" : path,
        .descriptor = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                               : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY),
    };
    struct stat file;
    if (source->descriptor < 0 || fstat(source->descriptor, &file) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot open it");
    if (S_ISDIR(file.st_mode))
        return BFLY_FAIL(error, BFLY_INVALID, "it is a directory");
    if (isatty(source->descriptor))
        return BFLY_FAIL(error, BFLY_INVALID, "it is a terminal; pipe the data in, or name a file");
    source->is_file = S_ISREG(file.st_mode) && lseek(source->descriptor, 0, SEEK_CUR) == 0;
    source->size = source->is_file ? file.st_size : 0;
    if (S_ISFIFO(file.st_mode))
        fcntl(source->descriptor, F_SETPIPE_SZ, PIPE_SIZE);
    return BFLY_OK;
}

bfly_status source_finish(byte_source *source, bfly_error *error)
{
    (void)source, (void)error;
    return BFLY_OK;
}

void source_close(byte_source *source)
{
    if (source->descriptor >= 0)
        close(source->descriptor);
    free(source->head);
    *source = (byte_source){.name = source->name, .descriptor = -1};
}

static bfly_status read_once(int descriptor, void *target, size_t capacity, size_t *size,
                             bfly_error *error)
{
    for (;;) {
        ssize_t count = read(descriptor, target, capacity);
        if (count >= 0) {
            *size = (size_t)count;
            return BFLY_OK;
        }
        if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, -1);
        else if (errno != EINTR)
            return BFLY_FAIL_ERRNO(error, "cannot read it");
    }
}

bfly_status source_peek(byte_source *source, size_t size, bfly_error *error)
{
    /* It grows with what arrives, since `size` may come from a header that lies. */
    for (size_t count = 1; source->held < size && count > 0; source->held += count) {
        size_t capacity = BFLY_MIN(size, 2 * source->held + BLOCK_SIZE);
        uint8_t *head = realloc(source->head, capacity);
        if (!head)
            return BFLY_FAIL_MEMORY(error);
        source->head = head;
        BFLY_TRY(read_once(source->descriptor, head + source->held, capacity - source->held, &count,
                           error));
    }
    return BFLY_OK;
}

bool source_has(const byte_source *source, size_t offset, const char *text)
{
    size_t length = strlen(text);
    return source->held >= offset + length && memcmp(source->head + offset, text, length) == 0;
}

uint64_t source_number(const byte_source *source, size_t offset, size_t size, bool big_endian)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | source->head[offset + (big_endian ? i : size - 1 - i)];
    return number;
}

bfly_status source_read(byte_source *source, void *target, size_t capacity, size_t *size,
                        bfly_error *error)
{
    if (source->position == source->held)
        return read_once(source->descriptor, target, capacity, size, error);
    *size = BFLY_MIN(capacity, source->held - source->position);
    memcpy(target, source->head + source->position, *size);
    source->position += *size;
    return BFLY_OK;
}

bfly_status source_read_at(const byte_source *source, int64_t offset, void *target, size_t capacity,
                           size_t *size, bfly_error *error)
{
    ssize_t count = pread(source->descriptor, target, capacity, offset);
    if (count < 0)
        return BFLY_FAIL_ERRNO(error, "cannot read it");
    *size = (size_t)count;
    return BFLY_OK;
}

bool source_skip_to(byte_source *source, uint64_t offset)
{
    if (offset < source->held || offset > (uint64_t)source->size ||
        lseek(source->descriptor, (off_t)offset, SEEK_SET) < 0)
        return false;
    source->position = source->held;
    return true;
}

static bfly_status copy_all(byte_source *source, int target, bfly_error *error)
{
    char block[BLOCK_SIZE];
    for (size_t count = 1; count > 0; source->size += (int64_t)count) {
        BFLY_TRY(source_read(source, block, sizeof block, &count, error));
        BFLY_TRY(write_all(target, block, count, "a temporary copy", error));
    }
    return BFLY_OK;
}

bfly_status source_make_file(byte_source *source, bfly_error *error)
{
    if (source->is_file)
        return BFLY_OK;
    int copy = -1;
    BFLY_TRY(scratch_open(NULL, &copy, error));
    bfly_status status = copy_all(source, copy, error);
    close(source->descriptor);
    source->descriptor = copy;
    source->is_file = true;
    return status;
}
