/* The files that --window, --bank and --statistics may name in place of a word. */
#ifndef BFLY_CLIENT_CLI_TABLES_H
#define BFLY_CLIENT_CLI_TABLES_H

#include "client/cli/command.h"
#include "core/base/checkpoint.h"

/* Reads them into `model`, which may be zeroed. With `records`, any --preset and other settings
 * become its front end. Clear the model even after a failure. */
bfly_status tables_add(const invocation *run, bool records, bfly_checkpoint *model,
                       bfly_error *error);

#endif
