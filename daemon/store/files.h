/* The checkpoint files of a state directory: checkpoints/HASH.safetensors. No path here is made
 * from a client's text. Only the holder of the lock may write or sweep. */
#ifndef BFLY_DAEMON_STORE_FILES_H
#define BFLY_DAEMON_STORE_FILES_H

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "core/base/status.h"

/* As opendir, whose descriptor ThreadSanitizer never sees being opened. Nor does it see libuv close
 * one, so it would take a number that is used again for a race. */
DIR *files_open_folder(const char *path);

/* Puts a folder's entries on disk. */
bfly_status files_sync_folder(const char *path, bfly_error *error);

/* Durably creates one folder, unless it exists. */
bfly_status files_create_folder(const char *path, mode_t mode, bfly_error *error);

/* Writes a file of `bytes` and then the text `ending`, and puts its contents on disk. */
bfly_status files_write_synced(const char *path, const void *bytes, size_t size, const char *ending,
                               bfly_error *error);

/* Durably creates the state directory, its parents and its folder of checkpoints. */
bfly_status files_create_directory(const char *directory, bfly_error *error);

/* The file appears whole or not at all, replacing any of that name, and is on disk on return. */
bfly_status files_write(const char *directory, const char *hash, const void *bytes, size_t size,
                        bfly_error *error);

/* BFLY_CORRUPT if the file is missing, or has another size or hash. The caller frees `*bytes`. */
bfly_status files_read(const char *directory, const char *hash, size_t size, void **bytes,
                       bfly_error *error);

bool files_exist(const char *directory, const char *hash);

/* Removes what an interrupted write left, and each checkpoint that `wanted` says no to. Files that
 * are not ours stay, and so does whatever cannot be removed now. */
void files_sweep(const char *directory, bool (*wanted)(const char *hash, void *context),
                 void *context);

#endif
