#include "core/engine/request.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/outputs.h"

bfly_status bfly_audio_format_check(const bfly_audio_format *audio, bool rows, bfly_pcm *pcm,
                                    bfly_error *error)
{
    uint32_t channels = audio->channels ? audio->channels : 1;
    if (audio->format < BFLY_S16 || audio->format > BFLY_C64)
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
    if (audio->format == BFLY_C64 && (!rows || channels != 1))
        return BFLY_FAIL(
            error, BFLY_INVALID,
            "complex values must be FFT rows of one channel, or an inverse STFT's spectrum");
    *pcm = (bfly_pcm){(bfly_format)audio->format, (int32_t)audio->rate, (int32_t)channels,
                      .channel = (int32_t)audio->channel};
    return BFLY_OK;
}

bfly_status bfly_row_length_check(uint32_t row_length, bfly_error *error)
{
    if (row_length > BFLY_MAX_N_FFT)
        return BFLY_FAIL(error, BFLY_TOO_LARGE, "frames of %u values are over the limit of %d",
                         row_length, BFLY_MAX_N_FFT);
    return BFLY_OK;
}

bfly_status bfly_input_check(const bfly_settings *settings, const bfly_pcm *pcm,
                             uint64_t asked_length, bfly_error *error)
{
    bool inverts = bfly_outputs_have(settings->outputs, BFLY_TAKES_SPECTRA);
    if (inverts && pcm->format != BFLY_C64)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "an inverse STFT's spectrum must be complex, in the format c64");
    if (!inverts && pcm->format == BFLY_C64 &&
        !bfly_outputs_have(settings->outputs, BFLY_TAKES_ROWS))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "only an FFT takes complex values, or an inverse STFT");
    if (asked_length && !inverts)
        return BFLY_FAIL(error, BFLY_INVALID, "only an inverse STFT takes a length");
    if (asked_length > BFLY_MAX_START_SAMPLE)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "a length of %" PRIu64 " samples is over the limit of %" PRId64,
                         asked_length, BFLY_MAX_START_SAMPLE);
    return BFLY_OK;
}

bfly_status bfly_gains_check(const bfly_settings *settings, bfly_error *error)
{
    if (!bfly_outputs_have(settings->outputs, BFLY_USES_BANK))
        return BFLY_FAIL(error, BFLY_INVALID, "gains are those of mel bands; ask for mel");
    return BFLY_OK;
}

bfly_status bfly_whole_frames_check(const bfly_pcm *pcm, int64_t count, bfly_error *error)
{
    if (pcm->bins && count % pcm->bins)
        return BFLY_FAIL(
            error, BFLY_INVALID,
            "a spectrum of %" PRId64
            " values is not a whole number of frames of %d bins; give the n-fft that made it",
            count, pcm->bins);
    return BFLY_OK;
}

void bfly_request_use_model(bfly_settings_request *request, const bfly_checkpoint *model)
{
    request->model_front_end = model ? model->front_end : NULL;
    request->model_n_fft = model ? model->n_fft : 0;
    request->model_tables = model ? model->tables.sizes : (bfly_table_sizes){0};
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

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

bfly_status bfly_resolve(const bfly_settings_request *request, bfly_resolution *resolution,
                         bfly_error *error)
{
    const bfly_settings *settings = &resolution->settings;
    BFLY_TRY(bfly_settings_resolve(request, &resolution->settings, error));
    int32_t input_rate = bfly_played_rate(settings, request->input_rate);
    bool resamples = input_rate && settings->rate && input_rate != settings->rate;
    if (resamples)
        BFLY_TRY(check_resampling(input_rate, settings->rate, request->row_length, error));
    resolution->filter_rate =
        resamples && settings->resampler != BFLY_RESAMPLER_HQ ? input_rate : 0;
    resolution->intent = bfly_intent_of(request, settings);
    return BFLY_OK;
}

bfly_status bfly_resolve_cached(bfly_resolution_cache *cache, const bfly_settings_request *request,
                                bfly_resolution *resolution, bfly_error *error)
{
    const int32_t numbers[] = {request->outputs, request->model_n_fft, request->input_rate,
                               request->row_length};
    struct bfly_cached_resolution *entry = cache->entries;
    for (size_t left = BFLY_MIN(cache->added, BFLY_CACHED_RESOLUTIONS); left > 0; left--, entry++) {
        if (memcmp(entry->numbers, numbers, sizeof numbers) == 0 &&
            memcmp(&entry->tables, &request->model_tables, sizeof entry->tables) == 0 &&
            strcmp(entry->preset, or_empty(request->preset)) == 0 &&
            strcmp(entry->overrides, or_empty(request->overrides)) == 0 &&
            strcmp(entry->model_front_end, or_empty(request->model_front_end)) == 0) {
            *resolution = entry->resolution;
            return BFLY_OK;
        }
    }
    /* Texts too long for an entry are refused here. */
    BFLY_TRY(bfly_resolve(request, resolution, error));
    entry = &cache->entries[cache->added++ % BFLY_CACHED_RESOLUTIONS];
    memcpy(entry->numbers, numbers, sizeof numbers);
    entry->tables = request->model_tables;
    bfly_text_copy(entry->preset, sizeof entry->preset, request->preset);
    bfly_text_copy(entry->overrides, sizeof entry->overrides, request->overrides);
    bfly_text_copy(entry->model_front_end, sizeof entry->model_front_end, request->model_front_end);
    entry->resolution = *resolution;
    return BFLY_OK;
}
