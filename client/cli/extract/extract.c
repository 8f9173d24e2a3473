#include "client/cli/extract/extract.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/daemon.h"
#include "client/cli/print.h"

enum {
    MAX_WARNINGS = 16
};

bfly_status extraction_reserve(extraction *job, size_t count, bfly_error *error)
{
    if (count <= job->capacity)
        return BFLY_OK;
    uint8_t *samples = reallocarray(job->samples, count, input_sample_size(&job->input));
    if (!samples)
        return BFLY_FAIL_MEMORY(error);
    job->samples = samples;
    job->capacity = count;
    return BFLY_OK;
}

bfly_status extraction_read(extraction *job, size_t count, bfly_error *error)
{
    BFLY_TRY(extraction_reserve(job, count, error));
    size_t added = 0;
    BFLY_TRY(input_read(&job->input,
                        job->samples + job->sample_count * input_sample_size(&job->input),
                        count - job->sample_count, &added, error));
    job->sample_count += added;
    return BFLY_OK;
}

bfly_status extraction_emit(extraction *job, const void *values, size_t size, bfly_error *error)
{
    job->result.size += size;
    if (!job->memory)
        return writer_append(&job->writer, values, size, error);
    return fwrite(values, 1, size, job->memory) == size ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

void extraction_note_origin(extraction *job, const bfly_origin *origin)
{
    json_decref(job->origin);
    job->origin = json_pack("{ss ss sI ss ss ss}", "settings_hash", origin->settings_hash,
                            "model_name", origin->model_name, "model_version",
                            (json_int_t)origin->model_version, "model_hash", origin->model_hash,
                            "device", origin->device, "kernel", origin->kernel);
}

void extraction_warn(extraction *job, const char *warning)
{
    size_t count = json_array_size(job->warnings);
    for (size_t i = 0; i < count; i++)
        if (strcmp(json_string_value(json_array_get(job->warnings, i)), warning) == 0)
            return;
    if (*warning && count < MAX_WARNINGS) {
        json_array_append_new(job->warnings, json_string(warning));
        print_warning("%s: %s", job->input.source.name, warning);
    }
}

static bfly_status take_result(extraction *job, const bfly_reply *reply, bfly_error *error)
{
    const bfly_array *array = bfly_reply_array(reply, (bfly_output)job->request.outputs);
    if (!array)
        return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon's reply lacks the output asked for");
    for (size_t i = 0; i < reply->warning_count; i++)
        extraction_warn(job, reply->warnings[i]);
    extraction_note_origin(job, reply->origin);
    /* Later requests use the version that this one did, even if another is activated meanwhile. */
    if (*reply->origin->model_hash) {
        snprintf(job->pinned_model, sizeof job->pinned_model, "%s@%s", reply->origin->model_name,
                 reply->origin->model_hash);
        job->request.model = job->pinned_model;
    }
    job->rate = reply->rate;
    job->n_fft = reply->n_fft;
    bfly_array before = job->result;
    job->result = *array;
    job->result.values = NULL;
    job->result.size = before.size;
    job->result.shape[0] += before.shape[0];
    return extraction_emit(job, array->values, array->size, error);
}

bfly_status extraction_compute(extraction *job, bfly_error *error)
{
    bfly_reply *reply = NULL;
    size_t size = job->sample_count * input_sample_size(&job->input);
    job->sample_count = 0;
    bfly_status status =
        bfly_compute(job->run->client, &job->request, job->samples, size, &reply, error);
    BFLY_TRY(source_blame(&job->input.source, status, error));
    status = take_result(job, reply, error);
    bfly_reply_free(reply);
    return status;
}

static bfly_status check_flags(invocation *run, bfly_output output, bfly_error *error)
{
    if (output == BFLY_MEL && !run->texts[FLAG_PRESET] && !run->texts[FLAG_MODEL])
        return FAIL_USAGE(run, error, "mel needs --preset NAME; bfly presets lists them");
    if (run->texts[FLAG_RAW] && !run->texts[FLAG_RATE])
        return FAIL_USAGE(run, error, "--raw needs --rate, since bare samples do not tell theirs");
    if (run->texts[FLAG_CHANNELS] && !run->texts[FLAG_RAW])
        return FAIL_USAGE(run, error, "--channels describes --raw input; --channel picks one");
    if (!run->texts[FLAG_OUTPUT] && (run->texts[FLAG_FORMAT] || run->texts[FLAG_TRANSPOSE]))
        return FAIL_USAGE(run, error, "--format and --transpose need -o");
    return BFLY_OK;
}

static bfly_status check_input(invocation *run, const audio_input *input, bfly_output output,
                               bfly_error *error)
{
    const char *name = input->source.name;
    bool is_fft = output & BFLY_FFT_OUTPUTS;
    bool is_frames = input->row_length && !(output & BFLY_WELCH_OUTPUTS);
    if (is_fft && input->kind != INPUT_ARRAY)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s is audio, and fft takes rows in a .npy file; see bfly spectrum", name);
    if (input->rate && run->texts[FLAG_RATE] && run->numbers[FLAG_RATE] != input->rate)
        return FAIL_USAGE(run, error,
                          "%s is at %" PRIu32 " Hz, and --rate only describes raw input; "
                          "to resample, give --feature-rate",
                          name, input->rate);
    if (!input->rate && !run->texts[FLAG_RATE] && !is_fft && !is_frames)
        return FAIL_USAGE(run, error, "%s does not tell its sample rate; give --rate", name);
    if (run->numbers[FLAG_CHANNEL] >= input->channels)
        return FAIL_USAGE(run, error,
                          "%s has %" PRIu32 " channel%s, so --channel, which counts from 0, is at "
                          "most %" PRIu32,
                          name, input->channels, input->channels > 1 ? "s" : "",
                          input->channels - 1);
    if (input->row_length && run->texts[FLAG_CHUNK])
        return FAIL_USAGE(run, error, "%s holds rows, and --chunk streams audio", name);
    return BFLY_OK;
}

static bfly_status open_output(extraction *job, bfly_output output, bfly_error *error)
{
    invocation *run = job->run;
    if (!run->texts[FLAG_OUTPUT]) {
        job->memory = open_memstream(&job->values, &job->values_size);
        return job->memory ? BFLY_OK : BFLY_FAIL_MEMORY(error);
    }
    const char *mode = run->texts[FLAG_CLIP_MODE];
    bool wants_deferred = mode && strcasecmp(mode, "deferred") == 0;
    bool has_frames = output & (BFLY_MEL | BFLY_SPECTRUM);
    return writer_open(&job->writer, run, has_frames && !wants_deferred, error);
}

static bfly_status compute(extraction *job, bfly_output output, bfly_error *error)
{
    invocation *run = job->run;
    audio_input *input = &job->input;
    input_request wanted = {
        .path = run->operands[0],
        .raw = run->texts[FLAG_RAW] ? &pcm_raw_encodings[(int)run->numbers[FLAG_RAW]] : NULL,
        .raw_channels = (uint32_t)run->numbers[FLAG_CHANNELS],
        .as_numbers = output & BFLY_FFT_OUTPUTS,
    };
    BFLY_TRY(input_open(input, &wanted, error));
    BFLY_TRY(check_input(run, input, output, error));

    BFLY_TRY(daemon_prepare(run, output, &job->request, error));
    job->request.format = input->format;
    job->request.rate = input->rate ? input->rate : (uint32_t)run->numbers[FLAG_RATE];
    job->request.channels = input->channels;
    job->request.channel = run->texts[FLAG_CHANNEL] ? (uint32_t)run->numbers[FLAG_CHANNEL] + 1 : 0;
    return input->row_length || output & BFLY_FFT_OUTPUTS ? extract_rows(job, error)
                                                          : extract_audio(job, error);
}

static json_t *summary_json(const extraction *job)
{
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < job->result.rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)job->result.shape[axis]));
    return json_pack("{so ss sI sI sb sO? sO}", "shape", shape, "dtype",
                     job->result.format == BFLY_C64 ? "complex64" : "float32", "rate",
                     (json_int_t)job->rate, "n_fft", (json_int_t)job->n_fft, "streamed",
                     job->stream != NULL, "origin", job->origin, "warnings", job->warnings);
}

