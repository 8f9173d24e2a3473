#include "client/cli/input/joined.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/print.h"

enum {
    TAIL_SIZE = 8192, /* more than padding */
    MARK_SIZE = 8,
    REMEMBERED_FILES = 4093,
    SCAN_SIZE = 1 << 15,
};

typedef struct finding {
    int64_t identity[6];
    bool holds_second;
} finding;

struct joined_cache {
    pthread_mutex_t lock;
    finding findings[REMEMBERED_FILES];
};

void warn_of_excess(const byte_source *source, uint64_t declared)
{
    uint8_t bytes[8];
    byte_source next = source_look_at(source, (int64_t)declared, bytes, sizeof bytes);
    bool is_tag = source_has(&next, 0, "ID3") || source_has(&next, 0, "APETAGEX");
    bool has_sequels = source_has(source, 8, "AVI "); /* past 1 GiB, which are read */
    if (declared && (uint64_t)source->size > declared + TAIL_SIZE && !is_tag && !has_sequels)
        print_warning("%s goes on after the end that its header declares, and the rest may not be "
                      "read; if files were joined, give them one by one",
                      source->name);
}

joined_cache *joined_cache_create(void)
{
    joined_cache *cache = calloc(1, sizeof *cache);
    if (cache)
        pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

static bool search_for_second(const byte_source *source)
{
    /* FLAC's mark, and the type and size of the block that comes first; or SPHERE's first line. */
    const char *mark = source_has(source, 0, "NIST_1A") ? "NIST_1A\n" : "fLaC\0\0\0\x22";
    uint8_t bytes[SCAN_SIZE];
    for (int64_t offset = 1; offset < source->size; offset += SCAN_SIZE - MARK_SIZE) {
        size_t held = source_look_at(source, offset, bytes, sizeof bytes).held;
        for (uint8_t *at = bytes; (at = memmem(at, held - (size_t)(at - bytes), mark, 4)); at++)
            if (at + MARK_SIZE <= bytes + held && memcmp(at + 5, mark + 5, MARK_SIZE - 5) == 0)
                return true;
    }
    return false;
}

bool holds_second_file(const byte_source *source, joined_cache *cache)
{
    if (!cache)
        return search_for_second(source);
    struct stat file = {0};
    fstat(source->descriptor, &file);
    finding found = {.identity = {(int64_t)file.st_dev, (int64_t)file.st_ino, file.st_ctim.tv_sec,
                                  file.st_ctim.tv_nsec, source->start, source->size}};
    finding *kept = &cache->findings[(file.st_ino + (uint64_t)source->start) % REMEMBERED_FILES];
    pthread_mutex_lock(&cache->lock);
    bool is_known = memcmp(kept->identity, found.identity, sizeof found.identity) == 0;
    found.holds_second = kept->holds_second;
    pthread_mutex_unlock(&cache->lock);
    if (is_known)
        return found.holds_second;
    found.holds_second = search_for_second(source);
    pthread_mutex_lock(&cache->lock);
    *kept = found;
    pthread_mutex_unlock(&cache->lock);
    return found.holds_second;
}
