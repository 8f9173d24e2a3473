/* From the caller's structures to the wire's. Pure: any thread may call these. */
#ifndef BFLY_CLIENT_LIB_REQUEST_H
#define BFLY_CLIENT_LIB_REQUEST_H

#include <bfly/bfly.h>

#include "proto/wire.h"

/* A request that holds its own texts. */
typedef struct bfly_wire_request {
    bfly_request fields; /* its texts are the caller's, and do not last */
    bfly_v1_Features features;
    bfly_v1_Audio audio;
} bfly_wire_request;

/* Copies a structure that starts with its size, as an older or newer header declared it. Fields
 * that the caller lacks are zero; fields that we lack must be. `first_last` is the field that
 * ended it in the first release, so a smaller size is a mistake, such as the sizeof a pointer. */
#define BFLY_SIZED_COPY(target, source, first_last, error)                                         \
    bfly_sized_copy(target, sizeof *(target),                                                      \
                    offsetof(__typeof__(*(target)), first_last) + sizeof(target)->first_last,      \
                    source, error)

bfly_status bfly_sized_copy(void *target, size_t size, size_t least, const void *source,
                            bfly_error *error);

/* Copies `text`, which may be NULL, or refuses it as too long for a `what`. */
bfly_status bfly_field_set(char *field, size_t capacity, const char *text, const char *what,
                           bfly_error *error);

bfly_status bfly_request_convert(const bfly_request *request, bfly_wire_request *converted,
                                 bfly_error *error);

bfly_status bfly_payload_check(size_t size, uint64_t limit, bfly_error *error);

#endif
