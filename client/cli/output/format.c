#include "client/cli/output/format.h"

#include <inttypes.h>
#include <string.h>

enum {
    NPY_HEADER_SIZE = 128, /* enough for the shape of any file that fits on a disk */
    NPY_PREAMBLE_SIZE = 10,
};

static void write_npy_header(const bfly_array *shape, char *header)
{
    static const unsigned char preamble[NPY_PREAMBLE_SIZE] = {
        0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_SIZE - NPY_PREAMBLE_SIZE, 0};
    memcpy(header, preamble, sizeof preamble);
    char *end = header + sizeof preamble;
    end += sprintf(end, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                   shape->format == BFLY_C64 ? "<c8" : "<f4");
    for (uint32_t axis = 0; axis < shape->rank; axis++)
        end += sprintf(end, "%s%" PRIu64, axis ? ", " : "", shape->shape[axis]);
    end += sprintf(end, "%s), }", shape->rank == 1 ? "," : "");
    while (end < header + NPY_HEADER_SIZE)
        *end++ = ' ';
    header[NPY_HEADER_SIZE - 1] = '\n';
}

static const array_format formats[] = {
    {"npy", NPY_HEADER_SIZE, write_npy_header},
    {"f32", 0, NULL},
    {"raw", 0, NULL},
};

static const char *implied_format(const char *path)
{
    if (strcmp(path, "-") == 0)
        return "f32";
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot + 1 : "npy";
}

bfly_status array_format_choose(invocation *run, const array_format **format, bfly_error *error)
{
    const char *path = run->texts[FLAG_OUTPUT];
    const char *name = run->texts[FLAG_FORMAT] ? run->texts[FLAG_FORMAT] : implied_format(path);
    char known[128] = "";
    for (size_t i = 0, length = 0; i < BFLY_COUNT(formats); i++) {
        *format = &formats[i];
        if (strcasecmp(formats[i].name, name) == 0)
            return BFLY_OK;
        length += (size_t)snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "",
                                   formats[i].name);
    }
    return FAIL_USAGE(run, error, "cannot write %s as '%s'; the extension or --format is one of %s",
                      path, name, known);
}
