/* A recording inside a Kaldi archive, which a wav.scp names as ARCHIVE:OFFSET. */
#ifndef BFLY_CLIENT_CLI_INPUT_ENTRY_H
#define BFLY_CLIENT_CLI_INPUT_ENTRY_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/base/status.h"

/* False if `text` is not of that form. */
bool entry_parse(const char *text, char archive[PATH_MAX], int64_t *offset);

/* Finds the audio file that the entry at `offset` holds. */
bfly_status entry_locate(int archive, int64_t archive_size, int64_t offset, int64_t *start,
                         int64_t *size, bfly_error *error);

#endif
