/* Checkpoints as the user's files. Errors name the file. */
#ifndef BFLY_CLIENT_CLI_CHECKPOINT_FILE_H
#define BFLY_CLIENT_CLI_CHECKPOINT_FILE_H

#include "core/base/checkpoint.h"

/* Whether a MODEL argument is a file, and not a name in the registry. */
bool checkpoint_is_path(const char *model);

/* Reads either layout. "-" is standard input. */
bfly_status checkpoint_read(const char *path, bfly_checkpoint *checkpoint, bfly_error *error);

/* The bytes to send, which the caller frees. They are packed, because the daemon does not parse
 * the huge headers of the scalar layout. */
bfly_status checkpoint_read_packed(const char *path, void **bytes, size_t *size, bfly_error *error);

bfly_status checkpoint_write(const char *path, const bfly_checkpoint *checkpoint,
                             bfly_layout layout, bfly_error *error);

#endif
