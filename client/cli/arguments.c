/* Flags may come anywhere, so they are all read first, and checked against the command after. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "core/base/settings_text.h"
#include "core/base/suggest.h"

enum {
    MAX_FLAG_NAME = 64,
};

typedef struct parser {
    invocation *run;
    char **next, **end;
    char **words; /* those that are not flags, gathered over the ones already read */
    size_t word_count;
    bfly_setting_rows settings_given;
} parser;

static bfly_status parse_choice(const flag_definition *flag, const char *text, double *number,
                                bfly_error *error)
{
    const char *word = flag->value;
    for (int index = 0;; index++) {
        size_t length = strcspn(word, "|");
        if (length == strlen(text) && strncasecmp(word, text, length) == 0) {
            *number = index;
            return BFLY_OK;
        }
        if (!word[length])
            return BFLY_FAIL(error, BFLY_INVALID, "--%s must be one of %s, not '%s'", flag->name,
                             flag->value, text);
        word += length + 1;
    }
}

static bfly_status parse_number(const flag_definition *flag, const char *text, double *number,
                                bfly_error *error)
{
    char *end = NULL;
    *number = strtod(text, &end);
    bool whole = flag->type == FLAG_IS_INTEGER;
    if (*end || !(*number >= flag->minimum && *number <= flag->maximum) ||
        (whole && *number != floor(*number)))
        return BFLY_FAIL(error, BFLY_INVALID, "--%s must be a %s from %.10g to %.10g, not '%s'",
                         flag->name, whole ? "whole number" : "number", flag->minimum,
                         flag->maximum, text);
    return BFLY_OK;
}

/* `*value` is what followed an '=', or NULL to take the next word. */
static bfly_status take_value(parser *state, const char *name, const char **value,
                              bfly_error *error)
{
    if (!*value && state->next < state->end && strncmp(*state->next, "--", 2) != 0)
        *value = *state->next++;
    if (!*value || !**value)
        return BFLY_FAIL(error, BFLY_INVALID, "--%s needs a value", name);
    return BFLY_OK;
}

static bfly_status take_flag(parser *state, flag_id id, const char *value, bfly_error *error)
{
    const flag_definition *flag = &flag_table[id];
    if (flag->type == FLAG_IS_SWITCH) {
        state->run->texts[id] = "";
        return value ? BFLY_FAIL(error, BFLY_INVALID, "--%s takes no value", flag->name) : BFLY_OK;
    }
    BFLY_TRY(take_value(state, flag->name, &value, error));
    if ((id == FLAG_INPUT || id == FLAG_TARGET) && state->run->texts[id])
        return BFLY_FAIL(error, BFLY_INVALID, "--%s is given once; put the files in a folder",
                         flag->name);
    state->run->texts[id] = value;
    if (flag->type == FLAG_IS_CHOICE)
        return parse_choice(flag, value, &state->run->numbers[id], error);
    if (flag->type != FLAG_IS_TEXT)
        return parse_number(flag, value, &state->run->numbers[id], error);
    return BFLY_OK;
}

/* Notes a value that is a table's file, and returns what the setting then is. A bare word that
 * names no file is more likely misspelt, and gets the list of words. */
static const char *take_table_file(invocation *run, const bfly_setting *setting, const char *value)
{
    int index = bfly_word_index(TABLE_SETTINGS, setting->name);
    if (index < 0)
        return value;
    bool is_file = bfly_word_index(setting->words, value) < 0 &&
                   (strpbrk(value, "./") || access(value, F_OK) == 0);
    run->table_files[index] = is_file ? value : NULL;
    return is_file ? "supplied" : value;
}

