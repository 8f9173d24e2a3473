/* What a corpus is described by: a list or wav.scp, its segments, and the manifest and archive of
 * an earlier run. An input is a byte of options, then those four, with a form feed after each.
 * Listed files are looked for and never opened, and those outside the scratch folder do not exist.
 * No command is run. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/corpus/items.h"
#include "client/cli/input/entry.h"
#include "tests/fuzz/fuzz.h"

#define OUTPUT "out"

enum {
    NAMED_SCP = 1,
    HAS_SEGMENTS = 2,
    HAS_MANIFEST = 4,
    TO_ARCHIVE = 8,
    SKIPS_EXISTING = 16,
    RUNS_COMMANDS = 32,
};

static const char manifest[] = "{\"bfly_manifest\": 1, \"flags\": {\"command\": \"mel\"}, "
                               "\"settings\": {\"hop\": \"160\"}, \"root\": \"/corpus\"}";

static char here[PATH_MAX];
static bool confined; /* libFuzzer looks for its own files in between */

static bool is_hidden(const char *path)
{
    bool outside = strstr(path, "..") || (*path == '/' && strncmp(path, here, strlen(here)) != 0);
    errno = ENOENT;
    return confined && outside;
}

__typeof__(access) __real_access, __wrap_access;
__typeof__(stat64) __real_stat64, __wrap_stat64;

int __wrap_access(const char *path, int mode)
{
    return is_hidden(path) ? -1 : __real_access(path, mode);
}

int __wrap_stat64(const char *path, struct stat64 *file)
{
    return is_hidden(path) ? -1 : __real_stat64(path, file);
}

static void make_files(void)
{
    REQUIRE(getcwd(here, sizeof here) && mkdir("d", 0700) == 0 && mkdir(OUTPUT, 0700) == 0);
    static const char *const paths[] = {"a.wav", "a.flac", "b c.wav", "#", "d/a.wav", "d/e"};
    for (size_t i = 0; i < BFLY_COUNT(paths); i++)
        fuzz_write_file(paths[i], (fuzz_bytes){(const uint8_t *)"x", 1});
    fuzz_write_file(OUTPUT "/e.npy", (fuzz_bytes){(const uint8_t *)"x", 1});
    confined = true;
    struct stat file;
    REQUIRE(stat("/", &file) != 0 && access("/", F_OK) != 0);
}

static void check_source(const corpus *work, const corpus_item *item)
{
    char archive[PATH_MAX];
    int64_t offset = 0;
    if (item->form == SOURCE_COMMAND)
        REQUIRE(work->run->texts[FLAG_RUN_COMMANDS] && work->has_ids &&
                item->path[strlen(item->path) - 1] == '|');
    else if (item->form == SOURCE_ENTRY)
        REQUIRE(entry_parse(item->path, archive, &offset) && access(archive, F_OK) == 0);
    else
        REQUIRE(access(item->path, F_OK) == 0);
}

static void check_items(const corpus *work)
{
    const char *previous = NULL;
    for (size_t i = 0; i < work->list.count; i++) {
        const corpus_item *item = &work->list.items[i];
        REQUIRE(item->line > 0);
        if (item->state == ITEM_FAILED) {
            REQUIRE(item->failure && *item->failure && fuzz_is_printable(item->failure));
            continue;
        }
        REQUIRE(item->start >= 0 && (item->end == 0 || item->end > item->start));
        REQUIRE(item->channel <= BFLY_MAX_CHANNELS);
        check_source(work, item);
        REQUIRE(!previous || strcmp(previous, item->name) < 0);
        previous = item->name;
        char path[PATH_MAX];
        if (work->format->is_archive)
            REQUIRE(*item->name && !strpbrk(item->name, " \t\r\n"));
        else if (ACCEPTS(item_output(work, item, path, &fuzz_error)))
            REQUIRE(!strstr(path, "/../") && !strstr(path, "//"));
    }
}

