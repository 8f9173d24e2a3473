#include "tests/unit/train/sound.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/settings_stages.h"
#include "core/cpu/cpu.h"
#include "core/engine/runner.h"
#include "core/fftw/rows.h"
#include "tests/unit/runner.h"

/* Check runs each test in a process of its own. */
static bfly_arena sounds;

static sound *sound_like(const sound *original)
{
    sound *made = bfly_arena_array(&sounds, 1, sizeof *made);
    made->rate = original ? original->rate : SOUND_RATE;
    made->count = original ? original->count : SOUND_LENGTH;
    return made;
}

void sounds_free(void)
{
    bfly_arena_clear(&sounds);
}

/* Pulses and breath through a resonance, with a new pitch, vowel and loudness for each syllable. */
const sound *sound_voice(uint64_t seed, int64_t syllable_length)
{
    sound *voice = sound_like(NULL);
    double past[2] = {0};
    double loudness = 0;
    double feedback = 0;
    int64_t period = 1;
    for (int64_t i = 0; i < voice->count; i++) {
        if (i % syllable_length == 0) {
            loudness = 0.02 * pow(10, 0.5 * test_noise(&seed));
            feedback = 1.8 * cos(2 * M_PI * (900 + 500 * test_noise(&seed)) / SOUND_RATE);
            period = (int64_t)(110 + 40 * test_noise(&seed));
        }
        double drive = (i % period == 0) + 0.1 * test_noise(&seed);
        double value = loudness * drive + feedback * past[0] - 0.81 * past[1];
        past[1] = past[0];
        past[0] = value;
        voice->samples[i] = (float)value;
    }
    return voice;
}

const sound *sound_handset(const sound *clean)
{
    sound *out = sound_like(clean);
    double rumble = 0;
    double smooth[2] = {0};
    for (int64_t i = 0; i < out->count; i++) {
        rumble += 0.2 * (clean->samples[i] - rumble);
        smooth[0] += 0.55 * (clean->samples[i] - rumble - smooth[0]);
        smooth[1] += 0.55 * (smooth[0] - smooth[1]);
        out->samples[i] = (float)smooth[1];
    }
    return out;
}

const sound *sound_noisy(const sound *clean, double decibels_down)
{
    sound *out = sound_like(clean);
    double power = 0;
    for (int64_t i = 0; i < out->count; i++)
        power += pow(clean->samples[i], 2) / (double)out->count;
    float peak = (float)(sqrt(3 * power) * pow(10, -decibels_down / 20));
    uint64_t seed = (uint64_t)(power * 1e15);
    for (int64_t i = 0; i < out->count; i++)
        out->samples[i] = clean->samples[i] + peak * test_noise(&seed);
    return out;
}

const sound *sound_delayed(const sound *clean, int64_t delay, float gain)
{
    sound *out = sound_like(clean);
    out->count += BFLY_MIN(delay, 0);
    for (int64_t i = BFLY_MAX(delay, 0); i < out->count; i++)
        out->samples[i] = gain * clean->samples[i - delay];
    return out;
}

/* Four echoes that each repeat, and fall by 60 dB in about a second. */
const sound *sound_reverberant(const sound *clean)
{
    static const int64_t delays[] = {523, 659, 811, 977};
    sound *out = sound_like(clean);
    *out = *clean;
    for (size_t each = 0; each < BFLY_COUNT(delays); each++) {
        sound *echo = sound_like(clean);
        for (int64_t i = delays[each]; i < out->count; i++) {
            int64_t before = i - delays[each];
            echo->samples[i] = 0.4F * clean->samples[before] + 0.75F * echo->samples[before];
            out->samples[i] += echo->samples[i];
        }
    }
    return out;
}

const sound *sound_clipped(const sound *clean, float peak)
{
    sound *out = sound_like(clean);
    for (int64_t i = 0; i < out->count; i++)
        out->samples[i] = fminf(fmaxf(clean->samples[i], -peak), peak);
    return out;
}

const sound *sound_with_pauses(const sound *clean)
{
    sound *out = sound_like(clean);
    for (int64_t i = 0; i < out->count; i++)
        out->samples[i] = clean->samples[i] * (i / (SOUND_RATE / 4) % 3 == 1 ? 0.01F : 1);
    return out;
}

const sound *sound_at_half_rate(const sound *clean)
{
    const int reach = 63;
    sound *out = sound_like(clean);
    out->rate /= 2;
    out->count /= 2;
    for (int offset = -reach; offset <= reach; offset++) {
        double sinc = offset ? sin(M_PI * offset / 2) / (M_PI * offset) : 0.5;
        float tap = (float)(sinc * pow(cos(M_PI * offset / (2 * reach + 2)), 2));
        for (int64_t i = 0; i < out->count; i++)
            if (2 * i + offset >= 0 && 2 * i + offset < clean->count)
                out->samples[i] += tap * clean->samples[2 * i + offset];
    }
    return out;
}

bfly_train_clip sound_clip(const sound *audio, const char *name, bfly_clip_role role)
{
    return (bfly_train_clip){
        name, role, {BFLY_F32, audio->rate, .channels = 1}, audio->samples, audio->count};
}

static float *features_of(const bfly_settings *settings, const bfly_checkpoint *model,
                          const sound *audio, size_t count)
{
    float *features = calloc(count, sizeof *features);
    bfly_device *device = NULL;
    bfly_runner serving;
    bool finite = true;
    ASSERT_OK(bfly_cpu_open(NULL, &bfly_fftw_rows, &device, &test_error));
    ASSERT_OK(bfly_runner_open(&serving, device, settings, model, &test_error));
    ASSERT_OK(bfly_runner_compute(&serving, BFLY_F32, audio->samples, audio->count, features,
                                  &finite, &test_error));
    ck_assert(finite);
    bfly_runner_close(&serving);
    device->backend->close(device);
    return features;
}

double feature_error(const char *preset, const bfly_checkpoint *model, const sound *input,
                     const sound *target)
{
    bfly_settings_request request = {BFLY_MEL, preset,
                                     .overrides = "feature-rate=16000 fmax=0 pad-to=0 blank=none"};
    bfly_settings settings;
    ASSERT_OK(bfly_settings_resolve(&request, &settings, &test_error));
    /* The error is that of the bands, as normalised, whatever is made of them afterwards. */
    int32_t normalize = settings.normalize;
    bfly_settings_drop_stages(&settings);
    settings.normalize = normalize;
    if (settings.log == BFLY_LOG_NONE) {
        settings.log = BFLY_LOG_LN;
        settings.log_floor = 1e-10;
    }
    size_t count = (size_t)(bfly_frame_count(&settings, input->count) * settings.n_mels);
    float *own = features_of(&settings, model, input, count);
    float *wanted = features_of(&settings, NULL, target, count);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += fabsf(own[i] - wanted[i]);
    free(own);
    free(wanted);
    return sum / (double)count;
}
