#include "daemon/requests/features.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "daemon/compute/clips.h"
#include "daemon/compute/placement.h"
#include "daemon/requests/uploads.h"

bfly_status features_check_audio(const bfly_v1_Audio *audio, bool rows, bfly_pcm *pcm,
                                 bfly_error *error)
{
    uint32_t channels = audio->channels ? audio->channels : 1;
    if (audio->format < bfly_v1_FORMAT_S16 || audio->format > bfly_v1_FORMAT_C64)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the audio's format must be s16, s32, f32, mu-law or A-law");
    if (audio->rate == 0 && !rows)
        return BFLY_FAIL(error, BFLY_INVALID, "the audio's rate is missing");
    if (audio->rate > BFLY_MAX_RATE)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "a rate of %u Hz is over the limit of %d",
                         audio->rate, BFLY_MAX_RATE);
    if (channels > BFLY_MAX_CHANNELS)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "%u channels are over the limit of %d", channels,
                         BFLY_MAX_CHANNELS);
    if (audio->channel > channels)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "there is no channel %u, counting from 1: the audio has %u",
                         audio->channel, channels);
    if (audio->format == bfly_v1_FORMAT_C64 && (!rows || channels != 1))
        return BFLY_FAIL(error, BFLY_INVALID, "complex values must be FFT rows of one channel");
    *pcm = (bfly_pcm){(bfly_format)audio->format, (int32_t)audio->rate, (int32_t)channels,
                      (int32_t)audio->channel};
    return BFLY_OK;
}

static bfly_status find_model(request *self, const char *text, loaded_model **model,
                              bfly_error *error)
{
    if (self->lookup) {
        *model = self->lookup->model;
        *error = self->lookup->error;
        return error->status;
    }
    bfly_model_name name;
    BFLY_TRY(bfly_model_name_parse(text, &name, error));
    if (!name.name[0])
        return uploads_find(self->connection, &name, model, error);
    *model = registry_find(&self->server->registry, &name);
    if (*model)
        return BFLY_OK;

    self->lookup = malloc(sizeof *self->lookup);
    if (!self->lookup)
        return BFLY_FAIL_MEMORY(error);
    *self->lookup = (model_lookup){.name = name, .waiter = request_wait(self)};
    registry_look_up(&self->server->registry, self->lookup);
    return ADMIT_LATER;
}

static bfly_settings_request settings_request(const bfly_v1_Features *features,
                                              const loaded_model *model)
{
    bfly_settings_request asked = {.preset = features->preset, .overrides = features->settings};
    for (pb_size_t i = 0; i < features->outputs_count; i++)
        asked.outputs |= (int32_t)features->outputs[i];
    if (model) {
        asked.model_front_end = model->checkpoint.front_end;
        asked.model_n_fft = model->checkpoint.n_fft;
    }
    return asked;
}

static bfly_status check_resampling(int32_t from_rate, int32_t to_rate, int32_t row_length,
                                    bfly_error *error)
{
    if (row_length)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "ready-made frames at %d Hz cannot be resampled to the settings' %d Hz",
                         from_rate, to_rate);
    if (BFLY_MAX(from_rate, to_rate) > BFLY_MIN(from_rate, to_rate) * BFLY_MAX_RESAMPLING_RATIO)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "resampling from %d to %d Hz is over the limit of a ratio of %d",
                         from_rate, to_rate, BFLY_MAX_RESAMPLING_RATIO);
    return BFLY_OK;
}

static workload estimate(const plan_key *key, const feature_input *input)
{
    const bfly_settings *settings = &key->settings;
    const bfly_checkpoint *model = key->model ? &key->model->checkpoint : NULL;
    int32_t rate = input->pcm.rate && settings->rate ? settings->rate : input->pcm.rate;
    int64_t history = input->is_stream ? settings->n_fft : 0;
    clip_audio audio = {{input->pcm, rate, NULL}, NULL, input->clip_count, history + input->length};
    bfly_extent extent = clips_extent(settings, &audio);
    clip_sizes sizes = clips_sizes(settings, &audio);

    bool converted = !bfly_conversion_is_empty(&audio.conversion);
    double in = (double)extent.signal.count *
                (double)(converted ? sizeof(float) : bfly_pcm_stride(&input->pcm));
    double out = (sizes.frames + sizes.psd + sizes.peaks) * sizeof(float);
    double shared = (input->shared_in && !converted ? in : 0) + (input->shared_out ? out : 0);
    return (workload){
        .frames = (double)extent.clip_count * (double)extent.frame_count,
        .n_fft = settings->n_fft,
        .learned = model && (model->tensors[BFLY_TENSOR_TWIDDLES] ||
                             model->tensors[BFLY_TENSOR_ENCODER_TWIDDLES]),
        .conversion_cost = clips_conversion_cost(settings, &audio),
        .shared_bytes = shared,
        .staged_bytes = in + out - shared,
    };
}

