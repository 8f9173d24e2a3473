/* From the flags to one extraction or a corpus, and what is printed of the former. */
#include "client/cli/extract/command.h"

#include <string.h>

#include "client/cli/corpus/corpus.h"
#include "client/cli/print.h"
#include "core/base/formats.h"
#include "core/base/outputs.h"

static bfly_status check_flags(invocation *run, bfly_output output, bfly_error *error)
{
    if (bfly_outputs_have(output, BFLY_USES_BANK) && !run->texts[FLAG_PRESET] &&
        !run->texts[FLAG_MODEL])
        return FAIL_USAGE(run, error, "mel needs --preset NAME; bfly presets lists them");
    if (run->texts[FLAG_RAW] && !run->texts[FLAG_RATE])
        return FAIL_USAGE(run, error, "--raw needs --rate, since bare samples do not tell theirs");
    if (run->texts[FLAG_CHANNELS] && !run->texts[FLAG_RAW])
        return FAIL_USAGE(run, error, "--channels describes --raw input; --channel picks one");
    if (!run->texts[FLAG_OUTPUT] && (run->texts[FLAG_FORMAT] || run->texts[FLAG_TRANSPOSE]))
        return FAIL_USAGE(run, error, "--format and --transpose need -o");
    if (!run->texts[FLAG_OUTPUT] && run->texts[FLAG_FLOAT16])
        return FAIL_USAGE(run, error, "--float16 needs -o");
    if (run->texts[FLAG_CHANNEL] && run->texts[FLAG_EACH_CHANNEL])
        return FAIL_USAGE(run, error, "give --channel or --each-channel, not both");
    return BFLY_OK;
}

static json_t *summary_json(const extraction *job)
{
    json_t *shape = json_array();
    uint64_t axes[MAX_ARRAY_RANK];
    for (uint32_t axis = 0, rank = array_axes(&job->result, axes); axis < rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)axes[axis]));
    bfly_format format = job->result.format;
    const char *dtype = bfly_format_is_half(format) ? "float16"
                        : format == BFLY_C64        ? "complex64"
                                                    : "float32";
    bool has_rows = job->notes.settings.segment > 0 || job->run->texts[FLAG_EACH_CHANNEL];
    json_t *gains = has_rows ? job->notes.gains : json_array_get(job->notes.gains, 0);
    return json_pack("{so ss sO* sO* sI sI sb sO? sO}", "shape", shape, "dtype", dtype,
                     "valid_frames", job->notes.valid_frames, "gains", gains, "rate",
                     (json_int_t)job->rate, "n_fft", (json_int_t)job->n_fft, "streamed",
                     job->stream != NULL, "origin", job->notes.origin, "warnings", job->warnings);
}

static bfly_status deliver(extraction *job, const table_layout *table, bfly_error *error)
{
    const invocation *run = job->run;
    if (!job->memory)
        BFLY_TRY(writer_commit(&job->writer, error));
    if (!run->texts[FLAG_JSON]) {
        if (job->memory)
            table_print(job, table);
        return BFLY_OK;
    }
    json_t *summary = summary_json(job);
    if (job->memory)
        json_object_set_new(summary, "table", table_json(job, table));
    else
        json_object_set_new(summary, "output", json_from_text(run->texts[FLAG_OUTPUT]));
    return print_json(summary, error);
}

/* The input's file name, without its directory or extension. */
static void name_result(const char *path, char name[NAME_MAX + 1])
{
    bfly_text_copy(name, NAME_MAX + 1, strcmp(path, "-") == 0 ? "stdin" : basename(path));
    const char *extension = path_extension(name);
    if (extension)
        name[extension - 1 - name] = '\0';
}

bfly_status extract(invocation *run, bfly_output output, const table_layout *table,
                    bfly_error *error)
{
    BFLY_TRY(check_flags(run, output, error));
    if (corpus_is_wanted(run))
        return corpus_extract(run, output, error);
    char name[NAME_MAX + 1];
    name_result(run->operands[0], name);
    extraction_task task = {.output = output, .path = run->operands[0], .name = name};
    if (run->texts[FLAG_OUTPUT])
        BFLY_TRY(array_target_from_flags(run, &task.target, error));
    task.target.transpose &= output != BFLY_INVERSE_STFT; /* It describes the input. */
    const char *mode = run->texts[FLAG_CLIP_MODE];
    bool wants_deferred = mode && strcasecmp(mode, "deferred") == 0;
    task.target.may_be_live = bfly_outputs_have(output, BFLY_BY_FRAME) &&
                              !bfly_outputs_have(output, BFLY_TAKES_ROWS) && !wants_deferred &&
                              !run->texts[FLAG_EACH_CHANNEL];

    extraction job;
    bfly_status status = extraction_run(&job, run, &task, error);
    if (status == BFLY_OK)
        status = deliver(&job, table, error);
    extraction_close(&job);
    return status;
}
