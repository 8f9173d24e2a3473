#include <jansson.h>
#include <string.h>

#include "client/cli/command.h"

enum {
    HELP_COLUMN = 26,
    LINE_WIDTH = 100,
};

/* Prints `term`, and `text` wrapped in a column beside it. */
static void print_entry(FILE *target, const char *term, const char *text)
{
    int column = fprintf(target, "  %s", term);
    for (bool first = true; *text; first = false) {
        int length = (int)strcspn(text, " ");
        if (first ? column >= HELP_COLUMN : column + 1 + length > LINE_WIDTH) {
            fputc('\n', target);
            column = 0;
        }
        int indent = BFLY_MAX(1, HELP_COLUMN + 1 - column);
        column += fprintf(target, "%*s%.*s", indent, "", length, text);
        text += length + (text[length] == ' ');
    }
    fputc('\n', target);
}

static void print_flags(FILE *target, const char *title, uint64_t flags)
{
    if (flags)
        fprintf(target, "\n%s:\n", title);
    for (flag_id id = 0; id < FLAG_COUNT; id++) {
        const flag_definition *flag = &flag_table[id];
        if (!(flags >> id & 1))
            continue;
        char term[LINE_WIDTH];
        char text[2 * LINE_WIDTH];
        snprintf(term, sizeof term, "%s--%s %s",
                 flag->letter ? (char[]){'-', flag->letter, ',', ' ', 0} : "", flag->name,
                 flag->value ? flag->value : "");
        snprintf(text, sizeof text, "%s (default %g)", flag->help, flag->fallback);
        print_entry(target, term, flag->fallback != 0 ? text : flag->help);
    }
}

/* The title of the group that a setting begins, if it does. A group runs to the next. */
static const char *group_begun_by(const bfly_setting *setting)
{
    static const struct {
        const char *first, *title;
    } groups[] = {
        {"feature-rate", "the clip"},
        {"n-fft", "frames"},
        {"kind", "the spectrum"},
        {"n-mels", "the mel bands"},
        {"log", "the logarithm and the scale"},
        {"n-mfcc", "MFCCs and deltas"},
        {"normalize", "normalising"},
        {"frames-to", "the result's rows and columns"},
        {"scaling", "Welch and peaks"},
    };
    for (size_t i = 0; i < BFLY_COUNT(groups); i++)
        if (strcmp(setting->name, groups[i].first) == 0)
            return groups[i].title;
    return NULL;
}

static void print_settings(FILE *target, int32_t outputs)
{
    static const char *const values[] = {[BFLY_SETTING_INTEGER] = "N",
                                         [BFLY_SETTING_REAL] = "X",
                                         [BFLY_SETTING_CHOICE] = "",
                                         [BFLY_SETTING_SWITCH] = ""};
    if (outputs)
        fputs("\nA setting overrides the preset's. A length in samples may be a duration, such as "
              "25ms.\n",
              target);
    if (outputs == BFLY_INVERSE_STFT)
        fputs("Flags that only chose the audio, such as --channel, --raw, --speed and --pad-to, "
              "make no\ndifference here. --segment, --detrend and --preemphasis cannot be undone, "
              "and are refused.\n",
              target);
    const char *unprinted_title = NULL;
    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        const char *title = group_begun_by(setting);
        unprinted_title = title ? title : unprinted_title;
        if (!(setting->outputs & outputs))
            continue;
        if (unprinted_title)
            fprintf(target, "\nSettings of %s:\n", unprinted_title);
        unprinted_title = NULL;
        char term[2 * LINE_WIDTH];
        const char *value = values[setting->type];
        if (setting->type == BFLY_SETTING_SWITCH)
            snprintf(term, sizeof term, "--[no-]%s", setting->name);
        else
            snprintf(term, sizeof term, "--%s %s%s%s%s", setting->name, value,
                     *value && setting->words ? "|" : "", setting->words ? setting->words : "",
                     bfly_word_index(TABLE_SETTINGS, setting->name) >= 0 ? "|FILE" : "");
        print_entry(target, term, setting->help);
    }
}

/* The values that the kind's options have when none is given; NULL if it has no kind. */
static json_t *option_defaults(const bfly_train_kind_row *training)
{
    if (!training)
        return NULL;
    bool takes_audio = bfly_train_kind_takes_audio(training - bfly_train_kind_table);
    bfly_train_request request = {training->name, .options = takes_audio ? "preset=kaldi" : ""};
    bfly_train_options options;
    bfly_error error;
    return bfly_train_options_resolve(&request, &options, &error) == BFLY_OK
               ? bfly_train_options_to_json(&options)
               : NULL;
}

static void print_option(FILE *target, const bfly_train_option *option, const json_t *usual)
{
    char term[LINE_WIDTH];
    char value[LINE_WIDTH] = "";
    char text[3 * LINE_WIDTH];
    if (option->type == BFLY_OPTION_SWITCH)
        snprintf(term, sizeof term, "--[no-]%s", option->name);
    else
        snprintf(term, sizeof term, "--%s %s", option->name, option->value);
    if (json_is_number(usual))
        snprintf(value, sizeof value, "%g", json_number_value(usual));
    else if (json_is_boolean(usual))
        bfly_text_copy(value, sizeof value, json_is_true(usual) ? "on" : "off");
    else
        bfly_text_copy(value, sizeof value, json_string_value(usual));
    snprintf(text, sizeof text, "%s (default %s)", option->help, value);
    print_entry(target, term, value[0] ? text : option->help);
}

static void print_options(FILE *target, const command_definition *command)
{
    if (command->training || command->options)
        fputs("\nOptions:\n", target);
    json_t *defaults = option_defaults(command->training);
    for (size_t row = 0; row < bfly_train_option_count; row++) {
        const bfly_train_option *option = &bfly_train_option_table[row];
        bool is_front_end =
            strcmp(option->name, "preset") == 0 || strcmp(option->name, "n-fft") == 0;
        if (command_takes_option(command, option) && !(is_front_end && command->outputs))
            print_option(target, option, json_object_get(defaults, option->name));
    }
    json_decref(defaults);
}

static const char *summary_of(const command_definition *command)
{
    return command->summary ? command->summary : command->training->summary;
}

static void print_command(FILE *target, const command_definition *command)
{
    fprintf(target, "Usage: bfly %s %s\n\n%s.\n\nExample:\n  %s\n", command->name,
            command->synopsis, summary_of(command), command->example);
    print_flags(target, "Flags", command->flags);
    print_options(target, command);
    print_settings(target, command->outputs);
}

static void print_overview(FILE *target, const char *group)
{
    fputs("Usage: bfly [FLAGS] COMMAND\n\n"
          "Log-mel features and spectra of audio, computed by bflyd. If no daemon is running,\n"
          "a private one is started. bfly COMMAND --help tells more.\n\nCommands:\n",
          target);
    const command_definition *first = NULL;
    for (size_t i = 0; i < command_count; i++) {
        if (group && !command_in_group(command_table[i], group))
            continue;
        first = first ? first : command_table[i];
        print_entry(target, command_table[i]->name, summary_of(command_table[i]));
    }
    if (first)
        fprintf(target, "\nExample:\n  %s\n", first->example);
}

void help_print(FILE *target, const invocation *run)
{
    if (run->command)
        print_command(target, run->command);
    else
        print_overview(target, run->group);
    print_flags(target, "Flags of every command", COMMON_FLAGS);
}
