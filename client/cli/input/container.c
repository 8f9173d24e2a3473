#include "client/cli/input/container.h"

#include <string.h>

#include "core/base/settings_text.h"

static const container containers[] = {
    {"wav", "wav|wave|rf64|bwf", CONTAINER_SEEKS},
    {"w64", "w64", CONTAINER_SEEKS},
    {"aiff", "aif|aiff|aifc", CONTAINER_SEEKS},
    {"au", "au|snd", CONTAINER_SEEKS},
    {"caf", "caf", CONTAINER_SEEKS},
    {"nistsphere", "sph|nist|wv1|wv2", CONTAINER_COUNTED | CONTAINER_SEEKS},
    {"flac", "flac", CONTAINER_COUNTED | CONTAINER_STALE | CONTAINER_SEEKS},
    {"wv", "wv", CONTAINER_COUNTED},
    {"ape", "ape", CONTAINER_COUNTED},
    {"tta", "tta", CONTAINER_COUNTED},
    {"tak", "tak", CONTAINER_COUNTED},
    {"shn", "shn", 0},
    {"mov,mp4,m4a,3gp,3g2,mj2", "m4a|m4b|m4r|m4v|mp4|mov|3gp|3gpp|3ga|3g2", CONTAINER_SEEKS},
    {"asf", "wma|wmv|asf", 0},
    {"avi", "avi", 0},
    {"voc", "voc", 0},
    {"ircam", "ircam", 0},
    {"iff", "8svx|svx", 0},
    {"avr", "avr", 0},
    {"pvf", "pvf", 0},
    {"dss", "dss", 0},
    {"qcp", "qcp", 0},
    {"mp3", "mp3|mp2|mpga", CONTAINER_STREAM | CONTAINER_COUNTED | CONTAINER_FRAMED},
    {"ogg", "ogg|oga|ogv|opus|spx", CONTAINER_STREAM},
    {"matroska,webm", "webm|weba|mkv|mka", CONTAINER_STREAM},
    {"aac", "aac|adts", CONTAINER_STREAM},
    {"loas", "latm|loas", CONTAINER_STREAM},
    {"amr", "amr|awb", CONTAINER_STREAM},
    {"ilbc", "lbc", CONTAINER_STREAM},
    {"gsm", "gsm", CONTAINER_STREAM},
    {"g722", "g722", CONTAINER_STREAM},
    {"g729", "g729", CONTAINER_STREAM},
    {"ac3", "ac3", CONTAINER_STREAM},
    {"eac3", "eac3|ec3", CONTAINER_STREAM},
    {"dts", "dts", CONTAINER_STREAM},
    {"mpegts", "ts|m2ts|mts", CONTAINER_STREAM},
    {"mpeg", "mpg|mpeg|vob", CONTAINER_STREAM},
    {"flv", "flv", CONTAINER_STREAM},
};

const container *container_find(const char *demuxer)
{
    for (size_t i = 0; i < BFLY_COUNT(containers); i++)
        if (strcmp(containers[i].demuxer, demuxer) == 0)
            return &containers[i];
    return NULL;
}

bool container_has_extension(const char *extension)
{
    for (size_t i = 0; i < BFLY_COUNT(containers); i++)
        if (bfly_word_index(containers[i].extensions, extension) >= 0)
            return true;
    return false;
}
