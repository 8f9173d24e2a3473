/* Compute: the features of whole clips, or of ready-made frames. */
#include <inttypes.h>

#include "daemon/compute/clips.h"
#include "daemon/compute/wording.h"
#include "daemon/requests/features.h"
#include "daemon/requests/kinds.h"
#include "daemon/requests/regions.h"

typedef struct compute_state {
    clip_work clips;
    request *request;
    span input, output; /* if they are in shared memory */
    bool has_clip_axis;
    bool emptied_bands;
} compute_state;

static bfly_status find_spans(const request *self, const bfly_v1_Compute *compute,
                              const bfly_pcm *pcm, span *input, span *output, bfly_error *error)
{
    size_t alignment = BFLY_MIN(bfly_pcm_stride(pcm) / (size_t)pcm->channels, sizeof(float));
    BFLY_TRY(span_find(self->connection, compute->has_input ? &compute->input : NULL, alignment,
                       input, error));
    BFLY_TRY(span_check_input(self, *input, self->payload_size, error));
    return span_find(self->connection, compute->has_output ? &compute->output : NULL, sizeof(float),
                     output, error);
}

static bfly_status measure(const bfly_v1_Compute *compute, uint64_t size, feature_input *input,
                           bfly_error *error)
{
    uint64_t stride = bfly_pcm_stride(&input->pcm);
    uint64_t samples = size / stride;
    uint64_t clip_count = compute->clip_count ? compute->clip_count : 1;
    if (size % stride)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a payload of %" PRIu64 " bytes is not a whole number of %" PRIu64
                         "-byte samples",
                         size, stride);
    if (samples % clip_count || (samples == 0 && clip_count > 1))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%" PRIu64 " samples do not make %" PRIu64 " clips of equal length",
                         samples, clip_count);
    if (compute->frame_length > BFLY_MAX_N_FFT)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "frames of %u values are over the limit of %d",
                         compute->frame_length, BFLY_MAX_N_FFT);
    if (compute->frame_length && samples / clip_count % compute->frame_length)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%" PRIu64 " samples are not a whole number of frames of %u",
                         samples / clip_count, compute->frame_length);
    input->row_length = (int32_t)compute->frame_length;
    input->clip_count = (int64_t)clip_count;
    input->length = (int64_t)(samples / clip_count);
    return BFLY_OK;
}

static bfly_status check_fit(const bfly_settings *settings, const bfly_v1_Compute *compute,
                             const clip_audio *audio, bfly_error *error)
{
    if (audio->conversion.pcm.format == BFLY_C64 && !(settings->outputs & BFLY_FFT_OUTPUTS))
        return BFLY_FAIL(error, BFLY_INVALID, "only an FFT takes complex values");
    if (compute->clip_count && settings->segment > 0)
        return BFLY_FAIL(error, BFLY_INVALID, "segment takes one clip at a time");
    bfly_extent extent = clips_extent(settings, audio);
    if (settings->outputs & BFLY_WELCH_OUTPUTS && extent.frame_count == 0)
        return refuse_short_welch(settings, extent.signal.length, error);
    return BFLY_OK;
}

static bfly_status admit(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    const bfly_v1_Compute *compute = &header->body.compute;
    self->connection->is_calling = false;
    feature_input input = {.shared_in = compute->has_input, .shared_out = compute->has_output};
    span in, out;
    BFLY_TRY(features_check_audio(&compute->audio, compute->frame_length != 0, &input.pcm, error));
    BFLY_TRY(find_spans(self, compute, &input.pcm, &in, &out, error));
    BFLY_TRY(measure(compute, in.size + self->payload_size, &input, error));
    BFLY_TRY(features_admit(self, &compute->features, &input, error));
    const bfly_settings *settings = &self->plan->key.settings;
    clip_audio audio = {features_conversion(self->plan, &input.pcm), NULL, input.clip_count,
                        input.length};
    BFLY_TRY(check_fit(settings, compute, &audio, error));

    bfly_extent extent = clips_extent(settings, &audio);
    clip_sizes sizes = clips_sizes(settings, &audio);
    double frames = (double)extent.clip_count * (double)extent.frame_count;
    double reply_bytes = (sizes.frames + sizes.psd + sizes.peaks) * sizeof(float);
    double conversion_cost = clips_conversion_cost(settings, &audio);
    BFLY_TRY(
        features_check_size(self->server, settings, frames, conversion_cost, reply_bytes, error));
    if ((double)out.size < reply_bytes)
        out = (span){0};
    BFLY_TRY(span_pin(self, in, self->plan->key.device));
    BFLY_TRY(span_pin(self, out, self->plan->key.device));
    double own_bytes = sizes.scratch_bytes + (out.region ? 0 : reply_bytes);
    BFLY_TRY(request_reserve(self, sizeof(compute_state), (uint64_t)own_bytes, false, error));

    compute_state *state = self->state;
    state->request = self;
    state->input = span_retain(in);
    state->output = span_retain(out);
    state->has_clip_axis = compute->clip_count || settings->segment > 0;
    state->emptied_bands = features_emptied_bands(&compute->features, self->plan);
    state->clips.audio = audio;
    state->clips.audio.bytes = in.region ? in.bytes : self->payload;
    state->clips.target = (float *)out.bytes;
    state->clips.work.cost = (int64_t)(frames + conversion_cost);
    return BFLY_OK;
}