static bfly_status take_setting(parser *state, const bfly_setting *setting, const char *value,
                                bfly_error *error)
{
    if (!value && setting->type == BFLY_SETTING_SWITCH)
        value = "on";
    BFLY_TRY(take_value(state, setting->name, &value, error));
    value = take_table_file(state->run, setting, value);
    if (strpbrk(value, " \t\n="))
        return BFLY_FAIL(error, BFLY_INVALID, "--%s takes one value, not '%s'", setting->name,
                         value);
    char *text = state->run->settings;
    size_t length = strlen(text);
    size_t room = sizeof state->run->settings - length;
    if ((size_t)snprintf(text + length, room, "%s=%s ", setting->name, value) >= room)
        return BFLY_FAIL(error, BFLY_INVALID, "the settings are too long at --%s", setting->name);
    bfly_settings checked = {0};
    return bfly_settings_parse(text + length, &checked, &state->settings_given, error);
}

/* Its value is checked later, with the defaults of the kind of training. */
static bfly_status take_option(parser *state, size_t row, const char *value, bfly_error *error)
{
    const bfly_train_option *option = &bfly_train_option_table[row];
    if (!value && option->type == BFLY_OPTION_SWITCH)
        value = "on";
    BFLY_TRY(take_value(state, option->name, &value, error));
    state->run->options[row] = value;
    return BFLY_OK;
}

static bool negates(const char *name, const char *switch_name)
{
    return strncmp(name, "no-", 3) == 0 && strcmp(name + 3, switch_name) == 0;
}

static bfly_status take_long(parser *state, const char *word, bfly_error *error)
{
    size_t length = strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;
    char name[MAX_FLAG_NAME];
    bfly_text_copy(name, BFLY_MIN(sizeof name, length + 1), word);

    bfly_suggestion best = {.typed = name, .prefix = "--"};
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        if (strcmp(name, flag_table[id].name) == 0)
            return take_flag(state, id, value, error);
        bfly_suggestion_consider(&best, flag_table[id].name);
    }
    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (strcmp(name, setting->name) == 0)
            return take_setting(state, setting, value, error);
        if (setting->type == BFLY_SETTING_SWITCH && !value && negates(name, setting->name))
            return take_setting(state, setting, "off", error);
        bfly_suggestion_consider(&best, setting->name);
    }
    for (size_t row = 0; row < bfly_train_option_count; row++) {
        const bfly_train_option *option = &bfly_train_option_table[row];
        if (strcmp(name, option->name) == 0)
            return take_option(state, row, value, error);
        if (option->type == BFLY_OPTION_SWITCH && !value && negates(name, option->name))
            return take_option(state, row, "off", error);
        bfly_suggestion_consider(&best, option->name);
    }
    return BFLY_FAIL(error, BFLY_INVALID, "there is no flag --%s%s", name, best.text);
}

/* Only a number may be joined to its letter, as in -j4: -output is more likely a slip than a name.
 */
static bfly_status take_short(parser *state, const char *word, bfly_error *error)
{
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        bool is_joined = flag_table[id].type == FLAG_IS_INTEGER && isdigit((unsigned char)word[1]);
        if (flag_table[id].letter == word[0] && (!word[1] || is_joined))
            return take_flag(state, id, is_joined ? word + 1 : NULL, error);
    }
    return BFLY_FAIL(error, BFLY_INVALID, "there is no flag -%s; long flags start with --", word);
}

