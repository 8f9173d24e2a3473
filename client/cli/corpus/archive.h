/* A directory's feats.ark, and the feats.scp that indexes it. The index is made from the archive
 * itself, so a run that was killed is taken up from its last whole entry. An archive belongs to
 * one thread at a time. */
#ifndef BFLY_CLIENT_CLI_CORPUS_ARCHIVE_H
#define BFLY_CLIENT_CLI_CORPUS_ARCHIVE_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "core/base/status.h"

#define ARCHIVE_DATA "feats.ark"
#define ARCHIVE_INDEX "feats.scp"

typedef struct kaldi_archive {
    int descriptor;  /* -1 when it is closed */
    off_t size;      /* of its whole entries */
    bool was_cut;    /* it was found empty, or with an end that was not whole */
    json_t *offsets; /* an object: where each key's matrix starts */
    char path[PATH_MAX], index_path[PATH_MAX];
} kaldi_archive;

/* Locks it against other runs, and reads what it holds. Whatever the result, archive_close() is to
 * be called. */
bfly_status archive_open(kaldi_archive *archive, const char *directory, bfly_error *error);

bool archive_has(const kaldi_archive *archive, const char *key);
bfly_status archive_empty(kaldi_archive *archive, bfly_error *error);

/* `entry` is a file that has the entry for `key` from its present place on. A failure leaves the
 * archive as it was. */
bfly_status archive_append(kaldi_archive *archive, const char *key, int entry, bfly_error *error);

/* Sets the disk to work on what has been appended, without waiting. Another thread may be
 * appending meanwhile. */
void archive_start_sync(const kaldi_archive *archive);

/* Syncs the archive, and then writes the index, sorted by key as Kaldi wants it. An empty archive
 * has none, and a closed one is left alone. */
bfly_status archive_write_index(const kaldi_archive *archive, bfly_error *error);

void archive_close(kaldi_archive *archive);

#endif
