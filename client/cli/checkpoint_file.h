/* Checkpoints as the user's files. Errors name the file. */
#ifndef BFLY_CLIENT_CLI_CHECKPOINT_FILE_H
#define BFLY_CLIENT_CLI_CHECKPOINT_FILE_H

#include <bfly/bfly.h>

#include "core/base/checkpoint.h"

/* Whether a MODEL argument is a file, and not a name in the registry. */
bool checkpoint_is_path(const char *model);

/* Reads either layout. "-" is standard input. */
bfly_status checkpoint_read(const char *path, bfly_checkpoint *checkpoint, bfly_error *error);

/* Reads a model from a file, or else from the daemon's registry. */
bfly_status checkpoint_fetch(bfly_client *client, const char *model, bfly_checkpoint *checkpoint,
                             bfly_error *error);

bfly_status checkpoint_write(const char *path, const bfly_checkpoint *checkpoint,
                             bfly_layout layout, bfly_error *error);

#endif
