/* The types of file that an array can be written as. A new one is a row in format.c. */
#ifndef BFLY_CLIENT_CLI_OUTPUT_FORMAT_H
#define BFLY_CLIENT_CLI_OUTPUT_FORMAT_H

#include <jansson.h>

#include "client/cli/command.h"

enum {
    MAX_ARRAY_HEADER = 192,
    MAX_ARRAY_RANK = 5,
};

/* What some formats record beside the values. Any pointer but `name` may be NULL. */
typedef struct array_notes {
    const char *name;       /* of the tensor, the utterance or the picture */
    bfly_settings settings; /* zeroed where there are none */
    bool of_rows;           /* the input was an array's rows, so there is no axis of time */
    json_t *origin;
    float *peaks;         /* to mark on a PSD: [settings.peak_count, 2] */
    json_t *valid_frames; /* a number, or with segment an array of them */
    json_t *gains;        /* an equaliser's, for --json: a row for each clip, channel or segment */

    /* As the daemon wrote them, with any that are unknown here. */
    char settings_text[BFLY_SETTINGS_TEXT_SIZE];
} array_notes;

/* An array whose values are all in a file, in C order. A row is its last axis. */
typedef struct finished_array {
    bfly_array shape;
    int descriptor;
    const array_notes *notes;
} finished_array;

/* Its axes as a file has them, which in float16 end with one of (re, im). Returns their number. */
uint32_t array_axes(const bfly_array *shape, uint64_t axes[MAX_ARRAY_RANK]);

uint64_t finished_array_rows(const finished_array *array);
size_t finished_array_width(const finished_array *array);
bfly_status finished_array_read(const finished_array *array, uint64_t row, float *values,
                                bfly_error *error);

/* A failure to write may be left in `target`'s error flag. */
typedef bfly_status array_encoder(const finished_array *array, FILE *target, bfly_error *error);
array_encoder encode_ark, encode_csv, encode_picture, encode_safetensors, encode_wav;

/* What encode_ark() puts before the values. It does not read them. */
array_encoder encode_ark_head;
size_t ark_head_size(const finished_array *array);

/* A file that an earlier run left. */
typedef struct stored_array {
    int descriptor;
    uint64_t size;
    size_t frame_size; /* its values should fill a whole number of these */
} stored_array;

/* False if it is empty, or can be seen to be cut short. */
typedef bool array_checker(const stored_array *file);
array_checker is_whole_bare, is_whole_csv, is_whole_npy, is_whole_picture, is_whole_safetensors;

/* Either the values are written in place, behind a header of a fixed size if any, or they are
 * gathered first and then encoded. */
typedef struct array_format {
    const char *name; /* also its extension */
    size_t header_size;
    void (*write_header)(const bfly_array *shape, char *header);
    array_encoder *encode;
    array_checker *is_whole; /* NULL for an archive, and for audio */
    bool holds_float16;
    bool is_text;
    bool is_picture;
    bool is_audio;
    bool is_archive; /* it holds real matrices, and files of it can be joined end to end */
} array_format;

/* A Kaldi key is one word, so what would end it becomes an underscore. */
static inline char kaldi_key_letter(char letter)
{
    return (char)((unsigned char)letter <= ' ' || letter == '\x7F' ? '_' : letter);
}

/* NULL if there is none of that name. */
const array_format *array_format_find(const char *name);

/* What follows the last dot of a path's last part; NULL if there is nothing. */
const char *path_extension(const char *path);

/* From --format, or else from the extension of `path`, which may be NULL. */
bfly_status array_format_choose(invocation *run, const char *path, const array_format **format,
                                bfly_error *error);

/* Refuses an array that the format cannot hold. */
bfly_status array_format_check(const array_format *format, const bfly_array *shape,
                               bfly_error *error);

#endif
