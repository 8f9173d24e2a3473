/* The index of a long MP4 file, read a little at a time.
 *
 * libavformat keeps about 50 bytes for each packet of every track, which for ten hours of audio is
 * 80 MB. So it is shown a file that has only the audio track and its first packets, from which it
 * works out the codec and what to trim from the start. The rest are found from here. */
#ifndef BFLY_CLIENT_CLI_INPUT_MP4_INDEX_H
#define BFLY_CLIENT_CLI_INPUT_MP4_INDEX_H

#include "client/cli/input/source.h"

enum {
    MP4_LONG_HEADER_SIZE = 16,
};

typedef struct mp4_box_header {
    uint32_t size;
    uint64_t box_size; /* as declared, with the header */
} mp4_box_header;

/* `head` holds a box's first MP4_LONG_HEADER_SIZE bytes, or as many as the file has. */
mp4_box_header mp4_box_header_of(const byte_source *head);

typedef struct mp4_index mp4_index;

/* NULL for any file that is better shown whole: a short one, or one with several audio tracks or
 * edits. free() releases it. */
mp4_index *mp4_index_open(const byte_source *source);

/* Changes bytes that were read from `offset` into those that libavformat is to see. */
void mp4_index_shorten(const mp4_index *index, int64_t offset, uint8_t *bytes, size_t size);

/* The next packet of those that it does not see. False after the last. */
bool mp4_index_next(mp4_index *index, int64_t *offset, uint32_t *size);

#endif
