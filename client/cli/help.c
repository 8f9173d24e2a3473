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

static void print_settings(FILE *target, int32_t outputs)
{
    static const char *const values[] = {[BFLY_SETTING_INTEGER] = "N",
                                         [BFLY_SETTING_REAL] = "X",
                                         [BFLY_SETTING_CHOICE] = "",
                                         [BFLY_SETTING_SWITCH] = ""};
    if (outputs)
        fputs("\nSettings, which override the preset's:\n", target);
    for (size_t row = 0; row < bfly_setting_count; row++) {
        const bfly_setting *setting = &bfly_setting_table[row];
        if (!(setting->outputs & outputs))
            continue;
        char term[2 * LINE_WIDTH];
        const char *value = values[setting->type];
        if (setting->type == BFLY_SETTING_SWITCH)
            snprintf(term, sizeof term, "--[no-]%s", setting->name);
        else
            snprintf(term, sizeof term, "--%s %s%s%s", setting->name, value,
                     *value && setting->words ? "|" : "", setting->words ? setting->words : "");
        print_entry(target, term, setting->help);
    }
}

static void print_command(FILE *target, const command_definition *command)
{
    fprintf(target, "Usage: bfly %s %s\n\n%s.\n\nExample:\n  %s\n", command->name,
            command->synopsis, command->summary, command->example);
    print_flags(target, "Flags", command->flags);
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
        print_entry(target, command_table[i]->name, command_table[i]->summary);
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
