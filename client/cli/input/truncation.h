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
 * declares nothing. */
bfly_status check_declared_size(const byte_source *source, bool *is_whole, bfly_error *error);

/* Warns if much more than those bytes follows. */
void warn_of_excess(const byte_source *source);

/* Whether it is an Ogg, FLV or MPEG transport stream that lacks the end of its last page, tag or
 * packet. */
bool ends_within_unit(const byte_source *source);

#endif
