/* --list and --segments. A line that makes no sense stops the run before it starts; a file that is
 * missing fails alone, later. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/corpus/items.h"
#include "client/cli/corpus/lines.h"
#include "client/cli/input/entry.h"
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

/* ---- Quotes, which spreadsheets and file managers put around ids, paths and numbers ---- */

static bool is_quote(char letter)
{
    return letter == '"' || letter == '\'';
}

static bool is_quoted(const char *text, size_t length)
{
    return length >= 2 && is_quote(text[0]) && text[length - 1] == text[0];
}

/* Copies `length` bytes, less any quotes around them. Within double quotes, two stand for one.
 * `target` may be `text`. */
static char *unquote(const char *text, size_t length, char *target)
{
    bool quoted = is_quoted(text, length);
    bool has_pairs = quoted && text[0] == '"';
    char *end = target;
    for (size_t i = quoted; i < length - quoted; i++) {
        i += has_pairs && text[i] == '"' && text[i + 1] == '"' && i + 2 < length;
        *end++ = text[i];
    }
    *end = '\0';
    return target;
}

/* A field ends at a blank, or if it opens a quote, where that is closed before a blank.
 * No field with blanks is the last of its line. */
static size_t field_length(const char *text)
{
    for (size_t i = 1; is_quote(text[0]) && text[i]; i++) {
        if (text[0] == '"' && text[i] == '"' && text[i + 1] == '"')
            i++;
        else if (text[i] == text[0] && strchr(BLANKS, text[i + 1]))
            return text[i + 1] ? i + 1 : strcspn(text, BLANKS);
    }
    return strcspn(text, BLANKS);
}

static char *after_first_field(char *text)
{
    text += field_length(text);
    return text + strspn(text, BLANKS);
}

/* Cuts the first field from `*text`; NULL if there is none. */
static char *take_field(char **text)
{
    char *field = *text;
    *text = after_first_field(field);
    return *field ? unquote(field, field_length(field), field) : NULL;
}

/* A path is the rest of its line. Its quotes are kept if a file has them in its name. */
static char *unquote_path(const char *text, char *target)
{
    size_t length = strlen(text);
    if (is_quoted(text, length) && exists(text))
        return memmove(target, text, length + 1);
    return unquote(text, length, target);
}

/* ---- Lines ---- */

/* Whether `text` names a file, or with `may_be_entry` a place in one. */
static bool names_file(const char *text, bool may_be_entry)
{
    char path[PATH_MAX];
    char archive[PATH_MAX];
    int64_t offset = 0;
    if (strlen(text) >= sizeof path)
        return false;
    return exists(unquote_path(text, path)) ||
           (may_be_entry && entry_parse(path, archive, &offset) && exists(archive));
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
        if (names_file(text, false))
            return false;
        if (names_file(after_first_field(text), true) || is_command(text))
            return true;
    }
    const char *extension = path_extension(file->name);
    return extension && strcasecmp(extension, "scp") == 0;
}

static bfly_status add_line(item_list *list, text_line line, const char *path, const char *id,
                            source_form form, bfly_error *error)
{
    corpus_item *item = NULL;
    BFLY_TRY(item_add(list, path, id, &item, error));
    item->line = line.number;
    item->form = form;
    return BFLY_OK;
}

static bfly_status read_path(corpus *work, text_line line, item_list *recordings, bfly_error *error)
{
    (void)work;
    if (is_command(line.text) && !exists(line.text))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "this is a command, in a list of paths; --run-commands runs those of a "
                         "wav.scp, which has an id at the start of every line");
    return add_line(recordings, line, unquote_path(line.text, line.text), NULL, SOURCE_FILE, error);
}

static bfly_status read_recording(corpus *work, text_line line, item_list *recordings,
                                  bfly_error *error)
{
    char *path = after_first_field(line.text);
    bool has_id = !is_quoted(line.text, 2) || field_length(line.text) > 2;
    if (!has_id || !*path || strcmp(path, "|") == 0)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a wav.scp has an id and a path on each line, not '%.80s'", line.text);
    const char *id = take_field(&line.text);
    if (is_command(path)) {
        if (!work->run->texts[FLAG_RUN_COMMANDS])
            return BFLY_FAIL(error, BFLY_INVALID,
                             "this is a command; if you trust the list, give --run-commands");
        return add_line(recordings, line, path, id, SOURCE_COMMAND, error);
    }
    char archive[PATH_MAX];
    int64_t offset = 0;
    bool is_entry = entry_parse(unquote_path(path, path), archive, &offset) && !exists(path);
    return add_line(recordings, line, path, id, is_entry ? SOURCE_ENTRY : SOURCE_FILE, error);
}

static bfly_status parse_number(const char *text, const char *meaning, double least, double most,
                                double *number, bfly_error *error)
{
    char *end = NULL;
    *number = strtod(text, &end);
    if (!*text || *end || !(*number >= least && *number <= most))
        return BFLY_FAIL(error, BFLY_INVALID, "'%.40s' is not %s", text, meaning);
    return BFLY_OK;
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
    for (size_t i = 0; i < BFLY_COUNT(fields); i++)
        fields[i] = take_field(&line.text);
    if (!fields[SEGMENT_FIELDS - 1] || fields[SEGMENT_FIELDS + 1] || !*fields[0])
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a segment is an utterance's id, a recording's id, a start and an end, "
                         "with spaces between");
    const corpus_item *recording = item_find(recordings, fields[1]);
    corpus_item *item = NULL;
    BFLY_TRY(item_add(&work->list, recording ? recording->path : "", fields[0], &item, error));
    item->line = line.number;
    item->is_segment = true;
    if (recording)
        item->form = recording->form;
    else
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