static bfly_status take_words(parser *state, bfly_error *error)
{
    for (bool flags_ended = false; state->next < state->end;) {
        char *word = *state->next++;
        if (flags_ended || word[0] != '-' || !word[1]) {
            if (state->word_count == 0 && strcmp(word, "help") == 0)
                state->run->texts[FLAG_HELP] = "";
            else
                state->words[state->word_count++] = word;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else {
            BFLY_TRY(word[1] == '-' ? take_long(state, word + 2, error)
                                    : take_short(state, word + 1, error));
        }
    }
    state->words[state->word_count] = NULL;
    return BFLY_OK;
}

/* Tells how many words named the command. A group alone names none, and is no error here. */
static bfly_status find_command(const parser *state, size_t *used, bfly_error *error)
{
    invocation *run = state->run;
    const char *first = state->words[0];
    const char *second = state->words[1];
    bfly_suggestion best = {.typed = first, .prefix = ""};
    bfly_suggestion best_in_group = {.typed = second, .prefix = ""};
    for (size_t i = 0; i < command_count; i++) {
        const char *name = command_table[i]->name;
        const char *rest = command_in_group(command_table[i], first);
        if (rest ? second && strcmp(rest, second) == 0 : strcmp(name, first) == 0) {
            run->command = command_table[i];
            *used = rest ? 2 : 1;
            return BFLY_OK;
        }
        if (rest)
            run->group = first;
        if (rest && second)
            bfly_suggestion_consider(&best_in_group, rest);
        char head[MAX_FLAG_NAME];
        bfly_text_copy(head, strcspn(name, " ") + 1, name);
        bfly_suggestion_consider(&best, head);
        bfly_suggestion_consider(&best, name);
    }
    if (!run->group)
        return BFLY_FAIL(error, BFLY_INVALID, "there is no command '%s'%s", first, best.text);
    if (second)
        return BFLY_FAIL(error, BFLY_INVALID, "there is no command '%s %s'%s", first, second,
                         best_in_group.text);
    return BFLY_OK;
}

static bfly_status check_flags(const parser *state, bfly_error *error)
{
    const command_definition *command = state->run->command;
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const flag_definition *flag = &flag_table[id];
        if (state->run->texts[id] && !((command->flags | COMMON_FLAGS) >> id & 1))
            return BFLY_FAIL(error, BFLY_INVALID, "%s does not take --%s", command->name,
                             flag->name);
        if (!state->run->texts[id] && command->required_flags >> id & 1)
            return BFLY_FAIL(error, BFLY_INVALID, "%s needs %s%s %s", command->name,
                             flag->letter ? "-" : "--",
                             flag->letter ? (char[]){flag->letter, 0} : flag->name, flag->value);
    }
    for (size_t row = 0; row < bfly_setting_count; row++)
        if (state->settings_given >> row & 1 &&
            !(bfly_setting_table[row].outputs & command->outputs) &&
            !command_takes_option(command, bfly_train_option_find(bfly_setting_table[row].name)))
            return BFLY_FAIL(error, BFLY_INVALID, "%s does not take --%s", command->name,
                             bfly_setting_table[row].name);
    if (tables_are_given(state->run) && !(command->flags & FLAG_BIT(MODEL)) && !command->training)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s takes no file as --window, --bank or --statistics", command->name);
    for (size_t row = 0; row < bfly_train_option_count; row++)
        if (state->run->options[row] &&
            !command_takes_option(command, &bfly_train_option_table[row]))
            return BFLY_FAIL(error, BFLY_INVALID, "%s does not take --%s", command->name,
                             bfly_train_option_table[row].name);
    return BFLY_OK;
}

static bfly_status take_operands(const parser *state, size_t used, bfly_error *error)
{
    invocation *run = state->run;
    const command_definition *command = run->command;
    run->operand_count = state->word_count - used;
    if (run->operand_count > command->most_operands)
        return BFLY_FAIL(error, BFLY_INVALID, "'%s' is one argument too many for: bfly %s %s",
                         state->words[used + command->most_operands], command->name,
                         command->synopsis);
    bool needs_input = command->flags & FLAG_BIT(LIST) && !run->texts[FLAG_LIST];
    if (run->operand_count < BFLY_MAX(command->least_operands, (size_t)needs_input))
        return BFLY_FAIL(error, BFLY_INVALID, "an argument is missing from: bfly %s %s",
                         command->name, command->synopsis);
    run->operands = state->words + used;
    return BFLY_OK;
}

bfly_status arguments_parse(int count, char **words, invocation *run, bfly_error *error)
{
    for (flag_id id = 0; id < FLAG_COUNT; id++)
        run->numbers[id] = flag_table[id].fallback;
    parser state = {.run = run, .next = words, .end = words + count, .words = words};
    size_t used = 0;
    BFLY_TRY(take_words(&state, error));
    if (state.word_count > 0)
        BFLY_TRY(find_command(&state, &used, error));
    if (!run->command || run->texts[FLAG_HELP] || run->texts[FLAG_VERSION])
        return BFLY_OK;
    BFLY_TRY(take_operands(&state, used, error));
    return check_flags(&state, error);
}
