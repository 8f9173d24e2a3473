/* Signs that another file was joined to the end of a file. */
#ifndef BFLY_CLIENT_CLI_INPUT_JOINED_H
#define BFLY_CLIENT_CLI_INPUT_JOINED_H

#include "client/cli/input/source.h"

/* Warns if much more than the `declared` bytes follows. 0 declares nothing. */
void warn_of_excess(const byte_source *source, uint64_t declared);

/* What was found in each file, since each segment of a recording opens it anew. Any thread may use
 * it. */
typedef struct joined_cache joined_cache;

/* NULL without memory. free() releases it. */
joined_cache *joined_cache_create(void);

/* Of FLAC or SPHERE. It may read the whole file, unless `cache`, which may be NULL, knows it. */
bool holds_second_file(const byte_source *source, joined_cache *cache);

#endif
