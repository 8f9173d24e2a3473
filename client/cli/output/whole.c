/* Whether a file that is there already has all of its result. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/output/format.h"
#include "client/cli/print.h"

enum {
    HEAD_SIZE = 2 * BFLY_SETTINGS_TEXT_SIZE + 1024, /* more than any header that is written here */
    NPY_LENGTH_AT = 8,
    NPY_TEXT_AT = 10,
};

static bool ends_with(const stored_array *file, const char *ending, size_t size)
{
    char last[16];
    return file->size >= size &&
           pread(file->descriptor, last, size, (off_t)(file->size - size)) == (ssize_t)size &&
           memcmp(last, ending, size) == 0;
}

bool is_whole_npy(const stored_array *file)
{
    static const char magic[] = "\x93NUMPY\x01";
    static const char shape_key[] = "'shape': (";
    char head[HEAD_SIZE] = "";
    if (pread(file->descriptor, head, sizeof head - 1, 0) < NPY_TEXT_AT ||
        memcmp(head, magic, strlen(magic)) != 0)
        return false;
    uint16_t length = 0;
    memcpy(&length, head + NPY_LENGTH_AT, sizeof length);
    /* Such as <f4, whose number is a value's size. */
    const char *type = strchr(head + NPY_TEXT_AT, '<');
    char *shape = strstr(head + NPY_TEXT_AT, shape_key);
    if (!type || !type[1] || !shape)
        return false;
    double size = strtod(type + 2, NULL);
    for (shape += strlen(shape_key); *shape >= '0' && *shape <= '9'; shape += strspn(shape, ", "))
        size *= strtod(shape, &shape);
    return *shape == ')' && (double)file->size >= NPY_TEXT_AT + length + size;
}

bool is_whole_safetensors(const stored_array *file)
{
    char head[HEAD_SIZE];
    uint64_t length = 0;
    ssize_t held = pread(file->descriptor, head, sizeof head, 0);
    if (held < (ssize_t)sizeof length)
        return false;
    memcpy(&length, head, sizeof length);
    if (length > (uint64_t)held - sizeof length)
        return false;
    json_t *header = json_loadb(head + sizeof length, length, 0, NULL);
    const json_t *end =
        json_array_get(json_object_get(json_object_get(header, "features"), "data_offsets"), 1);
    bool is_whole = end && (double)(file->size - sizeof length - length) >= json_number_value(end);
    json_decref(header);
    return is_whole;
}

bool is_whole_picture(const stored_array *file)
{
    static const char last_chunk[] = "IEND\xAE\x42\x60\x82";
    return ends_with(file, last_chunk, strlen(last_chunk));
}

/* These two have no header, so a cut between rows does not show. */

bool is_whole_csv(const stored_array *file)
{
    return ends_with(file, "\n", 1);
}

bool is_whole_bare(const stored_array *file)
{
    return file->size > 0 && file->size % file->frame_size == 0;
}
