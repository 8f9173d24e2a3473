/* ISO 14496-12 stores packets back to back in chunks. Four tables describe them: the offset of each
 * chunk, the size of each packet, runs of chunks with as many packets each, and runs of packets
 * that last as long each. */
#include "client/cli/input/mp4_index.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHOWN_PACKETS = 1 << 14, /* at least; six minutes of AAC at 48 kHz */
    MOST_PATCHES = 32,
    MOST_BOXES = 256, /* side by side */
    BLOCK_SIZE = 4096,
};

/* The contents, after its size and type. All zeros if it is missing. */
typedef struct box {
    int64_t type_at, start, end;
} box;

/* 32-bit words, in order. */
typedef struct table {
    int64_t count_at;
    uint32_t count, taken; /* entries */
    int64_t offset;        /* of the next block */
    size_t used, held;
    uint8_t block[BLOCK_SIZE];
} table;

struct mp4_index {
    const byte_source *source;
    table chunks, sizes, chunk_runs, time_runs;
    bool long_offsets;
    uint32_t common_size; /* 0 if each has its own */

    uint32_t per_chunk, runs_begun;
    uint32_t next_run; /* its first chunk, counting from 1; 0 if there is none */
    uint32_t left_in_chunk;
    int64_t offset;
    uint32_t duration, left_in_run;
    uint64_t time, end_time; /* in the track's ticks */

    struct {
        int64_t offset;
        uint32_t word;
    } patches[MOST_PATCHES];
    size_t patch_count;
};

#define WORD(text) ((uint32_t)(text)[0] << 24 | (text)[1] << 16 | (text)[2] << 8 | (text)[3])

/* ---- Boxes ---- */

static uint64_t number_at(const byte_source *source, int64_t offset, size_t size)
{
    uint8_t bytes[8];
    byte_source part = source_look_at(source, offset, bytes, size);
    return source_number(&part, 0, size, true);
}

mp4_box_header mp4_box_header_of(const byte_source *head)
{
    uint64_t size = source_number(head, 0, 4, true);
    return size == 1 ? (mp4_box_header){MP4_LONG_HEADER_SIZE, source_number(head, 8, 8, true)}
                     : (mp4_box_header){8, size};
}

static box find_box(const byte_source *source, box parent, const char *type)
{
    int64_t offset = parent.start;
    for (int count = 0; count < MOST_BOXES && parent.end - offset >= 8; count++) {
        uint8_t bytes[MP4_LONG_HEADER_SIZE];
        byte_source head = source_look_at(source, offset, bytes, sizeof bytes);
        mp4_box_header header = mp4_box_header_of(&head);
        if (header.box_size < header.size || header.box_size > (uint64_t)(parent.end - offset))
            break;
        int64_t end = offset + (int64_t)header.box_size;
        if (source_has(&head, 4, type))
            return (box){offset + 4, offset + header.size, end};
        offset = end;
    }
    return (box){0};
}

/* Times take 8 bytes in version 1 of a box, and otherwise 4. */
static size_t time_size(const byte_source *source, box found)
{
    return number_at(source, found.start, 1) == 1 ? 8 : 4;
}

static uint64_t ticks_per_second(const byte_source *source, box header)
{
    return number_at(source, header.start + 4 + 2 * (int64_t)time_size(source, header), 4);
}

/* ---- Tables ---- */

/* `skipped` is the bytes before its count. False if it is missing, or not whole. */
static bool open_table(const byte_source *source, box found, int64_t skipped, int64_t entry_size,
                       table *opened)
{
    opened->count_at = found.start + skipped;
    opened->count = (uint32_t)number_at(source, opened->count_at, 4);
    opened->offset = opened->count_at + 4;
    return opened->offset + opened->count * entry_size <= found.end;
}

static uint32_t next_word(const mp4_index *index, table *from)
{
    if (from->used + 4 > from->held) {
        from->used = from->held = 0;
        memset(from->block, 0, 4);
        source_read_at(index->source, from->offset, from->block, BLOCK_SIZE, &from->held, NULL);
        from->offset += (int64_t)from->held;
    }
    const uint8_t *bytes = from->block + from->used;
    from->used += 4;
    return WORD(bytes);
}

static void look_for_run(mp4_index *index)
{
    table *runs = &index->chunk_runs;
    index->next_run = runs->taken < runs->count ? next_word(index, runs) : 0;
    runs->taken += index->next_run != 0;
}

static void begin_chunk(mp4_index *index)
{
    uint64_t high = index->long_offsets ? next_word(index, &index->chunks) & (INT32_MAX >> 1) : 0;
    index->offset = (int64_t)(high << 32 | next_word(index, &index->chunks));
    if (++index->chunks.taken == index->next_run) {
        index->per_chunk = next_word(index, &index->chunk_runs);
        next_word(index, &index->chunk_runs); /* which description it has: there is only one */
        index->runs_begun++;
        look_for_run(index);
    }
    index->left_in_chunk = index->per_chunk;
}