static bfly_status acquire(request *self, const bfly_v1_Features *features,
                           const feature_input *input, bfly_error *error)
{
    plan_key key = {0};
    if (features->model[0])
        BFLY_TRY(find_model(self, features->model, &key.model, error));

    int32_t input_rate = input->pcm.rate;
    bfly_settings_request asked = settings_request(features, key.model);
    asked.input_rate = input_rate;
    asked.row_length = input->row_length;
    BFLY_TRY(bfly_settings_resolve(&asked, &key.settings, error));
    if (input_rate && key.settings.rate && input_rate != key.settings.rate) {
        BFLY_TRY(check_resampling(input_rate, key.settings.rate, input->row_length, error));
        key.live_rate = key.settings.resampler == BFLY_RESAMPLER_LIVE ? input_rate : 0;
    }

    size_t device = DEVICE_CPU;
    workload load = estimate(&key, input);
    BFLY_TRY(placement_choose(&self->server->devices, features->device, &load,
                              self->connection->number, &device, error));
    key.device = (uint32_t)device;
    self->route = placement_demands_gpu(features->device) ? ROUTE_KEY_ONLY : ROUTE_KEY;
    return plan_acquire(&self->server->plans, &key, &self->plan, error);
}

bfly_status features_admit(request *self, const bfly_v1_Features *features,
                           const feature_input *input, bfly_error *error)
{
    if (!self->plan)
        BFLY_TRY(acquire(self, features, input, error));
    if (!self->plan->compiling)
        return plan_check(self->plan, self->route, error);
    list_append(&self->plan->waiters, &request_wait(self)->link);
    return ADMIT_LATER;
}

bfly_conversion features_conversion(const cached_plan *entry, const bfly_pcm *pcm)
{
    int32_t rate = entry->key.settings.rate;
    return (bfly_conversion){*pcm, pcm->rate && rate ? rate : pcm->rate, entry->filter};
}

static double transform_work(double frames, int32_t n_fft)
{
    n_fft = BFLY_MAX(n_fft, BFLY_LEAST_WORK_N_FFT);
    return frames * n_fft * log2(n_fft);
}

double features_work(const bfly_settings *settings, double frames, double conversion_cost)
{
    return fmax(transform_work(frames, settings->n_fft),
                transform_work(conversion_cost, WORK_USUAL_N_FFT));
}

bfly_status features_check_size(const server *owner, const bfly_settings *settings, double frames,
                                double conversion_cost, double reply_bytes, bfly_error *error)
{
    const daemon_config *config = &owner->config;
    if (reply_bytes > (double)config->max_payload)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "the result would be %.0f bytes, over the max_payload of %" PRIu64
                         "; send less audio at a time, as a stream, or raise hop",
                         reply_bytes, config->max_payload);
    if (transform_work(frames, settings->n_fft) > (double)config->max_work)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "%.0f frames of n-fft %d are over the max_work of %" PRIu64
                         " (frames x n log2 n); send less audio at a time, or raise hop",
                         frames, settings->n_fft, config->max_work);
    if (transform_work(conversion_cost, WORK_USUAL_N_FFT) > (double)config->max_work)
        return BFLY_FAIL(
            error, BFLY_TOO_LARGE,
            "resampling so much audio, or so many clips, is over the max_work of %" PRIu64
            "; send less at a time",
            config->max_work);
    return BFLY_OK;
}

