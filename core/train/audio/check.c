/* Refusing audio that nothing could be learned from, before a job is queued. */
#include <math.h>
#include <stdlib.h>

#include "core/train/audio/tracks.h"

enum {
    BLOCK = 4096,
};

static const char *const role_names[] = {
    [BFLY_ROLE_INPUT] = "input", [BFLY_ROLE_TARGET] = "target"};

/* From peak to peak: a constant, or the dither of 16-bit silence. */
static const float silent_range = 4.0F / 32768;

/* Floats at the scale of 16-bit samples pass, and their powers cannot overflow. */
static const float largest_sample = 1e6F;

static bfly_status check_format(const bfly_pcm *pcm, int32_t to_rate, bfly_error *error)
{
    if (pcm->format < BFLY_S16 || pcm->format > BFLY_ALAW)
        return BFLY_FAIL(error, BFLY_INVALID, "its format must be s16, s32, f32, mu-law or A-law");
    if (pcm->channels < 1 || pcm->channels > BFLY_MAX_CHANNELS)
        return BFLY_FAIL(error, BFLY_INVALID, "it must have from 1 to %d channels, not %d",
                         BFLY_MAX_CHANNELS, pcm->channels);
    if (pcm->channel < 0 || pcm->channel > pcm->channels)
        return BFLY_FAIL(error, BFLY_INVALID, "it has no channel %d", pcm->channel);
    if (pcm->rate < 1 || pcm->rate > BFLY_MAX_RATE)
        return BFLY_FAIL(error, BFLY_INVALID, "its rate must be from 1 to %d Hz, not %d",
                         BFLY_MAX_RATE, pcm->rate);
    if (BFLY_MAX(pcm->rate, to_rate) > BFLY_MIN(pcm->rate, to_rate) * BFLY_MAX_RESAMPLING_RATIO)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "resampling from %d to %d Hz is past the ratio limit of %d", pcm->rate,
                         to_rate, BFLY_MAX_RESAMPLING_RATIO);
    return BFLY_OK;
}

static bfly_status check_sound(const bfly_train_clip *clip, bfly_error *error)
{
    float block[BLOCK];
    float lowest = INFINITY;
    float highest = -INFINITY;
    bfly_mix_energy energy = {0};
    for (int64_t done = 0; done < clip->count; done += BLOCK) {
        int64_t count = BFLY_MIN(BLOCK, clip->count - done);
        const char *bytes = (const char *)clip->bytes + (size_t)done * bfly_pcm_stride(&clip->pcm);
        bfly_pcm_decode(&clip->pcm, bytes, count, block, &energy);
        for (int64_t i = 0; i < count; i++) {
            lowest = BFLY_MIN(lowest, block[i]);
            highest = BFLY_MAX(highest, block[i]);
        }
        if (highest - lowest > silent_range)
            return BFLY_OK;
    }
    if (bfly_mix_cancels(&clip->pcm, &energy))
        return BFLY_FAIL(error, BFLY_INVALID, "its channels cancel; use just one of them");
    return BFLY_FAIL(error, BFLY_INVALID, "it is %s; leave it out",
                     clip->count ? "silent" : "empty");
}

static bfly_status check_samples(const bfly_train_clip *clip, int32_t to_rate, bfly_error *error)
{
    BFLY_TRY(check_format(&clip->pcm, to_rate, error));
    return bfly_pcm_check(&clip->pcm, clip->bytes, 0, clip->count, largest_sample, 0, error);
}

static bfly_status check_roles(const bfly_train_data *data, bfly_pairing pairing, bfly_error *error)
{
    size_t target_count = 0;
    for (size_t i = 0; i < data->clip_count; i++)
        target_count += data->clips[i].role == BFLY_ROLE_TARGET;
    if (target_count == data->clip_count)
        return BFLY_FAIL(error, BFLY_INVALID, "there is no input audio; give --input");
    if (pairing == BFLY_UNCHANGED && target_count)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "prune keeps the input's own features, so it takes no --target");
    if (pairing != BFLY_UNCHANGED && !target_count)
        return BFLY_FAIL(error, BFLY_INVALID, "there is no target audio; give --target");
    return BFLY_OK;
}

static bfly_status check_length(const bfly_train_data *data, bfly_clip_role role,
                                bfly_pairing pairing, const bfly_settings *settings,
                                int64_t least_length, bfly_error *error)
{
    bfly_tracks tracks;
    bfly_status status = bfly_tracks_list(data, role, pairing, settings, &tracks, error);
    int64_t length = bfly_tracks_length(&tracks);
    free(tracks.items);
    if (status != BFLY_OK || length >= least_length)
        return status;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "too little audio: there are %.3g s of %s in clips longer than a frame, and "
                     "at least %.3g s are needed",
                     (double)length / settings->rate,
                     pairing == BFLY_PAIRED ? "pairs" : role_names[role],
                     (double)least_length / settings->rate);
}

bfly_status bfly_audio_check(const bfly_train_data *data, bfly_pairing pairing,
                             const bfly_settings *settings, int64_t least_length, bfly_error *error)
{
    BFLY_TRY(check_roles(data, pairing, error));
    for (const bfly_train_clip *clip = data->clips; clip < data->clips + data->clip_count; clip++) {
        bfly_error cause;
        if (check_samples(clip, settings->rate, &cause) != BFLY_OK ||
            check_sound(clip, &cause) != BFLY_OK)
            return BFLY_FAIL(error, BFLY_INVALID, "%s \"%.160s\": %s",
                             role_names[clip->role == BFLY_ROLE_TARGET], clip->name, cause.message);
    }
    BFLY_TRY(check_length(data, BFLY_ROLE_INPUT, pairing, settings, least_length, error));
    if (pairing == BFLY_UNPAIRED)
        BFLY_TRY(check_length(data, BFLY_ROLE_TARGET, pairing, settings, least_length, error));
    return BFLY_OK;
}

bfly_status bfly_audio_check_whole(const bfly_train_data *data, const bfly_settings *settings,
                                   bfly_error *error)
{
    bool has_sound = false;
    for (const bfly_train_clip *clip = data->clips; clip < data->clips + data->clip_count; clip++) {
        bfly_error cause;
        if (clip->role == BFLY_ROLE_TARGET)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "statistics and equalisers are of the input, and take no --target");
        if (check_samples(clip, settings->rate, &cause) != BFLY_OK)
            return BFLY_FAIL(error, BFLY_INVALID, "input \"%.160s\": %s", clip->name,
                             cause.message);
        has_sound = has_sound || check_sound(clip, NULL) == BFLY_OK;
    }
    BFLY_TRY(check_roles(data, BFLY_UNCHANGED, error));
    if (!has_sound)
        return BFLY_FAIL(error, BFLY_INVALID, "all the input is silent");
    return BFLY_OK;
}
