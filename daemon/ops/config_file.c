/* The INI file. inih parses it, but gets each line from us: by itself it would cut a long line in
 * two, take an indented one as a continuation, and keep a '#' comment as part of a value. */
#include "daemon/ops/options.h"

#include <ctype.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ini.h>

#include "daemon/ops/log.h"

typedef struct config_reader {
    char *rest; /* the text not yet read; NULL at the end */
    const char *folder;
    daemon_config *config;
    int line;
    int line_of_option[MAX_OPTIONS];
    bfly_error fault; /* the first one, at `line`: reading stops there */
} config_reader;

/* A comment starts with '#' or ';', outside quotes and not in the middle of a word. */
static void cut_comment(char *line)
{
    char quote = '\0';
    char *end = line;
    for (char *at = line; *at; at++) {
        bool after_space = at == line || isspace((unsigned char)at[-1]);
        if (quote && *at == quote)
            quote = '\0';
        else if (!quote && after_space && strchr("#;", *at))
            break;
        else if (!quote && end > line && end[-1] == '=' && strchr("\"'", *at))
            quote = *at;
        if (!isspace((unsigned char)*at))
            end = at + 1;
    }
    *end = '\0';
}

static char *next_line(char *buffer, int capacity, void *context)
{
    config_reader *reader = context;
    if (!reader->rest || reader->fault.status != BFLY_OK)
        return NULL;
    char *line = reader->rest;
    char *end = line + strcspn(line, "\r\n");
    reader->rest = *end ? end + (strncmp(end, "\r\n", 2) == 0 ? 2 : 1) : NULL;
    *end = '\0';
    reader->line++;

    line += strspn(line, " \t");
    cut_comment(line);
    int longest = capacity - (int)sizeof "\r\n";
    if (strlen(line) > (size_t)longest) {
        bfly_error_set(&reader->fault, BFLY_INVALID,
                       "the line is too long: at most %d bytes, comments aside", longest);
        return NULL;
    }
    bfly_text_copy(buffer, (size_t)capacity, line);
    return buffer;
}

static bfly_status unquote(const char *value, char text[PATH_MAX], bfly_error *error)
{
    size_t length = strlen(value);
    bool quoted = value[0] == '"' || value[0] == '\'';
    if (quoted && (length < 2 || value[length - 1] != value[0]))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the quote is not closed at the end of the value (\" ;\" always starts "
                         "a comment)");
    bfly_text_copy(text, quoted ? BFLY_MIN(length - 1, PATH_MAX) : PATH_MAX, value + quoted);
    return BFLY_OK;
}

/* Reads $NAME or ${NAME} at `*text`, and moves past it. */
static bfly_status read_variable(const char **text, const char **value, bfly_error *error)
{
    bool braced = (*text)[1] == '{';
    const char *start = *text + 1 + braced;
    const char *end = start;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    if (braced && (end == start || *end != '}'))
        return BFLY_FAIL(error, BFLY_INVALID, "a variable is written $NAME or ${NAME}");
    char name[PATH_MAX];
    bfly_text_copy(name, (size_t)(end - start) + 1, start);
    *value = getenv(name);
    if (!*value || !**value)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "$%s is not set for bflyd; write the value out, or put it in single "
                         "quotes if the $ is meant",
                         name);
    *text = end + braced;
    return BFLY_OK;
}

/* No shell reads the file, so variables are expanded here. */
static bfly_status expand(char text[PATH_MAX], bfly_error *error)
{
    char original[PATH_MAX];
    bfly_text_copy(original, sizeof original, text);
    size_t length = 0;
    for (const char *at = original; *at;) {
        const char *piece = at;
        bool is_variable =
            at[0] == '$' && (isalpha((unsigned char)at[1]) || at[1] == '_' || at[1] == '{');
        if (is_variable)
            BFLY_TRY(read_variable(&at, &piece, error));
        else
            at++;
        size_t size = is_variable ? strlen(piece) : 1;
        if (length + size >= PATH_MAX)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "a value may have at most %d bytes, with its variables", PATH_MAX - 1);
        memcpy(text + length, piece, size);
        length += size;
    }
    text[length] = '\0';
    return BFLY_OK;
}

