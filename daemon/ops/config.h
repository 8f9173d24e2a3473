/* The daemon's configuration: defaults, then an INI file, then flags.
 *
 * Nothing here keeps state, so a reload can call config_load() again on any thread. */
#ifndef BFLY_DAEMON_OPS_CONFIG_H
#define BFLY_DAEMON_OPS_CONFIG_H

#include <stdbool.h>
#include <stdio.h>

#include "daemon/ops/config_types.h"

/* Checks every flag and its value, and reads no file. A failure is wrong usage. */
bfly_status command_line_parse(int argc, char *const *argv, command_line *line, bfly_error *error);

void command_line_print_help(FILE *output);

/* Reads the configuration file and the key files, and looks up the group, so it may block.
 * A message about a file starts with "PATH:LINE: ". */
bfly_status config_load(const command_line *line, daemon_config *config, bfly_error *error);

/* Writes every option's value, for --check-config. Keys are only counted. */
void config_print(const daemon_config *config, FILE *output);

/* Copies to `running` what a reload can change. Returns whether any other option differs, and
 * lists those in `names`, such as "listen, workers". */
bool config_merge(daemon_config *running, const daemon_config *fresh, char *names, size_t capacity);

#endif
