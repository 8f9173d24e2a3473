/* Describe: what some features resolve to, and their mel matrix. */
#include <stdlib.h>

#include "daemon/requests/features.h"

/* The dense matrix can be large, so it is filled off the loop. */
typedef struct describe_state {
    uv_work_t filling;
    float *matrix;
} describe_state;

static size_t matrix_size(const bfly_settings *settings)
{
    return (size_t)settings->n_mels * (size_t)bfly_settings_bin_count(settings) * sizeof(float);
}

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    const bfly_v1_Describe *describe = &header->body.describe;
    feature_input input = {.clip_count = 1};
    bfly_v1_Audio audio = {.format = bfly_v1_FORMAT_F32, .rate = describe->rate};
    BFLY_TRY(features_check_audio(&audio, true, &input.pcm, error));
    BFLY_TRY(features_admit(self, &describe->features, &input, error));

    const bfly_settings *settings = &self->plan->key.settings;
    if (describe->filters && !bfly_outputs_have(settings->outputs, BFLY_USES_BANK))
        return BFLY_FAIL(error, BFLY_INVALID, "only mel has filters");
    size_t size = describe->filters ? matrix_size(settings) : 0;
    BFLY_TRY(features_check_size(self->shard, settings, 0, 0, (double)size, error));
    return request_reserve(self, sizeof(describe_state), size, false, error);
}

static void fill(uv_work_t *filling)
{
    const request *self = filling->data;
    bfly_plan_mel_matrix(self->plan->cpu.plan, ((describe_state *)self->state)->matrix);
}

static void answer(uv_work_t *filling, int cancelled)
{
    (void)cancelled;
    request *self = filling->data;
    describe_state *state = self->state;
    struct iovec payload = {state->matrix, matrix_size(&self->plan->key.settings)};
    request_send(self, features_describe(self), &payload, state->matrix != NULL);
}

static bfly_status start(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    describe_state *state = self->state;
    state->filling.data = self;
    if (!header->body.describe.filters) {
        answer(&state->filling, 0);
        return BFLY_OK;
    }
    state->matrix = malloc(matrix_size(&self->plan->key.settings));
    if (!state->matrix)
        return BFLY_FAIL_MEMORY(error);
    uv_queue_work(&self->shard->loop, &state->filling, fill, answer);
    return BFLY_OK;
}

static void release(request *self)
{
    free(((describe_state *)self->state)->matrix);
}

const request_kind describe_kind = {
    .name = "describe", .admit = admit, .start = start, .release = release};
