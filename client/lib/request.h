/* From the caller's structures to the wire's. Pure: any thread may call these. */
#ifndef BFLY_CLIENT_LIB_REQUEST_H
#define BFLY_CLIENT_LIB_REQUEST_H

#include <bfly/bfly.h>

#include "core/base/sized.h"
#include "proto/wire.h"

/* A request that holds its own texts. */
typedef struct bfly_wire_request {
    bfly_request fields; /* its texts are the caller's, and do not last */
    bfly_v1_Features features;
    bfly_v1_Audio audio;
} bfly_wire_request;

/* Copies `text`, which may be NULL, or refuses it as too long for a `what`. */
bfly_status bfly_field_set(char *field, size_t capacity, const char *text, const char *what,
                           bfly_error *error);

bfly_status bfly_request_convert(const bfly_request *request, bfly_wire_request *converted,
                                 bfly_error *error);

bfly_status bfly_payload_check(size_t size, uint64_t limit, bfly_error *error);

#endif
