#include "client/cli/input/source.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/input/entry.h"
#include "client/cli/input/number.h"
#include "client/cli/input/shell.h"
#include "client/cli/output/file.h"

enum {
    BLOCK_SIZE = 1 << 16,
    MOST_TEXT = 1 << 20, /* at the start of a command's output, which may never end */
    PIPE_SIZE = 1 << 20, /* lets a decoder upstream run ahead while we wait for the daemon */
};

/* Takes `descriptor`, which is negative if it could not be opened. */
static bfly_status adopt(byte_source *source, int descriptor, bfly_error *error)
{
    source->descriptor = descriptor;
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

static bfly_status open_entry(byte_source *source, bfly_error *error)
{
    char archive[PATH_MAX];
    int64_t offset = 0;
    if (!entry_parse(source->name, archive, &offset))
        return BFLY_FAIL(error, BFLY_INVALID, "it is not ARCHIVE:OFFSET");
    BFLY_TRY(adopt(source, open(archive, O_RDONLY | O_CLOEXEC | O_NOCTTY), error));
    source->is_part = source->by_offset = true;
    return entry_locate(source->descriptor, source->size, offset, &source->start, &source->size,
                        error);
}

bfly_status source_open(byte_source *source, const char *path, source_form form, bfly_error *error)
{
    *source = (byte_source){.name = path, .form = form, .descriptor = -1};
    if (form == SOURCE_ENTRY)
        return open_entry(source, error);
    if (form == SOURCE_COMMAND) {
        BFLY_TRY(shell_start(path, &source->command, &source->descriptor, error));
        return adopt(source, source->descriptor, error);
    }
    if (strcmp(path, "-") != 0)
        return adopt(source, open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY), error);
    source->name = "standard input";
    return adopt(source, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), error);
}

bfly_status source_open_again(byte_source *source, const byte_source *file, bfly_error *error)
{
    *source = (byte_source){
        .name = file->name,
        .form = file->form,
        .descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0),
        .is_file = true,
        .is_part = file->is_part,
        .size = file->size,
        .by_offset = true,
        .start = file->start,
    };
    return source->descriptor >= 0 ? BFLY_OK : BFLY_FAIL_ERRNO(error, "cannot open it");
}

bfly_status source_finish(byte_source *source, bfly_error *error)
{
    if (!source->command)
        return BFLY_OK;
    int output = -1;
    if (!source->is_file) {
        output = source->descriptor;
        source->descriptor = -1;
    }
    bfly_status status = shell_finish(source->command, output, source->has_printed, error);
    shell_free(source->command);
    source->command = NULL;
    return status;
}

void source_close(byte_source *source)
{
    shell_free(source->command);
    if (source->descriptor >= 0)
        close(source->descriptor);
    free(source->head);
    *source = (byte_source){.name = source->name, .form = source->form, .descriptor = -1};
}

static bfly_status read_once(byte_source *source, void *target, size_t capacity, size_t *size,
                             bfly_error *error)
{
    if (source->by_offset) {
        BFLY_TRY(source_read_at(source, source->next, target, capacity, size, error));
        source->next += (int64_t)*size;
        return BFLY_OK;
    }
    for (;;) {
        ssize_t count = read(source->descriptor, target, capacity);
        if (count >= 0) {
            *size = (size_t)count;
            source->has_printed |= count > 0;
            return BFLY_OK;
        }
        if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = source->descriptor, .events = POLLIN}, 1, -1);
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
        BFLY_TRY(read_once(source, head + source->held, capacity - source->held, &count, error));
    }
    return BFLY_OK;
}

bool source_has(const byte_source *source, size_t offset, const char *text)
{
    size_t length = strlen(text);
    return source->held >= offset + length && memcmp(source->head + offset, text, length) == 0;
}

uint64_t source_number(const byte_source *source, uint64_t offset, size_t size, bool big_endian)
{
    return offset + size <= source->held ? stored_number(source->head + offset, size, big_endian)
                                         : 0;
}

bfly_status source_read(byte_source *source, void *target, size_t capacity, size_t *size,
                        bfly_error *error)
{
    if (source->position == source->held)
        return read_once(source, target, capacity, size, error);
    *size = BFLY_MIN(capacity, source->held - source->position);
    memcpy(target, source->head + source->position, *size);
    source->position += *size;
    return BFLY_OK;
}

bfly_status source_read_at(const byte_source *source, int64_t offset, void *target, size_t capacity,
                           size_t *size, bfly_error *error)
{
    *size = 0;
    if (source->by_offset) {
        if (offset < 0 || offset >= source->size)
            return BFLY_OK;
        capacity = BFLY_MIN(capacity, (uint64_t)(source->size - offset));
    }
    ssize_t count = pread(source->descriptor, target, capacity, source->start + offset);
    if (count < 0)
        return BFLY_FAIL_ERRNO(error, "cannot read it");
    *size = (size_t)count;
    return BFLY_OK;
}

bool source_skip_to(byte_source *source, uint64_t offset)
{
    if (offset < source->held || offset > (uint64_t)source->size)
        return false;
    if (!source->by_offset && lseek(source->descriptor, (off_t)offset, SEEK_SET) < 0)
        return false;
    source->next = (int64_t)offset;
    source->position = source->held;
    return true;
}

byte_source source_look_at(const byte_source *source, int64_t offset, uint8_t *bytes, size_t size)
{
    byte_source part = {.head = bytes};
    source_read_at(source, BFLY_MAX(0, offset), bytes, size, &part.held, NULL);
    return part;
}

void source_drop(byte_source *source, int64_t size)
{
    size = BFLY_MIN(size, source->size);
    source->by_offset = true;
    source->start += size;
    source->size -= size;
    source->next = 0;
    source->held = source->position = 0;
}

bool is_text(const uint8_t *bytes, size_t size)
{
    bool wide = size >= 2 && bytes[0] + bytes[1] == 0xff + 0xfe;
    for (size_t i = 0; i + wide < size; i += 1 + wide) {
        size_t low = i + (wide && bytes[0] == 0xfe);
        if (bytes[low] < ' ' && !isspace(bytes[low]) && !(wide && bytes[low ^ 1]))
            return false;
    }
    return true;
}

static bfly_status copy_all(byte_source *source, int target, bfly_error *error)
{
    uint8_t block[BLOCK_SIZE];
    bool only_text = source->command;
    for (size_t count = 1; count > 0; source->size += (int64_t)count) {
        BFLY_TRY(source_read(source, block, sizeof block, &count, error));
        only_text = only_text && is_text(block, count);
        if (only_text && source->size > MOST_TEXT)
            return BFLY_FAIL(error, BFLY_INVALID, "the command prints text, and not audio");
        BFLY_TRY(write_all(target, block, count, "a temporary copy", error));
    }
    return BFLY_OK;
}

bfly_status source_make_file_in(byte_source *source, const char *directory, bfly_error *error)
{
    if (source->is_file)
        return BFLY_OK;
    int copy = -1;
    BFLY_TRY(scratch_open(directory, &copy, error));
    bfly_status status = copy_all(source, copy, error);
    close(source->descriptor);
    source->descriptor = copy;
    source->is_file = true;
    if (status == BFLY_OK)
        return source_finish(source, error);
    shell_free(source->command); /* The closed pipe would make it seem the cause. */
    source->command = NULL;
    return status;
}

bfly_status source_make_file(byte_source *source, bfly_error *error)
{
    return source_make_file_in(source, NULL, error);
}