bool features_emptied_bands(const bfly_v1_Features *features, const cached_plan *entry)
{
    if (entry->plan->empty_mel_count == 0 || !features->settings[0])
        return false;
    bfly_settings_request asked = settings_request(features, entry->key.model);
    asked.overrides = NULL;
    bfly_settings plain;
    const bfly_settings *used = &entry->key.settings;
    return bfly_settings_resolve(&asked, &plain, NULL) != BFLY_OK || plain.rate != used->rate ||
           plain.n_fft != used->n_fft || plain.n_mels != used->n_mels ||
           plain.mel_scale != used->mel_scale || plain.fmin != used->fmin ||
           plain.fmax != used->fmax;
}

void features_warn_of_bands(bfly_v1_Reply *reply, const cached_plan *entry)
{
    reply_warn(reply,
               "%d of the %d mel bands are empty, as no bin falls in them; lower n-mels or "
               "raise n-fft",
               entry->plan->empty_mel_count, entry->key.settings.n_mels);
}

bool features_explain_move(const cached_plan *entry, const work *item, char *text, size_t capacity)
{
    if (item->moved_from)
        snprintf(text, capacity, "%s %s, so this moved to the CPU", item->moved_from,
                 item->moved_for == BFLY_UNAVAILABLE ? "has failed" : "had no memory for it");
    else if (entry->gpu_error.status != BFLY_OK)
        snprintf(text, capacity, "this runs on the CPU, as the GPU cannot run it: %s",
                 entry->gpu_error.message);
    return item->moved_from || entry->gpu_error.status != BFLY_OK;
}

void features_origin(const cached_plan *entry, const bfly_program *program, bfly_v1_Origin *origin)
{
    *origin = (bfly_v1_Origin){0};
    bfly_text_copy(origin->settings_hash, sizeof origin->settings_hash, entry->settings_hash);
    bfly_text_copy(origin->device, sizeof origin->device, program->device->name);
    bfly_text_copy(origin->kernel, sizeof origin->kernel, program->kernel);
    if (entry->key.model) {
        const store_version *version = &entry->key.model->version;
        bfly_text_copy(origin->model_name, sizeof origin->model_name, version->name);
        bfly_text_copy(origin->model_hash, sizeof origin->model_hash, version->hash);
        origin->model_version = version->version;
    }
}

bfly_v1_Reply *features_describe(request *self, const bfly_v1_Features *features)
{
    const bfly_settings *settings = &self->plan->key.settings;
    int64_t clip_length = bfly_settings_clip_length(settings);
    bool complex = features_are_complex(settings);
    bfly_v1_Reply *reply = request_reply(self, bfly_v1_Reply_description_tag);
    bfly_v1_Description *description = &reply->body.description;
    *description = (bfly_v1_Description){
        .has_origin = true,
        .rate = (uint32_t)settings->rate,
        .n_fft = (uint32_t)settings->n_fft,
        .hop = (uint32_t)settings->hop,
        .width = (uint32_t)bfly_settings_frame_floats(settings) / (complex ? 2 : 1),
        .format = complex ? bfly_v1_FORMAT_C64 : bfly_v1_FORMAT_F32,
        .clip_wide = bfly_settings_clip_wide(settings) && !clip_length,
        .segment_frames = (uint64_t)bfly_frame_count(settings, clip_length),
        .peak_count = (uint32_t)settings->peak_count,
    };
    features_origin(self->plan, plan_program(self->plan, self->route), &description->origin);
    bfly_settings_format(settings, description->settings);
    if (features_emptied_bands(features, self->plan))
        features_warn_of_bands(reply, self->plan);
    return reply;
}

static uint32_t microseconds(uint64_t from_ns, uint64_t to_ns)
{
    return to_ns > from_ns ? (uint32_t)BFLY_MIN((to_ns - from_ns) / 1000, UINT32_MAX) : 0;
}

void features_time(request *self, uint64_t begun_ns, uint64_t ended_ns, uint32_t *queue_us,
                   uint32_t *compute_us)
{
    *queue_us = microseconds(self->arrival_ns, begun_ns);
    *compute_us = microseconds(begun_ns, ended_ns);
    histogram_observe(&self->server->metrics.queue_us, *queue_us);
    histogram_observe(&self->server->metrics.compute_us, *compute_us);
}
