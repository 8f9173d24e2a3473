#include "client/cli/corpus/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/output/file.h"
#include "client/cli/output/format.h"
#include "client/cli/output/sync.h"

/* What follows an entry's key and its space. */
enum {
    TYPE_SIZE = 5,  /* "\0BFM " or "\0BFV " */
    COUNT_SIZE = 5, /* a byte that says 4, and an int32 */
    BLOCK_SIZE = 1 << 16,
    SECTOR_SIZE = 512,
    LONGEST_HEAD = PATH_MAX + TYPE_SIZE + 2 * COUNT_SIZE,
};

/* Keys need not be UTF-8. */
static bfly_status note_entry(kaldi_archive *archive, const char *key, off_t end, bfly_error *error)
{
    json_t *offset = json_integer(archive->size + (off_t)strlen(key) + 1);
    if (json_object_set_new_nocheck(archive->offsets, key, offset) != 0)
        return BFLY_FAIL_MEMORY(error);
    archive->size = end;
    return BFLY_OK;
}

/* Anything else would break its line of the index. */
static bool is_key(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (kaldi_key_letter(text[i]) != text[i])
            return false;
    return length > 0 && length < PATH_MAX;
}

/* The size of the entry that starts with `head`, whose key it terminates. It is past `size` if the
 * head is cut short, and 0 if it is not an entry. */
static uint64_t entry_size(char *head, size_t size)
{
    char *space = memchr(head, ' ', size);
    if (!space)
        return size < LONGEST_HEAD ? size + 1 : 0;
    if (!is_key(head, (size_t)(space - head)))
        return 0;
    size_t length = (size_t)(space + 1 - head) + TYPE_SIZE;
    if (length > size)
        return length;
    *space = '\0';
    bool is_matrix = memcmp(space + 1, "\0BFM ", TYPE_SIZE) == 0;
    if (!is_matrix && memcmp(space + 1, "\0BFV ", TYPE_SIZE) != 0)
        return 0;
    uint64_t values = 1;
    for (int axis = 0; axis <= is_matrix; axis++, length += COUNT_SIZE) {
        int32_t count = 0;
        if (length + COUNT_SIZE > size)
            return size + 1;
        memcpy(&count, head + length + 1, sizeof count);
        if (head[length] != sizeof count || count < 0)
            return 0;
        values *= (uint64_t)count;
    }
    return length + values * sizeof(float);
}

