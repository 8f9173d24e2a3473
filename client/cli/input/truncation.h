/* Signs in a file's structure that it was cut short, which decoders mostly pass over. */
#ifndef BFLY_CLIENT_CLI_INPUT_TRUNCATION_H
#define BFLY_CLIENT_CLI_INPUT_TRUNCATION_H

#include "client/cli/input/source.h"

enum {
    DECLARATION_SIZE = 4096, /* bytes that the source is to hold, if it has as many */
};

/* Whether a 32-bit size in a header is one that programs write to a pipe, not knowing the truth. */
bool size_is_placeholder(uint64_t size);

/* Refuses a file that has fewer bytes than its header declares. `*is_whole` is false if it
 * declares nothing. `*end` is the size that it declares in bytes, and not by a count of samples;
 * else 0. */
bfly_status check_declared_size(const byte_source *source, uint64_t *end, bool *is_whole,
                                bfly_error *error);

/* Whether it is an FLV or MPEG transport stream that lacks the end of its last tag or packet. */
bool ends_within_unit(const byte_source *source);

typedef struct ogg_page {
    int64_t offset;
    uint64_t granule; /* the samples up to its end */
    bool ends_stream; /* it is whole, and marked as the last */
} ogg_page;

ogg_page ogg_last_page(const byte_source *source);

#endif
