/* The containers that are read through libavformat. Playlists and scripts, which name other files,
 * are not among them. */
#ifndef BFLY_CLIENT_CLI_INPUT_CONTAINER_H
#define BFLY_CLIENT_CLI_INPUT_CONTAINER_H

#include <stdbool.h>

enum {
    CONTAINER_STREAM = 1,    /* it is often cut from a broadcast, and is good up to the cut */
    CONTAINER_COUNTED = 2,   /* the length in its header, if there is one, is the audio's own */
    CONTAINER_STALE = 4,     /* but programs that cut it leave that length as it was */
    CONTAINER_SEEKS = 8,     /* its timestamps count samples, and seeking keeps them right */
    CONTAINER_BARE = 16,     /* it is only frames, which start with the byte 0xff, and tags */
    CONTAINER_FRAMED = 32,   /* a frame comes as soon as it is whole */
    CONTAINER_GAPLESS = 64,  /* its time jumps only where something was lost */
    CONTAINER_FORWARD = 128, /* its time goes back only where a file was joined, header ignored */
};

typedef struct container {
    const char *demuxer; /* libavformat's name */
    unsigned traits;
} container;

/* NULL for one that is not read. */
const container *container_find(const char *demuxer);

#endif
