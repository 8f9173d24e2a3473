#include "client/cli/input/container.h"

#include <string.h>

#include "core/base/status.h"

static const container containers[] = {
    {"wav", CONTAINER_SEEKS},
    {"w64", CONTAINER_SEEKS},
    {"aiff", CONTAINER_SEEKS},
    {"au", CONTAINER_SEEKS},
    {"caf", CONTAINER_SEEKS},
    {"nistsphere", CONTAINER_COUNTED | CONTAINER_SEEKS},
    {"flac", CONTAINER_COUNTED | CONTAINER_STALE | CONTAINER_SEEKS},
    {"wv", CONTAINER_COUNTED},
    {"ape", CONTAINER_COUNTED},
    {"tta", CONTAINER_COUNTED},
    {"tak", CONTAINER_COUNTED},
    {"shn", 0},
    {"mov,mp4,m4a,3gp,3g2,mj2", CONTAINER_SEEKS},
    {"asf", 0},
    {"avi", 0},
    {"voc", 0},
    {"ircam", 0},
    {"iff", 0},
    {"avr", 0},
    {"pvf", 0},
    {"dss", 0},
    {"qcp", 0},
    {"mp3", CONTAINER_STREAM | CONTAINER_COUNTED | CONTAINER_BARE | CONTAINER_FRAMED},
    {"ogg", CONTAINER_STREAM | CONTAINER_GAPLESS},
    {"matroska,webm", CONTAINER_STREAM | CONTAINER_FORWARD},
    {"aac", CONTAINER_STREAM | CONTAINER_BARE},
    {"loas", CONTAINER_STREAM},
    {"amr", CONTAINER_STREAM},
    {"ilbc", CONTAINER_STREAM},
    {"gsm", CONTAINER_STREAM},
    {"g722", CONTAINER_STREAM},
    {"g729", CONTAINER_STREAM},
    {"ac3", CONTAINER_STREAM},
    {"eac3", CONTAINER_STREAM},
    {"dts", CONTAINER_STREAM},
    {"mpegts", CONTAINER_STREAM},
    {"mpeg", CONTAINER_STREAM},
    {"flv", CONTAINER_STREAM},
};

const container *container_find(const char *demuxer)
{
    for (size_t i = 0; i < BFLY_COUNT(containers); i++)
        if (strcmp(containers[i].demuxer, demuxer) == 0)
            return &containers[i];
    return NULL;
}