bool mp4_index_next(mp4_index *index, int64_t *offset, uint32_t *size)
{
    while (index->left_in_chunk == 0 && index->chunks.taken < index->chunks.count)
        begin_chunk(index);
    if (index->left_in_chunk == 0 || index->sizes.taken == index->sizes.count ||
        index->time >= index->end_time)
        return false;
    for (table *runs = &index->time_runs; index->left_in_run == 0 && runs->taken < runs->count;
         runs->taken++) {
        index->left_in_run = next_word(index, runs);
        index->duration = next_word(index, runs);
    }
    *offset = index->offset;
    *size = index->common_size ? index->common_size : next_word(index, &index->sizes);
    index->offset += *size;
    index->time += index->duration;
    index->sizes.taken++;
    index->left_in_chunk--;
    index->left_in_run -= index->left_in_run > 0;
    return true;
}

/* ---- What libavformat sees ---- */

static bool add_patch(mp4_index *index, int64_t offset, uint32_t word)
{
    if (index->patch_count == MOST_PATCHES)
        return false;
    index->patches[index->patch_count].offset = offset;
    index->patches[index->patch_count++].word = word;
    return true;
}

void mp4_index_shorten(const mp4_index *index, int64_t offset, uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < index->patch_count; i++)
        for (int byte = 0; byte < 4; byte++) {
            uint64_t place = (uint64_t)(index->patches[i].offset + byte - offset);
            if (place < size)
                bytes[place] = (uint8_t)(index->patches[i].word >> (24 - 8 * byte));
        }
}

/* The only audio track. The others become free space. */
static box keep_audio_track(mp4_index *index, box movie)
{
    const byte_source *source = index->source;
    box audio = {0};
    for (box track; (track = find_box(source, movie, "trak")).end; movie.start = track.end) {
        box handler = find_box(source, find_box(source, track, "mdia"), "hdlr");
        bool is_audio = number_at(source, handler.start + 8, 4) == WORD("soun");
        if (is_audio ? audio.end != 0 : !add_patch(index, track.type_at, WORD("free")))
            return (box){0};
        audio = is_audio ? track : audio;
    }
    return audio;
}

static bool open_tables(mp4_index *index, box media)
{
    const byte_source *source = index->source;
    box tables = find_box(source, find_box(source, media, "minf"), "stbl");
    box sizes = find_box(source, tables, "stsz");
    box long_offsets = find_box(source, tables, "co64");
    index->common_size = (uint32_t)number_at(source, sizes.start + 4, 4);
    index->long_offsets = long_offsets.end != 0;
    return number_at(source, find_box(source, tables, "stsd").start + 4, 4) == 1 &&
           open_table(source, sizes, 8, index->common_size ? 0 : 4, &index->sizes) &&
           index->sizes.count > SHOWN_PACKETS && index->sizes.count < source->size &&
           open_table(source, index->long_offsets ? long_offsets : find_box(source, tables, "stco"),
                      4, index->long_offsets ? 8 : 4, &index->chunks) &&
           open_table(source, find_box(source, tables, "stsc"), 4, 12, &index->chunk_runs) &&
           open_table(source, find_box(source, tables, "stts"), 4, 8, &index->time_runs);
}

/* An edit picks the stretch that is played. Empty ones before it only delay it. */
static bool read_edit(mp4_index *index, box movie, box track, box media, uint64_t *start)
{
    const byte_source *source = index->source;
    box list = find_box(source, find_box(source, track, "edts"), "elst");
    uint64_t count = list.end ? number_at(source, list.start + 4, 4) : 0;
    index->end_time = UINT64_MAX;
    if (count == 0)
        return true;
    size_t size = time_size(source, list);
    int64_t entry = list.start + 8;
    if (count == 2 && number_at(source, entry + (int64_t)size, 4) == UINT32_MAX) {
        entry += 2 * (int64_t)size + 4;
        count--;
    }
    *start = number_at(source, entry + (int64_t)size, size);
    double ticks = (double)number_at(source, entry, size) *
                   (double)ticks_per_second(source, find_box(source, media, "mdhd")) /
                   (double)ticks_per_second(source, find_box(source, movie, "mvhd"));
    if (count != 1 || !(ticks >= 1 && ticks < 1e18))
        return false;
    index->end_time = *start + (uint64_t)llround(ticks);
    return true;
}

static bool prepare(mp4_index *index)
{
    const byte_source *source = index->source;
    box movie = find_box(source, (box){.end = source->size}, "moov");
    box track = keep_audio_track(index, movie);
    box media = find_box(source, track, "mdia");
    uint64_t start = 0;
    bool has_fragments = find_box(source, movie, "mvex").end != 0;
    if (has_fragments || !open_tables(index, media) ||
        !read_edit(index, movie, track, media, &start))
        return false;
    look_for_run(index);
    int64_t offset = 0;
    uint32_t size = 0;
    while (index->sizes.taken < SHOWN_PACKETS || index->left_in_chunk > 0)
        /* The packets of uncompressed audio are single samples, which libavformat joins. */
        if (!mp4_index_next(index, &offset, &size) || index->duration == 1)
            return false;
    return index->time / 2 > start && add_patch(index, index->sizes.count_at, index->sizes.taken) &&
           add_patch(index, index->chunks.count_at, index->chunks.taken) &&
           add_patch(index, index->chunk_runs.count_at, index->runs_begun);
}

mp4_index *mp4_index_open(const byte_source *source)
{
    mp4_index *index = source_has(source, 4, "ftyp") ? calloc(1, sizeof *index) : NULL;
    if (!index)
        return NULL;
    index->source = source;
    if (prepare(index))
        return index;
    free(index);
    return NULL;
}