/* 0.1.0 took "$HOME/models" for that very name, and may have put a user's models there. */
static bool keeps_literal(const char *folder, char text[PATH_MAX])
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", text[0] == '/' ? "" : folder, text);
    bool is_special = strchr(text, '$') || (text[0] == '~' && text[1] != '/');
    if (!is_special || access(path, F_OK) != 0)
        return false;
    bfly_text_copy(text, PATH_MAX, path + (text[0] == '/'));
    log_warning("%s exists under that very name, so nothing in it is expanded", text);
    return true;
}

static bfly_status apply_pair(config_reader *reader, const char *section, const char *name,
                              const char *value, bfly_error *error)
{
    if (section[0] != '\0' && strcmp(section, "bflyd") != 0)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s is in the unknown section [%s]; use [bflyd], or no section", name,
                         section);
    const config_option *option = NULL;
    BFLY_TRY(option_find(name, strlen(name), &option, error));

    int *earlier = &reader->line_of_option[option - config_options];
    if (*earlier && !option->type->repeats)
        return BFLY_FAIL(error, BFLY_INVALID, "%s was already set on line %d", name, *earlier);
    *earlier = reader->line;

    char text[PATH_MAX];
    bfly_status status = unquote(value, text, error);
    if (status == BFLY_OK && value[0] != '\'' && !keeps_literal(reader->folder, text))
        status = expand(text, error);
    if (status == BFLY_OK)
        status = option_set(option, text, reader->folder, reader->config, error);
    return status == BFLY_OK ? BFLY_OK : BFLY_FAIL(error, status, "%s: %s", name, error->message);
}

static int on_pair(void *context, const char *section, const char *name, const char *value)
{
    config_reader *reader = context;
    return apply_pair(reader, section, name, value, &reader->fault) == BFLY_OK;
}

static bfly_status parse_text(const char *path, char *text, daemon_config *config,
                              bfly_error *error)
{
    char copy[PATH_MAX], folder[PATH_MAX];
    bfly_text_copy(copy, sizeof copy, path);
    if (!realpath(dirname(copy), folder))
        return BFLY_FAIL_ERRNO(error, "cannot find the folder of %s", path);

    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    config_reader reader = {.rest = text, .folder = folder, .config = config};
    int first_bad_line = ini_parse_stream(next_line, &reader, on_pair, &reader);
    if (first_bad_line < 0)
        return BFLY_FAIL_MEMORY(error);
    if (reader.fault.status != BFLY_OK && (first_bad_line == 0 || first_bad_line == reader.line))
        return BFLY_FAIL(error, BFLY_INVALID, "%s:%d: %s", path, reader.line, reader.fault.message);
    if (first_bad_line > 0)
        return BFLY_FAIL(error, BFLY_INVALID, "%s:%d: expected \"option = value\" or a comment",
                         path, first_bad_line);
    return BFLY_OK;
}

bfly_status config_file_apply(const char *path, daemon_config *config, bfly_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return BFLY_FAIL_ERRNO(error, "cannot open the configuration %s", path);
    char *text = calloc(BFLY_MAX_CONFIG_FILE + 1, 1);
    size_t size = text ? fread(text, 1, BFLY_MAX_CONFIG_FILE + 1, file) : 0;

    bfly_status status;
    if (!text)
        status = BFLY_FAIL_MEMORY(error);
    else if (ferror(file))
        status = BFLY_FAIL_ERRNO(error, "cannot read the configuration %s", path);
    else if (memchr(text, '\0', size))
        status = BFLY_FAIL(error, BFLY_INVALID, "%s is binary or UTF-16; save it as UTF-8", path);
    else if (size > BFLY_MAX_CONFIG_FILE)
        status = BFLY_FAIL(error, BFLY_INVALID, "%s is too large for a configuration (over %d KiB)",
                           path, (int)(BFLY_MAX_CONFIG_FILE / BFLY_KIB));
    else
        status = parse_text(path, text, config, error);
    free(text);
    fclose(file);
    return status;
}