static bfly_status cut_after_entries(const kaldi_archive *archive, bfly_error *error)
{
    if (ftruncate(archive->descriptor, archive->size) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot write %s", archive->path);
    return BFLY_OK;
}

/* Where the zeros at the end of the file begin. */
static off_t end_of_content(const kaldi_archive *archive, off_t end)
{
    char block[BLOCK_SIZE];
    while (end > 0) {
        size_t size = (size_t)BFLY_MIN(end, BLOCK_SIZE);
        if (pread(archive->descriptor, block, size, end - (off_t)size) != (ssize_t)size)
            break;
        for (; size > 0; size--, end--)
            if (block[size - 1])
                return end;
    }
    return end;
}

/* Reads the entries that lie wholly before `end`. */
static bfly_status scan_up_to(kaldi_archive *archive, off_t end, bfly_error *error)
{
    json_object_clear(archive->offsets);
    archive->size = 0;
    while (archive->size < end) {
        char head[LONGEST_HEAD];
        ssize_t count = pread(archive->descriptor, head,
                              (size_t)BFLY_MIN(end - archive->size, LONGEST_HEAD), archive->size);
        if (count < 0)
            return BFLY_FAIL_ERRNO(error, "cannot read %s", archive->path);
        uint64_t size = entry_size(head, (size_t)count);
        if (size == 0)
            return BFLY_FAIL(error, BFLY_CORRUPT,
                             "%s is damaged at byte %" PRId64 "; remove it to start again",
                             archive->path, (int64_t)archive->size);
        if (size > (uint64_t)(end - archive->size))
            break;
        BFLY_TRY(note_entry(archive, head, archive->size + (off_t)size, error));
    }
    return BFLY_OK;
}

/* The end of the last entry that the index lists, if the scan has found it whole; else 0. */
static off_t end_of_indexed(const kaldi_archive *archive)
{
    FILE *index = fopen(archive->index_path, "re");
    off_t last = 0;
    char *line = NULL;
    for (size_t capacity = 0; index && getline(&line, &capacity, index) > 0;) {
        const char *colon = strrchr(line, ':');
        off_t offset = colon ? strtoll(colon + 1, NULL, 10) : 0;
        last = BFLY_MAX(last, offset);
    }
    free(line);
    if (index)
        fclose(index);

    bool is_whole = false;
    off_t end = archive->size;
    const char *key = NULL;
    json_t *offset = NULL;
    json_object_foreach (archive->offsets, key, offset) {
        is_whole |= json_integer_value(offset) == last;
        if (json_integer_value(offset) > last)
            end = BFLY_MIN(end, json_integer_value(offset) - (off_t)strlen(key) - 1);
    }
    return is_whole ? end : 0;
}

static bool is_zero_at(const kaldi_archive *archive, off_t offset)
{
    char byte = 1;
    return pread(archive->descriptor, &byte, 1, offset) == 1 && byte == 0;
}

/* Whether zeros from `start` to the file's `end` cover its last sector, and more than one value. */
static bool is_lost_sector(off_t start, off_t end)
{
    return start <= (end - 1) / SECTOR_SIZE * SECTOR_SIZE && end - start > 2 * (off_t)sizeof(float);
}

/* What the index lists was synced. A power cut can leave zeros in what was appended after that, at
 * the end or as a hole. Values may be zeros too, but such an entry is only made again. */
static bfly_status scan(kaldi_archive *archive, bfly_error *error)
{
    off_t end = lseek(archive->descriptor, 0, SEEK_END);
    bfly_status status = scan_up_to(archive, end, error);
    off_t synced = end_of_indexed(archive);
    bool is_unindexed = synced > 0 || access(archive->index_path, F_OK) != 0;
    bool has_hole = status == BFLY_CORRUPT && is_unindexed && is_zero_at(archive, archive->size);
    off_t content = end_of_content(archive, has_hole ? archive->size : end);
    if (status != BFLY_OK || archive->size < end || (synced < end && is_lost_sector(content, end)))
        BFLY_TRY(scan_up_to(archive, BFLY_MAX(synced, content), error));
    archive->was_cut = archive->size < end || end == 0;
    return archive->size < end ? cut_after_entries(archive, error) : BFLY_OK;
}

bfly_status archive_open(kaldi_archive *archive, const char *directory, bfly_error *error)
{
    *archive = (kaldi_archive){.descriptor = -1, .offsets = json_object()};
    /* The index has the archive's full path, so that it works from any directory. */
    char full[PATH_MAX];
    if (!archive->offsets || !realpath(directory, full))
        return BFLY_FAIL_ERRNO(error, "cannot write in %s", directory);
    if (strchr(full, '\n') ||
        snprintf(archive->path, PATH_MAX, "%s/" ARCHIVE_DATA, full) >= PATH_MAX ||
        snprintf(archive->index_path, PATH_MAX, "%s/" ARCHIVE_INDEX, full) >= PATH_MAX)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the path of %s does not fit on a line of " ARCHIVE_INDEX, directory);
    int descriptor = open(archive->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    if (descriptor < 0)
        return BFLY_FAIL_ERRNO(error, "cannot write %s", archive->path);
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(descriptor);
        return BFLY_FAIL(error, BFLY_CONFLICT, "another bfly is writing %s", archive->path);
    }
    archive->descriptor = descriptor;
    return scan(archive, error);
}

bool archive_has(const kaldi_archive *archive, const char *key)
{
    return json_object_get(archive->offsets, key);
}

static bfly_status remove_index(const kaldi_archive *archive, bfly_error *error)
{
    return unlink(archive->index_path) == 0 ? sync_parent(archive->index_path, error) : BFLY_OK;
}

/* Each step is synced, so that no old index or entry comes back beside new ones. */
bfly_status archive_empty(kaldi_archive *archive, bfly_error *error)
{
    BFLY_TRY(remove_index(archive, error));
    if (archive->size == 0)
        return BFLY_OK;
    json_object_clear(archive->offsets);
    archive->size = 0;
    BFLY_TRY(cut_after_entries(archive, error));
    return sync_file(archive->descriptor, archive->path, error);
}

bfly_status archive_append(kaldi_archive *archive, const char *key, int entry, bfly_error *error)
{
    bfly_status status =
        copy_file(entry, lseek(entry, 0, SEEK_CUR), archive->descriptor, archive->path, error);
    if (status == BFLY_OK)
        status = note_entry(archive, key, lseek(archive->descriptor, 0, SEEK_END), error);
    if (status != BFLY_OK)
        cut_after_entries(archive, NULL);
    return status;
}

void archive_start_sync(const kaldi_archive *archive)
{
    if (archive->descriptor >= 0)
        sync_file_range(archive->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static bfly_status print_index(const kaldi_archive *archive, int target, bfly_error *error)
{
    const char **keys = calloc(json_object_size(archive->offsets), sizeof *keys);
    if (!keys)
        return BFLY_FAIL_MEMORY(error);
    size_t count = 0;
    for (void *entry = json_object_iter(archive->offsets); entry;
         entry = json_object_iter_next(archive->offsets, entry))
        keys[count++] = json_object_iter_key(entry);
    qsort(keys, count, sizeof *keys, compare_keys);
    bfly_status status = BFLY_OK;
    for (size_t i = 0; i < count && status == BFLY_OK; i++)
        if (dprintf(target, "%s %s:%" JSON_INTEGER_FORMAT "\n", keys[i], archive->path,
                    json_integer_value(json_object_get(archive->offsets, keys[i]))) < 0)
            status = BFLY_FAIL_ERRNO(error, "cannot write %s", archive->index_path);
    free(keys);
    return status;
}

bfly_status archive_write_index(const kaldi_archive *archive, bfly_error *error)
{
    if (archive->descriptor < 0)
        return BFLY_OK;
    if (json_object_size(archive->offsets) == 0)
        return remove_index(archive, error);
    BFLY_TRY(sync_file(archive->descriptor, archive->path, error));
    output_file file;
    bfly_status status = output_open(&file, archive->index_path, OUTPUT_TEXT, error);
    if (status == BFLY_OK)
        status = print_index(archive, file.descriptor, error);
    if (status == BFLY_OK)
        status = output_commit(&file, error);
    output_close(&file);
    return status;
}

void archive_close(kaldi_archive *archive)
{
    if (archive->descriptor >= 0) {
        if (lseek(archive->descriptor, 0, SEEK_END) == 0)
            unlink(archive->path);
        close(archive->descriptor);
    }
    json_decref(archive->offsets);
    *archive = (kaldi_archive){.descriptor = -1};
}
