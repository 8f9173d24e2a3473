/* Rows do not depend on each other, so a large array goes in batches. Mel frames are the
 * exception, since a step may span them all. */
#include <inttypes.h>

#include "client/cli/extract/extract.h"
#include "core/base/outputs.h"

enum {
    BATCH_SIZE = 4 << 20, /* bytes of rows, were they complex */
};

static bfly_status compute_batch(extraction *job, uint64_t first, uint64_t count,
                                 uint64_t row_length, bfly_error *error)
{
    size_t samples = count * row_length;
    while (job->sample_count < samples)
        BFLY_TRY(extraction_read(job, samples, error));
    if (bfly_outputs_have(job->request.outputs, BFLY_SUMS_POWERS))
        job->request.clip_count = (uint32_t)count;
    else
        job->request.frame_length = (uint32_t)row_length;
    bfly_status status = extraction_compute(job, error);
    if (status == BFLY_INVALID && first > 0)
        bfly_error_set(error, status, "%s (counting from row %" PRIu64 ")", error->message, first);
    return status;
}

/* The daemon describes audio only, so it is asked about audio that would give the same axes. */
static bfly_status note_settings(extraction *job, bfly_error *error)
{
    char settings[sizeof job->settings + 32];
    snprintf(settings, sizeof settings, "%s n-fft=%" PRIu32, job->request.settings, job->n_fft);
    bfly_request of_rows = job->request;
    job->request.settings = settings;
    job->request.rate = job->rate ? job->rate : 1;
    job->cache = &job->own_cache; /* These settings are not the flags'. */
    const bfly_description *description = NULL;
    bfly_status status = extraction_describe(job, &description, error);
    job->request = of_rows;
    job->notes.settings.rate = (int32_t)job->rate;
    return status;
}

bfly_status extract_rows(extraction *job, bfly_error *error)
{
    const audio_input *input = &job->input;
    const char *name = input->source.name;
    uint64_t limit = bfly_server_of(job->run->client)->max_payload;
    uint64_t row_length = input->row_length ? input->row_length : input->length;
    if (input->length == 0 &&
        (row_length == 0 || bfly_outputs_have(job->request.outputs, BFLY_SUMS_POWERS)))
        return BFLY_FAIL(error, BFLY_INVALID, "%s: the array is empty", name);
    uint64_t rows = input->length / row_length;
    uint64_t batch = BFLY_MAX(1, BFLY_MIN(BATCH_SIZE, limit / 2) / sizeof(double) / row_length);
    if (bfly_outputs_have(job->request.outputs, BFLY_USES_BANK))
        batch = rows;
    if (row_length > UINT32_MAX || batch * row_length * input_sample_size(input) > limit)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "%s: its %s past the limit of %" PRIu64 " bytes for one request", name,
                         batch > 1 ? "frames are" : "rows are each", limit);

    uint64_t first = 0;
    do {
        BFLY_TRY(compute_batch(job, first, BFLY_MIN(batch, rows - first), row_length, error));
        first += batch;
    } while (first < rows);
    bool is_picture = job->writer.format && job->writer.format->is_picture;
    bool rounds_bins = job->writer.float16 && job->request.outputs == BFLY_PEAKS;
    return is_picture || rounds_bins ? note_settings(job, error) : BFLY_OK;
}