/* An entry lies within its archive, whatever it declares. */
static void check_entry(fuzz_bytes content)
{
    fuzz_write_file("wav.ark", content);
    byte_source entry;
    if (ACCEPTS(source_open(&entry, "wav.ark:2", SOURCE_ENTRY, &fuzz_error))) {
        REQUIRE(ACCEPTS(source_peek(&entry, content.size + 1, &fuzz_error)));
        REQUIRE(entry.held == (size_t)entry.size);
        REQUIRE(memcmp(entry.head, content.data + entry.start, entry.held) == 0);
    }
    source_close(&entry);
    unlink("wav.ark");
}

/* Whatever was cut from a damaged archive, what is left must be whole. */
static void check_archive(fuzz_bytes content)
{
    fuzz_write_file(OUTPUT "/" ARCHIVE_DATA, content);
    kaldi_archive archive, again;
    bool usable = ACCEPTS(archive_open(&archive, OUTPUT, &fuzz_error));
    json_t *offsets = json_incref(archive.offsets);
    off_t size = archive.size;
    const char *key = NULL;
    json_t *offset = NULL;
    json_object_foreach (offsets, key, offset) {
        const uint8_t *value = content.data + json_integer_value(offset);
        REQUIRE(json_integer_value(offset) < size && memcmp(value, "\0BF", 3) == 0);
        REQUIRE(memcmp(value - 1 - strlen(key), key, strlen(key)) == 0 && !strchr(key, '\n'));
    }
    archive_close(&archive);
    REQUIRE(ACCEPTS(archive_open(&again, OUTPUT, &fuzz_error)) == usable);
    REQUIRE(again.size == size && json_equal(again.offsets, offsets));
    archive_close(&again);
    json_decref(offsets);
    unlink(OUTPUT "/" ARCHIVE_DATA);
}

void fuzz_one(fuzz_bytes input)
{
    if (!*here)
        make_files();
    confined = true;
    uint8_t options = fuzz_take_byte(&input);
    invocation run = {.operands = (char *[]){NULL}};
    run.texts[FLAG_LIST] = options & NAMED_SCP ? "wav.scp" : "list";
    run.texts[FLAG_SEGMENTS] = options & HAS_SEGMENTS ? "segments" : NULL;
    run.texts[FLAG_SKIP_EXISTING] = options & SKIPS_EXISTING ? "" : NULL;
    run.texts[FLAG_RUN_COMMANDS] = options & RUNS_COMMANDS ? "" : NULL;
    const char *const files[] = {run.texts[FLAG_LIST], run.texts[FLAG_SEGMENTS],
                                 options & HAS_MANIFEST ? OUTPUT "/manifest.json" : NULL};
    for (size_t i = 0; i < BFLY_COUNT(files); i++) {
        fuzz_bytes content = fuzz_take_until(&input, '\f');
        if (files[i])
            fuzz_write_file(files[i], content);
    }

    corpus work = {
        .run = &run,
        .format = array_format_find(options & TO_ARCHIVE ? "ark" : "npy"),
        .directory = OUTPUT,
        .manifest = json_loads(manifest, 0, NULL),
    };
    if (ACCEPTS(gather_list(&work, &fuzz_error)) && ACCEPTS(manifest_read(&work, &fuzz_error))) {
        REQUIRE(ACCEPTS(name_items(&work, &fuzz_error)));
        check_items(&work);
        if (ACCEPTS(manifest_check(&work, &fuzz_error)) && work.earlier)
            REQUIRE(json_equal(json_object_get(work.earlier, "settings"),
                               json_object_get(work.manifest, "settings")));
    }
    if (options & TO_ARCHIVE)
        check_archive(input);
    else
        check_entry(input);

    item_list_clear(&work.list);
    json_decref(work.manifest);
    json_decref(work.earlier);
    for (size_t i = 0; i < BFLY_COUNT(files); i++)
        if (files[i])
            unlink(files[i]);
    confined = false;
}
