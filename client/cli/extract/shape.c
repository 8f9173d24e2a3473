/* An array of two dimensions holds rows: frames, or clips for Welch. But audio is often saved with
 * an axis for its channels. Whatever the settings can take as rows stays rows, but for one long row
 * that comes with a rate. */
#include <inttypes.h>

#include "client/cli/daemon.h"
#include "client/cli/extract/extract.h"
#include "core/base/outputs.h"

enum {
    USUAL_CHANNELS = 8, /* at most; a longer axis is not taken for channels */
    /* A longer row is more likely a clip: the second is for powers of two. */
    USUAL_FRAME = 1024,
    USUAL_TRANSFORM = 4096,
};

/* Only the daemon knows what a preset and a model come to. It is asked for no frames at all, or for
 * one silent clip, which for Welch is never longer than USUAL_CHANNELS. */
static bfly_status try_rows(extraction *job, bfly_error *error)
{
    static const float silence[USUAL_CHANNELS];
    bfly_request request;
    BFLY_TRY(daemon_prepare(job->run, job->task->output, &request, error));
    request.format = BFLY_F32;
    request.rate = (uint32_t)job->run->numbers[FLAG_RATE];
    if (job->task->model)
        request.model = job->task->model;
    size_t size = 0;
    if (bfly_outputs_have(job->task->output, BFLY_SUMS_POWERS))
        size = job->input.row_length * sizeof *silence;
    else
        request.frame_length = (uint32_t)BFLY_MIN(job->input.row_length, UINT32_MAX);
    bfly_reply *reply = NULL;
    bfly_status status = bfly_compute(job->run->client, &request, silence, size, &reply, error);
    bfly_reply_free(reply);
    return status;
}

static bool is_usual_frame(uint64_t length)
{
    return length <= ((length & (length - 1)) ? USUAL_FRAME : USUAL_TRANSFORM);
}

/* Whether the caller has said how long frames are, which they otherwise are as the rows happen to
 * be. */
static bool has_frame_length(const extraction *job)
{
    const invocation *run = job->run;
    bfly_settings settings = {0};
    bfly_settings_parse(run->settings, &settings, &(bfly_setting_rows){0}, NULL);
    return settings.n_fft || run->texts[FLAG_PRESET] || run->texts[FLAG_MODEL];
}

static void warn_of_frames(extraction *job, uint64_t rows, uint64_t columns)
{
    char warning[512];
    snprintf(warning, sizeof warning,
             "each row of this [%" PRIu64 ", %" PRIu64 "] array was read as one ready-made frame; "
             "if it is audio with an axis for channels, save one channel with one dimension; "
             "if they are frames, --n-fft %" PRIu64 " says so",
             rows, columns, columns);
    extraction_warn(job, warning);
}

static void read_as_audio(extraction *job, uint64_t rows, uint64_t columns)
{
    audio_input *input = &job->input;
    input->channels = rows == 1 ? 1 : (uint32_t)columns;
    input->length /= input->channels;
    input->row_length = 0;
    if (input->channels == 1 || job->channel || job->task->channel ||
        job->run->texts[FLAG_CHANNEL] || !job->run->texts[FLAG_RATE])
        return;
    char warning[512];
    snprintf(warning, sizeof warning,
             "the columns of this [%" PRIu64 ", %" PRIu64 "] array were read as channels, and "
             "averaged; --channel takes one of them",
             rows, columns);
    extraction_warn(job, warning);
}

bfly_status extraction_settle_shape(extraction *job, bfly_error *error)
{
    const audio_input *input = &job->input;
    uint64_t columns = input->row_length;
    if (!columns || input->length == 0 || input->format == BFLY_C64 ||
        bfly_outputs_have(job->task->output, BFLY_TAKES_ROWS))
        return BFLY_OK;
    uint64_t rows = input->length / columns;
    bool is_tall = columns == 1 || (columns <= USUAL_CHANNELS && rows > USUAL_CHANNELS);
    /* For Welch such rows are clips, which is right for channels too. */
    bool is_wide = !bfly_outputs_have(job->task->output, BFLY_SUMS_POWERS) &&
                   (rows == 1 || (rows <= USUAL_CHANNELS && !is_usual_frame(columns)));
    if (!is_tall && !is_wide)
        return BFLY_OK;

    bfly_error cause;
    bfly_status status = try_rows(job, &cause);
    if (status == BFLY_OK) {
        bool are_frames = !bfly_outputs_have(job->task->output, BFLY_SUMS_POWERS);
        if (!are_frames || (!is_tall && is_usual_frame(columns)) || has_frame_length(job))
            return BFLY_OK;
        if (job->run->texts[FLAG_RATE] && rows == 1 && (columns & (columns - 1)))
            read_as_audio(job, rows, columns);
        else
            warn_of_frames(job, rows, columns);
        return BFLY_OK;
    }
    if (status != BFLY_INVALID && status != BFLY_TOO_LARGE)
        return BFLY_FAIL(error, status, "%s", cause.message);
    if (is_tall || rows == 1) {
        read_as_audio(job, rows, columns);
        return BFLY_OK;
    }
    return BFLY_FAIL(error, status,
                     "%s: %s; if the %" PRIu64 " rows are channels, save the array transposed, as "
                     "[samples, channels], and if they are clips, save each by itself",
                     input->source.name, cause.message, rows);
}
