/* Finished results on their way to the disk. A result gets its name only after its content has been
 * synced, so a power cut leaves no short file, and spoils none that was being replaced. They are
 * synced many at a time, by the main thread, while the workers go on. */
#ifndef BFLY_CLIENT_CLI_CORPUS_BATCH_H
#define BFLY_CLIENT_CLI_CORPUS_BATCH_H

#include "client/cli/corpus/items.h"

typedef struct result_batch result_batch;

/* Before there are other threads. Whatever the result, batch_free() is to be called. */
bfly_status batch_create(corpus *work, size_t jobs, result_batch **batch, bfly_error *error);
void batch_free(result_batch *batch);

/* For workers. Takes over `file`, and the item's state. Waits while the batch is full. */
bfly_status batch_add(result_batch *batch, corpus_item *item, output_file *file, bfly_error *error);

/* It becomes readable when the batch is due because of its size. */
int batch_descriptor(const result_batch *batch);

/* Names the results, if they are many or have waited long. A failure is of the run, and lasts. */
bfly_status batch_commit_if_due(result_batch *batch, bfly_error *error);

/* Names the rest and syncs the names. Items that may not be on the disk are waiting again. */
bfly_status batch_finish(result_batch *batch, bfly_error *error);

/* Syncs and names one result, with the directories that were made for it. */
bfly_status commit_alone(const corpus *work, const corpus_item *item, output_file *file,
                         bfly_error *error);

#endif
