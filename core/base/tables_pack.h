/* From a user's files and arrays to a checkpoint. The command and both libraries make theirs here,
 * so equal tables have one hash. Any thread may call these. */
#ifndef BFLY_CORE_BASE_TABLES_PACK_H
#define BFLY_CORE_BASE_TABLES_PACK_H

#include "core/base/checkpoint.h"

/* Puts the tables in `model`, which may be zeroed, and records the front end if the sources give
 * one. Their own checkpoint plays no part. Clear the model even after a failure. */
bfly_status bfly_checkpoint_add_tables(bfly_checkpoint *model, const bfly_table_sources *sources,
                                       bfly_error *error);

/* The same from the sources alone, which may be of another release. The caller frees `*bytes`. */
bfly_status bfly_tables_pack(const bfly_table_sources *sources, void **bytes, size_t *size,
                             bfly_error *error);

#endif
