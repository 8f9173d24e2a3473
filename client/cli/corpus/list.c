/* --list and --segments. A line that makes no sense stops the run before it starts; a file that is
 * missing fails alone, later. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/corpus/items.h"
#include "client/cli/corpus/lines.h"
#include "client/cli/print.h"

enum {
    SEGMENT_FIELDS = 4, /* and optionally a channel */
    LATEST_SECOND = 100000000,
};

typedef bfly_status line_reader(corpus *work, text_line line, item_list *recordings,
                                bfly_error *error);

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool is_command(const char *text)
{
    return *text && text[strlen(text) - 1] == '|';
}

static char *after_first_word(char *text)
{
    text += strcspn(text, BLANKS);
    return text + strspn(text, BLANKS);
}

/* Spreadsheets and file managers put quotes around paths. */
static char *unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 3 || !strchr("\"'", text[0]) || text[length - 1] != text[0] || exists(text))
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static bool is_comment(const char *text)
{
    return text[0] == '#' && !exists(text);
}

/* "a b.wav" may be a path, or an id and a path. The first line that exists either way tells. */
static bool is_wav_scp(const text_lines *file)
{
    for (size_t i = 0; i < file->count; i++) {
        char *text = file->lines[i].text;
        if (is_comment(text))
            continue;
        if (exists(text))
            return false;
        if (exists(after_first_word(text)) || is_command(text))
            return true;
    }
    const char *extension = path_extension(file->name);
    return extension && strcasecmp(extension, "scp") == 0;
}

static bfly_status add_line(item_list *list, text_line line, char *path, const char *id,
                            bfly_error *error)
{
    if (is_command(path))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "this is a command, and bfly runs none; give the audio file's own path "
                         "(FLAC and uncompressed SPHERE are read as they are)");
    corpus_item *item = NULL;
    BFLY_TRY(item_add(list, unquote(path), id, &item, error));
    item->line = line.number;
    return BFLY_OK;
}

static bfly_status read_path(corpus *work, text_line line, item_list *recordings, bfly_error *error)
{
    (void)work;
    return add_line(recordings, line, line.text, NULL, error);
}

static bfly_status read_recording(corpus *work, text_line line, item_list *recordings,
                                  bfly_error *error)
{
    (void)work;
    char *path = after_first_word(line.text);
    if (!*path)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a wav.scp has an id and a path on each line, not '%.80s'", line.text);
    line.text[strcspn(line.text, BLANKS)] = '\0';
    return add_line(recordings, line, path, line.text, error);
}

static bfly_status parse_number(const char *text, const char *meaning, double least, double most,
                                double *number, bfly_error *error)
{
    char *end = NULL;
    *number = strtod(text, &end);
    if (*end || !(*number >= least && *number <= most))
        return BFLY_FAIL(error, BFLY_INVALID, "'%.40s' is not %s", text, meaning);
    return BFLY_OK;
}

static int compare_with_id(const void *id, const void *item)
{
    return strcmp(id, ((const corpus_item *)item)->name);
}

static bfly_status parse_stretch(char *const *fields, corpus_item *item, bfly_error *error)
{
    static const char seconds[] = "a time in seconds, such as 1.25";
    BFLY_TRY(parse_number(fields[0], seconds, 0, LATEST_SECOND, &item->start, error));
    BFLY_TRY(parse_number(fields[1], seconds, -1, LATEST_SECOND, &item->end, error));
    if (item->end == -1)
        item->end = 0;
    else if (item->end <= item->start)
        item_fail(item, "it ends at %g s, which is not after its start", item->end);
    if (!fields[2])
        return BFLY_OK;
    double channel = 0;
    BFLY_TRY(parse_number(fields[2], "a channel, counting from 0", 0, BFLY_MAX_CHANNELS - 1,
                          &channel, error));
    item->channel = (uint32_t)channel + 1;
    return BFLY_OK;
}

static bfly_status read_segment(corpus *work, text_line line, item_list *recordings,
                                bfly_error *error)
{
    char *fields[SEGMENT_FIELDS + 2];
    char *rest = NULL;
    for (size_t i = 0; i < BFLY_COUNT(fields); i++)
        fields[i] = strtok_r(i ? NULL : line.text, BLANKS, &rest);
    if (!fields[SEGMENT_FIELDS - 1] || fields[SEGMENT_FIELDS + 1])
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a segment is an utterance's id, a recording's id, a start and an end, "
                         "with spaces between");
    const corpus_item *recording = bsearch(fields[1], recordings->items, recordings->count,
                                           sizeof *recording, compare_with_id);
    corpus_item *item = NULL;
    BFLY_TRY(item_add(&work->list, recording ? recording->path : "", fields[0], &item, error));
    item->line = line.number;
    if (!recording)
        item_fail(item, "%s has no recording %s", work->run->texts[FLAG_LIST], fields[1]);
    return parse_stretch(fields + 2, item, error);
}

static bfly_status read_each(corpus *work, const text_lines *file, line_reader *read,
                             item_list *recordings, bfly_error *error)
{
    for (size_t i = 0; i < file->count; i++) {
        text_line line = file->lines[i];
        bfly_status status = is_comment(line.text) ? BFLY_OK : read(work, line, recordings, error);
        if (status != BFLY_OK)
            return BFLY_FAIL(error, status, "%s:%" PRIu32 ": %s", file->name, line.number,
                             error->message);
    }
    return BFLY_OK;
}

static bfly_status index_recordings(item_list *recordings, const char *name, bfly_error *error)
{
    if (recordings->count == 0)
        return BFLY_FAIL(error, BFLY_INVALID, "%s lists no recordings", name);
    item_list_sort(recordings);
    for (const corpus_item *item = recordings->items + 1;
         item < recordings->items + recordings->count; item++)
        if (strcmp(item->name, item[-1].name) == 0 && strcmp(item->path, item[-1].path) != 0)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "%s:%" PRIu32 ": line %" PRIu32 " has the id %s too", name, item->line,
                             item[-1].line, item->name);
    return BFLY_OK;
}

static bfly_status gather_segments(corpus *work, const text_lines *list, bfly_error *error)
{
    item_list recordings = {0};
    text_lines segments = {0};
    bfly_status status = read_each(work, list, read_recording, &recordings, error);
    if (status == BFLY_OK)
        status = index_recordings(&recordings, list->name, error);
    if (status == BFLY_OK)
        status = lines_read(&segments, work->run->texts[FLAG_SEGMENTS], error);
    if (status == BFLY_OK)
        status = read_each(work, &segments, read_segment, &recordings, error);
    lines_clear(&segments);
    item_list_clear(&recordings);
    return status;
}

/* Kaldi's scripts use that file unasked, so their users may expect the same. */
static void point_out_segments(const char *list)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*ssegments", (int)(basename(list) - list), list);
    if (exists(path))
        print_warning("whole recordings are taken; to cut them, give --segments %s", path);
}

bfly_status gather_list(corpus *work, bfly_error *error)
{
    const char *path = work->run->texts[FLAG_LIST];
    bool has_segments = work->run->texts[FLAG_SEGMENTS];
    text_lines list;
    bfly_status status = lines_read(&list, path, error);
    work->has_ids = has_segments || is_wav_scp(&list);
    if (status == BFLY_OK && has_segments) {
        status = gather_segments(work, &list, error);
    } else if (status == BFLY_OK) {
        status =
            read_each(work, &list, work->has_ids ? read_recording : read_path, &work->list, error);
        if (status == BFLY_OK && work->has_ids)
            point_out_segments(path);
    }
    lines_clear(&list);
    return status;
}
