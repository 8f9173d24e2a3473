/* jansson 2.14 carries on after some failed allocations: it drops bytes of a token, and may then
 * read past its end. A watch fails every allocation after the first that fails, and tells of it.
 * Each thread has its own. No watch helps with one assertion of its parser, which fails if the
 * buffer for tokens cannot grow in the middle of a long number. */
#ifndef BFLY_CORE_BASE_JSON_H
#define BFLY_CORE_BASE_JSON_H

#include <jansson.h>
#include <stdbool.h>

#include "core/base/status.h"

/* Without this, a watch notices nothing. It sets jansson's allocator for the whole process, so it
 * is for a program's main(), and not for a library. */
void bfly_json_enable_watches(void);

/* Watches do not nest. Ending one says whether all that jansson did meanwhile had its memory. */
void bfly_json_begin_watch(void);
bool bfly_json_end_watch(void);

/* json_loadb(), under a watch. It fails only for want of memory. Text that is not valid gives a
 * NULL `*value`, and `cause` says why. */
bfly_status bfly_json_parse(const char *text, size_t size, size_t flags, json_t **value,
                            json_error_t *cause, bfly_error *error);

/* The most memory that parsing `text` can take, along with any JSON that its strings hold. It is a
 * quick count of punctuation, so the text need not be valid. */
size_t bfly_json_parse_cost(const char *text, size_t size);

#endif
