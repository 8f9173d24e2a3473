/* The containers that are read through libavformat. Playlists and scripts, which name other files,
 * are not among them. */
#ifndef BFLY_CLIENT_CLI_INPUT_CONTAINER_H
#define BFLY_CLIENT_CLI_INPUT_CONTAINER_H

#include <stdbool.h>

enum {
    CONTAINER_STREAM = 1,  /* it is often cut from a broadcast, and is good up to the cut */
    CONTAINER_COUNTED = 2, /* the length in its header, if there is one, is the audio's own */
    CONTAINER_STALE = 4,   /* but programs that cut it leave that length as it was */
    CONTAINER_SEEKS = 8,   /* its timestamps count samples, and seeking keeps them right */
    CONTAINER_FRAMED = 16, /* it is bare frames, each of which tells its own size */
};

typedef struct container {
    const char *demuxer; /* libavformat's name */
    const char *extensions;
    unsigned traits;
} container;

/* NULL for one that is not read. */
const container *container_find(const char *demuxer);

bool container_has_extension(const char *extension);

#endif
