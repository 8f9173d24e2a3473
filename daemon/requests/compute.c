/* Compute: the features of whole clips, or of ready-made frames. */
#include <inttypes.h>

#include "daemon/compute/clips.h"
#include "daemon/compute/wording.h"
#include "daemon/requests/features.h"
#include "daemon/requests/kinds.h"

typedef struct compute_state {
    clip_work clips;
    request *request;
    bool has_clip_axis;
    bool emptied_bands;
} compute_state;

static bfly_status measure(const request *self, const bfly_v1_Compute *compute, const bfly_pcm *pcm,
                           clip_audio *audio, bfly_error *error)
{
    uint64_t stride = bfly_pcm_stride(pcm);
    uint64_t samples = self->payload_size / stride;
    uint64_t clip_count = compute->clip_count ? compute->clip_count : 1;
    if (self->payload_size % stride)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "a payload of %" PRIu64 " bytes is not a whole number of %" PRIu64
                         "-byte samples",
                         self->payload_size, stride);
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
    audio->clip_count = (int64_t)clip_count;
    audio->length = (int64_t)(samples / clip_count);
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
    bfly_pcm pcm;
    clip_audio audio = {0};
    BFLY_TRY(features_check_audio(&compute->audio, compute->frame_length != 0, &pcm, error));
    BFLY_TRY(measure(self, compute, &pcm, &audio, error));
    BFLY_TRY(
        features_admit(self, &compute->features, pcm.rate, (int32_t)compute->frame_length, error));
    const bfly_settings *settings = &self->plan->key.settings;
    audio.conversion = features_conversion(self->plan, &pcm);
    BFLY_TRY(check_fit(settings, compute, &audio, error));

    bfly_extent extent = clips_extent(settings, &audio);
    clip_sizes sizes = clips_sizes(settings, &audio);
    double frames = (double)extent.clip_count * (double)extent.frame_count;
    double reply_bytes = (sizes.frames + sizes.psd + sizes.peaks) * sizeof(float);
    BFLY_TRY(features_check_size(self->server, settings, frames, reply_bytes, error));
    BFLY_TRY(request_reserve(self, sizeof(compute_state),
                             (uint64_t)(reply_bytes + sizes.scratch_bytes), false, error));

    compute_state *state = self->state;
    state->request = self;
    state->has_clip_axis = compute->clip_count || settings->segment > 0;
    state->emptied_bands = features_emptied_bands(&compute->features, self->plan);
    state->clips.audio = audio;
    state->clips.audio.bytes = self->payload;
    state->clips.work.cost = (int64_t)(frames + clips_conversion_cost(&audio));
    return BFLY_OK;
}

/* The arrays of a result, and where their bytes are. */
typedef struct result_parts {
    bfly_v1_Result *result;
    struct iovec payload[pb_arraysize(bfly_v1_Result, arrays)];
    uint64_t size;
} result_parts;

/* An array of `rows` x `columns` for each clip; a negative count leaves that axis out. */
static void add_array(result_parts *parts, const compute_state *state, int32_t output,
                      float *values, int64_t rows, int64_t columns, bool complex)
{
    bfly_v1_Array array = {
        .output = (bfly_v1_Output)output,
        .format = complex ? bfly_v1_FORMAT_C64 : bfly_v1_FORMAT_F32,
        .offset = parts->size,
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
    parts->payload[parts->result->arrays_count] = (struct iovec){values, array.size};
    parts->result->arrays[parts->result->arrays_count++] = array;
    parts->size += array.size;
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
        .has_origin = true, .rate = (uint32_t)settings->rate, .n_fft = (uint32_t)settings->n_fft};
    features_origin(self->plan, &result->origin);
    features_time(self, item->begun_ns, item->ended_ns, &result->queue_us, &result->compute_us);
    add_warnings(reply, state);

    result_parts parts = {.result = result};
    bool complex = features_are_complex(settings);
    if (item->frames)
        add_array(&parts, state, settings->outputs & ~BFLY_WELCH_OUTPUTS, item->frames,
                  item->extent.frame_count, bfly_settings_frame_floats(settings) >> complex,
                  complex);
    if (item->psd)
        add_array(&parts, state, BFLY_PSD, item->psd, -1, bfly_settings_bin_count(settings), false);
    if (item->peaks)
        add_array(&parts, state, BFLY_PEAKS, item->peaks, settings->peak_count, 2, false);
    request_send(self, reply, parts.payload, result->arrays_count);
}

static bfly_status start(request *self, const bfly_v1_Request *header, bfly_error *error)
{
    (void)header;
    (void)error;
    static const work_kind kind = {clips_prepare, clips_finish, answer};
    work *item = &((compute_state *)self->state)->clips.work;
    item->kind = &kind;
    item->program = self->plan->program;
    item->deadline_ns = self->deadline_ns;
    pool_submit(plan_pool(self->plan), &self->connection->flows[self->plan->key.device], item);
    return BFLY_OK;
}

static void abort_work(request *self, bfly_status why, bool force)
{
    pool_abort(plan_pool(self->plan), &((compute_state *)self->state)->clips.work, why, force);
}

static void release(request *self)
{
    clips_clear(&((compute_state *)self->state)->clips);
}

const request_kind compute_kind = {
    .name = "compute",
    .flags = REQUEST_AUDIO | REQUEST_NEW_WORK,
    .admit = admit,
    .start = start,
    .abort = abort_work,
    .release = release,
};
