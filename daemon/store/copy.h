/* Backup and restore. A backup is itself a state directory, so both are one operation. */
#ifndef BFLY_DAEMON_STORE_COPY_H
#define BFLY_DAEMON_STORE_COPY_H

#include <stddef.h>

#include "core/base/status.h"

typedef struct store_copy_counts {
    size_t versions;
    size_t without_file; /* of those: they were disabled, and their files are still damaged */
} store_copy_counts;

/* Copies `source` as it was at one moment, checking every hash, while a daemon may be changing it.
 * `target` must be new or empty, and is left so on failure. On success the copy is on disk.
 * It blocks, and is not for a process that has either directory open. */
bfly_status store_copy(const char *source, const char *target, store_copy_counts *counts,
                       bfly_error *error);

#endif