static bfly_status deliver(extraction *job, const table_layout *table, bfly_error *error)
{
    const invocation *run = job->run;
    if (!job->memory) {
        bool unfinished = job->stream && job->request.clip_mode == BFLY_CLIP_DEFERRED &&
                          bfly_stream_description(job->stream)->clip_wide && job->result.rank == 2;
        BFLY_TRY(writer_commit(&job->writer, &job->result, unfinished ? job->stream : NULL, error));
    } else if (fflush(job->memory) != 0) {
        return BFLY_FAIL_MEMORY(error);
    }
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

bfly_status extract(invocation *run, bfly_output output, const table_layout *table,
                    bfly_error *error)
{
    BFLY_TRY(check_flags(run, output, error));
    extraction job = {.run = run, .input.source.descriptor = -1, .warnings = json_array()};
    bfly_status status = open_output(&job, output, error);
    if (status == BFLY_OK)
        status = compute(&job, output, error);
    if (status == BFLY_OK)
        status = deliver(&job, table, error);

    if (run->texts[FLAG_OUTPUT])
        writer_close(&job.writer);
    if (job.memory)
        fclose(job.memory);
    bfly_stream_free(job.stream);
    bfly_buffer_free(job.slots);
    input_close(&job.input);
    json_decref(job.origin);
    json_decref(job.warnings);
    free(job.values);
    free(job.samples);
    return status;
}
