/* Uncompressed samples as files store them, and their conversion to a format of the wire. */
#ifndef BFLY_CLIENT_CLI_INPUT_PCM_H
#define BFLY_CLIENT_CLI_INPUT_PCM_H

#include <stdbool.h>
#include <stddef.h>

#include "core/base/formats.h"

/* The choices of --raw, in the order of pcm_raw_encodings. */
#define PCM_RAW_WORDS "s16|s24|s32|f32|f64|u8|mulaw|alaw"

typedef enum pcm_kind {
    PCM_SIGNED,
    PCM_UNSIGNED,
    PCM_FLOAT,
    PCM_COMPLEX,
    PCM_MULAW,
    PCM_ALAW,
} pcm_kind;

/* Where 24 bits are stored in 4 bytes, the one that is spare. */
typedef enum pcm_padding {
    PCM_UNPADDED,
    PCM_PADDED_BELOW,
    PCM_PADDED_ABOVE,
} pcm_padding;

typedef struct pcm_encoding {
    size_t size; /* bytes of one value; of both parts, if it is complex */
    pcm_kind kind;
    pcm_padding padding;
    bool big_endian;
    bool as_numbers; /* integers stand for themselves, and not for a fraction of full scale */
} pcm_encoding;

extern const pcm_encoding pcm_raw_encodings[];

/* The smallest format that holds the values, except that doubles become floats. */
bfly_format pcm_wire_format(const pcm_encoding *encoding);

/* Whether the values are already as the wire takes them. */
bool pcm_is_wire_format(const pcm_encoding *encoding);

/* For an encoding that is not. */
void pcm_convert(const pcm_encoding *encoding, const void *from, size_t count, void *to);

#endif
