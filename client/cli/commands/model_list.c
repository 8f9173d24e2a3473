#include <string.h>

#include "client/cli/commands/model.h"
#include "core/base/model_name.h"

static void print_row(const json_t *version, int name_width)
{
    char created[DATE_TEXT_SIZE];
    const char *purpose = text_at(version, "purpose");
    char size[16] = "any";
    if (number_at(version, "n_fft"))
        snprintf(size, sizeof size, "%.0f", number_at(version, "n_fft"));
    printf("%-*s %7.0f  %.*s %6s  %-16s  %-9s%s%s%s\n", name_width, text_at(version, "name"),
           number_at(version, "version"), BFLY_MIN_HASH_PREFIX, text_at(version, "hash"), size,
           date_at(version, "created", created), *purpose ? purpose : "-",
           is_true_at(version, "active") ? " active" : "",
           is_true_at(version, "pinned") ? " pinned" : "",
           is_true_at(version, "disabled") ? " disabled" : "");
}

static void print_list(const json_t *versions)
{
    size_t count = json_array_size(versions);
    if (count == 0) {
        fputs("There are no models; bfly model import adds one.\n", stderr);
        return;
    }
    size_t width = strlen("name");
    for (size_t i = 0; i < count; i++)
        width = BFLY_MAX(width, strlen(text_at(json_array_get(versions, i), "name")));
    printf("%-*s %7s  %-*s %6s  %-16s  %-9s %s\n", (int)width, "name", "version",
           BFLY_MIN_HASH_PREFIX, "hash", "n-fft", "created", "purpose", "state");
    for (size_t i = 0; i < count; i++)
        print_row(json_array_get(versions, i), (int)width);
}

static bfly_status run_list(invocation *run, bfly_error *error)
{
    bfly_reply *reply = NULL;
    BFLY_TRY(daemon_connect(run, DAEMON_ANY, error));
    BFLY_TRY(bfly_model_list(run->client, run->operands[0], &reply, error));
    return model_print_reply(run, reply, print_list, error);
}

const command_definition model_list_command = {
    .name = "model list",
    .synopsis = "[NAME]",
    .summary = "List the stored models and their versions",
    .example = "bfly model list handset",
    .most_operands = 1,
    .run = run_list,
};