static uint64_t result_size(const bfly_v1_Result *result)
{
    uint64_t size = 0;
    for (pb_size_t i = 0; i < result->arrays_count; i++)
        size += result->arrays[i].size;
    return size;
}

/* An array of `rows` x `columns` for each clip; a negative count leaves that axis out. */
static void add_array(bfly_v1_Result *result, const compute_state *state, int32_t output,
                      int64_t rows, int64_t columns, bool complex)
{
    bfly_v1_Array array = {
        .output = (bfly_v1_Output)output,
        .format = complex ? bfly_v1_FORMAT_C64 : bfly_v1_FORMAT_F32,
        .offset = result_size(result),
        .size = (complex ? 2 : 1) * sizeof(float),
    };
    int64_t axes[] = {state->has_clip_axis ? state->clips.work.extent.clip_count : -1, rows,
                      columns};
    for (size_t i = 0; i < BFLY_COUNT(axes); i++) {
        if (axes[i] >= 0) {
            array.shape[array.shape_count++] = (uint64_t)axes[i];
            array.size *= (uint64_t)axes[i];
        }
    }
    result->arrays[result->arrays_count++] = array;
}

static void add_warnings(bfly_v1_Reply *reply, const compute_state *state)
{
    const cached_plan *entry = state->request->plan;
    const bfly_settings *settings = &entry->key.settings;
    const bfly_extent *extent = &state->clips.work.extent;
    if (bfly_extent_frames(extent) == 0)
        reply_warn(reply, NO_FRAMES_WARNING,
                   extent->clip_count ? extent->signal.length : extent->signal.count);
    if (settings->pad_to && extent->clip_stride > settings->pad_to)
        reply_warn(reply, CUT_WARNING, extent->clip_stride, settings->pad_to);
    if (state->clips.mix_cancels)
        reply_warn(reply, MIX_CANCELS_WARNING);
    char moved[sizeof reply->warnings[0]];
    if (features_explain_move(entry, &state->clips.work, moved, sizeof moved))
        reply_warn(reply, "%s", moved);
    if (state->emptied_bands)
        features_warn_of_bands(reply, entry);
}

static void answer(work *item)
{
    compute_state *state = CONTAINER_OF(item, compute_state, clips.work);
    request *self = state->request;
    if (item->error.status != BFLY_OK) {
        request_fail(self, &item->error);
        return;
    }
    const bfly_settings *settings = &self->plan->key.settings;
    bfly_v1_Reply *reply = request_reply(self, bfly_v1_Reply_result_tag);
    bfly_v1_Result *result = &reply->body.result;
    *result = (bfly_v1_Result){
        .has_origin = true,
        .rate = (uint32_t)settings->rate,
        .n_fft = (uint32_t)settings->n_fft,
        .shared = state->output.region != NULL,
        .bytes_read_back = item->bytes_read_back,
    };
    features_origin(self->plan, item->program, &result->origin);
    features_time(self, item->begun_ns, item->ended_ns, &result->queue_us, &result->compute_us);
    add_warnings(reply, state);

    bool complex = features_are_complex(settings);
    if (item->frames)
        add_array(result, state, settings->outputs & ~BFLY_WELCH_OUTPUTS, item->extent.frame_count,
                  bfly_settings_frame_floats(settings) >> complex, complex);
    if (item->psd)
        add_array(result, state, BFLY_PSD, -1, bfly_settings_bin_count(settings), false);
    if (item->peaks)
        add_array(result, state, BFLY_PEAKS, settings->peak_count, 2, false);
    struct iovec payload = {state->clips.target, result_size(result)};
    request_send(self, reply, &payload, !result->shared);
}

static bfly_status start(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    (void)error;
    static const work_kind kind = {clips_prepare, clips_finish, answer};
    work *item = &((compute_state *)self->state)->clips.work;
    item->kind = &kind;
    item->flows = self->connection->flows;
    item->deadline_ns = self->deadline_ns;
    plan_assign(self->plan, self->route, item);
    devices_submit(&self->server->devices, item);
    return BFLY_OK;
}

static void abort_work(request *self, bfly_status why, bool force)
{
    devices_abort(&self->server->devices, &((compute_state *)self->state)->clips.work, why, force);
}

static void release(request *self)
{
    compute_state *state = self->state;
    clips_clear(&state->clips);
    span_release(state->input);
    span_release(state->output);
}

const request_kind compute_kind = {
    .name = "compute",
    .flags = REQUEST_AUDIO | REQUEST_NEW_WORK,
    .admit = admit,
    .start = start,
    .abort = abort_work,
    .release = release,
};
