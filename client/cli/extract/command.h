/* What mel, spectrum, fft, welch and peaks do, for one input or a corpus. For the main thread. */
#ifndef BFLY_CLIENT_CLI_EXTRACT_COMMAND_H
#define BFLY_CLIENT_CLI_EXTRACT_COMMAND_H

#include "client/cli/extract/extract.h"

/* Runs a command. `table` is NULL for one that requires -o. */
bfly_status extract(invocation *run, bfly_output output, const table_layout *table,
                    bfly_error *error);

#endif
