#include "client/cli/output/format.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/formats.h"
#include "core/base/outputs.h"
#include "core/base/safetensors.h"

enum {
    NPY_HEADER_SIZE = 128, /* enough for the shape of any file that fits on a disk */
    NPY_PREAMBLE_SIZE = 10,
};

uint32_t array_axes(const bfly_array *shape, uint64_t axes[MAX_ARRAY_RANK])
{
    memcpy(axes, shape->shape, sizeof shape->shape);
    axes[shape->rank] = 2;
    return shape->rank + (shape->format == BFLY_C32);
}

static void write_npy_header(const bfly_array *shape, char *header)
{
    static const unsigned char preamble[NPY_PREAMBLE_SIZE] = {
        0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_SIZE - NPY_PREAMBLE_SIZE, 0};
    memcpy(header, preamble, sizeof preamble);
    char *end = header + sizeof preamble;
    end += sprintf(end, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                   bfly_format_is_half(shape->format) ? "<f2"
                   : shape->format == BFLY_C64        ? "<c8"
                                                      : "<f4");
    uint64_t axes[MAX_ARRAY_RANK];
    uint32_t rank = array_axes(shape, axes);
    for (uint32_t axis = 0; axis < rank; axis++)
        end += sprintf(end, "%s%" PRIu64, axis ? ", " : "", axes[axis]);
    end += sprintf(end, "%s), }", rank == 1 ? "," : "");
    while (end < header + NPY_HEADER_SIZE)
        *end++ = ' ';
    header[NPY_HEADER_SIZE - 1] = '\n';
}

static const array_format formats[] = {
    {.name = "npy",
     .header_size = NPY_HEADER_SIZE,
     .write_header = write_npy_header,
     .is_whole = is_whole_npy,
     .holds_float16 = true},
    {.name = "safetensors",
     .encode = encode_safetensors,
     .is_whole = is_whole_safetensors,
     .holds_float16 = true},
    {.name = "ark", .encode = encode_ark, .is_archive = true},
    {.name = "csv", .encode = encode_csv, .is_whole = is_whole_csv, .is_text = true},
    {.name = "png", .encode = encode_picture, .is_whole = is_whole_picture, .is_picture = true},
    {.name = "wav", .encode = encode_wav, .is_audio = true},
    {.name = "f32", .is_whole = is_whole_bare},
    {.name = "raw", .is_whole = is_whole_bare, .holds_float16 = true},
};

const array_format *array_format_find(const char *name)
{
    for (size_t i = 0; name && i < BFLY_COUNT(formats); i++)
        if (strcasecmp(formats[i].name, name) == 0)
            return &formats[i];
    return NULL;
}

const char *path_extension(const char *path)
{
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot + 1 : NULL;
}

static const char *implied_format(const invocation *run, const char *path)
{
    if (path && strcmp(path, "-") == 0)
        return run->texts[FLAG_FLOAT16] ? "raw" : "f32";
    const char *extension = path ? path_extension(path) : NULL;
    return extension ? extension : "npy";
}

bfly_status array_format_choose(invocation *run, const char *path, const array_format **format,
                                bfly_error *error)
{
    const char *name =
        run->texts[FLAG_FORMAT] ? run->texts[FLAG_FORMAT] : implied_format(run, path);
    *format = array_format_find(name);
    if (!*format) {
        char known[128] = "";
        for (size_t i = 0, length = 0; i < BFLY_COUNT(formats); i++)
            length += (size_t)snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "",
                                       formats[i].name);
        return FAIL_USAGE(run, error,
                          "cannot write %s as '%s'; the extension or --format is one of %s",
                          run->texts[FLAG_OUTPUT], name, known);
    }
    bool takes_audio = run->command->flags & FLAG_BIT(RAW);
    bool gives_audio = bfly_outputs_have(run->command->outputs, BFLY_GIVES_AUDIO);
    if ((*format)->is_audio && !gives_audio)
        return FAIL_USAGE(run, error, "cannot write %s as 'wav': only istft and filter give audio",
                          run->texts[FLAG_OUTPUT]);
    if ((*format)->is_picture && (!takes_audio || gives_audio))
        return FAIL_USAGE(run, error, "%s draws no picture; mel, spectrum, welch and peaks do",
                          run->command->name);
    if ((*format)->is_picture && run->texts[FLAG_TRANSPOSE])
        return FAIL_USAGE(run, error, "--transpose does not apply to a picture");
    if ((*format)->is_picture && run->texts[FLAG_EACH_CHANNEL])
        return FAIL_USAGE(run, error, "a picture shows one channel; choose it with --channel");
    if (run->texts[FLAG_FLOAT16] && !(*format)->holds_float16)
        return FAIL_USAGE(run, error, "%s cannot hold float16; choose npy, safetensors or raw",
                          (*format)->name);
    return BFLY_OK;
}

bfly_status array_format_check(const array_format *format, const bfly_array *shape,
                               bfly_error *error)
{
    if (format->is_archive && (shape->format == BFLY_C64 || shape->rank > 2))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "ark holds real matrices, and this result %s; choose npy or safetensors",
                         shape->rank > 3   ? "has four axes"
                         : shape->rank > 2 ? "has three axes"
                                           : "is complex");
    if (format->encode == encode_safetensors &&
        shape->rank + bfly_format_is_complex(shape->format) > BFLY_MAX_TENSOR_RANK)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "safetensors is written with up to %d axes, and this result needs one "
                         "more for (re, im); choose npy",
                         BFLY_MAX_TENSOR_RANK);
    return BFLY_OK;
}
