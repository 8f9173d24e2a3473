#include "core/train/audio/corpus.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/settings_stages.h"
#include "core/train/noise.h"

enum {
    MOST_OVERLAP = 16 /* frames that share a sample; more would add nothing but work */
};

bfly_settings bfly_level_settings(const bfly_settings *front_end, bfly_pairing pairing)
{
    static const double levels_per_unit[] = {
        [BFLY_LOG_LN] = 10 * M_LOG10E, [BFLY_LOG_LOG10] = 10, [BFLY_LOG_DB] = 1};
    bfly_settings settings = *front_end;
    settings.pad_to = 0;
    settings.segment = 0;
    settings.min_samples = settings.pad_multiple = settings.round_frames = 0;
    settings.pad_with = BFLY_PAD_WITH_ZEROS;
    settings.blank = BFLY_BLANK_NONE;
    settings.speed = 1;
    settings.hop = BFLY_MAX(settings.hop, settings.n_fft / MOST_OVERLAP);
    settings.clamp_range *= pairing == BFLY_UNPAIRED ? 0 : levels_per_unit[settings.log];
    if (settings.clamp_range == 0)
        settings.clamp = BFLY_SPAN_NONE;
    if (settings.log == BFLY_LOG_NONE)
        settings.log_floor = settings.kind == BFLY_KIND_POWER ? 1e-10 : 1e-5;
    settings.log = BFLY_LOG_DB;
    settings.shift = 0;
    settings.divisor = 1;
    bfly_settings_drop_stages(&settings);
    return settings;
}

static void thin_out(bfly_tracks *tracks)
{
    if (tracks->count <= BFLY_MAX_TRAINING_TRACKS)
        return;
    for (size_t i = 0; i < BFLY_MAX_TRAINING_TRACKS; i++)
        tracks->items[i] = tracks->items[i * tracks->count / BFLY_MAX_TRAINING_TRACKS];
    tracks->count = BFLY_MAX_TRAINING_TRACKS;
}

bfly_checkpoint bfly_corpus_model(const bfly_corpus *corpus, const bfly_checkpoint *model)
{
    bfly_checkpoint joined = model ? *model : (bfly_checkpoint){0};
    if (corpus->needs.tables_from)
        joined.tables = corpus->needs.tables_from->tables;
    joined.tables.values[BFLY_TABLE_EQUALIZER] =
        model ? model->tables.values[BFLY_TABLE_EQUALIZER] : NULL;
    return joined;
}

/* Frames are taken back from their spectra, so that the very code that serves frames them. */
static bfly_status open_rows(bfly_corpus *corpus, bfly_error *error)
{
    char front_end[BFLY_SETTINGS_TEXT_SIZE];
    bfly_settings_format(&corpus->settings, front_end);
    bfly_settings_request request = {BFLY_SPECTRUM, .overrides = "kind=complex",
                                     .model_front_end = front_end,
                                     .input_rate = corpus->settings.rate};
    bfly_settings settings;
    BFLY_TRY(bfly_settings_resolve(&request, &settings, error));
    bfly_checkpoint exact = bfly_corpus_model(corpus, NULL);
    BFLY_TRY(bfly_runner_open(&corpus->spectrum_runner, corpus->device, &settings, &exact, error));
    corpus->rows.width = (size_t)bfly_settings_frame_floats(&settings);
    if (!corpus->needs.frames)
        return BFLY_OK;

    corpus->frame = bfly_arena_array(&corpus->arena, corpus->rows.width, sizeof(float));
    if (!corpus->frame)
        return BFLY_FAIL_MEMORY(error);
    corpus->rows.width = (size_t)settings.n_fft;
    fftwf_make_planner_thread_safe();
    corpus->to_frame = fftwf_plan_dft_c2r_1d(settings.n_fft, (fftwf_complex *)corpus->frame,
                                             corpus->frame, FFTW_ESTIMATE);
    if (!corpus->to_frame)
        return BFLY_FAIL(error, BFLY_SYSTEM, "FFTW has no plan for size %d", settings.n_fft);
    return BFLY_OK;
}

bfly_status bfly_corpus_open(bfly_corpus *corpus, const bfly_corpus_needs *needs,
                             const bfly_settings *front_end, const bfly_train_data *data,
                             bfly_device *device, bfly_error *error)
{
    *corpus = (bfly_corpus){
        .needs = *needs,
        .device = device,
        .settings = bfly_level_settings(front_end, needs->pairing),
        .decibels = front_end->kind == BFLY_KIND_POWER ? 1 : 2,
        .normalized = front_end->normalize != BFLY_NORMALIZE_NONE,
    };
    bfly_clip_role last = needs->pairing == BFLY_UNPAIRED ? BFLY_ROLE_TARGET : BFLY_ROLE_INPUT;
    for (bfly_clip_role role = BFLY_ROLE_INPUT; role <= last; role++) {
        BFLY_TRY(
            bfly_tracks_list(data, role, needs->pairing, front_end, &corpus->tracks[role], error));
        thin_out(&corpus->tracks[role]);
    }
    bfly_checkpoint exact = bfly_corpus_model(corpus, NULL);
    BFLY_TRY(bfly_runner_open(&corpus->level_runner, device, &corpus->settings, &exact, error));
    return needs->held_out < 1 ? open_rows(corpus, error) : BFLY_OK;
}

void bfly_corpus_close(bfly_corpus *corpus)
{
    if (corpus->to_frame)
        fftwf_destroy_plan(corpus->to_frame);
    bfly_runner_close(&corpus->level_runner);
    bfly_runner_close(&corpus->spectrum_runner);
    free(corpus->tracks[BFLY_ROLE_INPUT].items);
    free(corpus->tracks[BFLY_ROLE_TARGET].items);
    bfly_arena_clear(&corpus->arena);
}

static float highest_of(const float *values, size_t count)
{
    float highest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        highest = BFLY_MAX(highest, values[i]);
    return highest;
}

static bool is_silence(const bfly_settings *settings, const float *levels)
{
    double lowest = 10 * log10(fmax(settings->log_floor, settings->log_offset));
    return highest_of(levels, (size_t)settings->n_mels) < lowest + 0.01;
}

void bfly_level_sums_add(bfly_level_sums *total, const bfly_settings *settings, const float *levels,
                         int64_t frame_count)
{
    for (int64_t frame = 0; frame < frame_count; frame++, levels += settings->n_mels) {
        if (is_silence(settings, levels))
            continue;
        for (int32_t band = 0; band < settings->n_mels; band++) {
            total->sums[band] += levels[band];
            total->squares[band] += (double)levels[band] * levels[band];
        }
        total->count++;
    }
}

static void add_slopes(bfly_corpus *corpus, const bfly_excerpt *excerpt, int64_t frame_count)
{
    int64_t stride = corpus->settings.n_mels;
    bfly_slope *slope = corpus->slopes + (excerpt - corpus->excerpts);
    for (int64_t band = 0; band < stride; band++, slope += corpus->excerpt_count) {
        double mean = 0; /* of the target */
        double own_mean = 0;
        double variation = 0;
        double covariation = 0;
        for (int64_t frame = 0; frame < frame_count; frame++) {
            double power = exp(M_LN10 / 10 * corpus->target_levels[frame * stride + band]);
            double own_power = exp(M_LN10 / 10 * corpus->levels[frame * stride + band]);
            double step = power - mean;
            mean += step / (double)(frame + 1);
            own_mean += (own_power - own_mean) / (double)(frame + 1);
            variation += step * (power - mean);
            covariation += step * (own_power - own_mean);
        }
        if (variation > 0)
            *slope = (bfly_slope){(float)fmin(fmax(covariation / variation, 0), FLT_MAX),
                                  (float)pow(variation, 0.25)};
    }
}

static void add_input(bfly_corpus *corpus, const bfly_complex *spectrum)
{
    bfly_rows *rows = &corpus->rows;
    size_t bin_count = (size_t)bfly_settings_bin_count(&corpus->settings);
    for (size_t bin = 0; rows->powers && bin < bin_count; bin++)
        rows->powers[rows->count * bin_count + bin] =
            spectrum[bin].re * spectrum[bin].re + spectrum[bin].im * spectrum[bin].im;

    float *input = rows->inputs + rows->count * rows->width;
    memcpy(corpus->to_frame ? corpus->frame : input, spectrum, bin_count * sizeof *spectrum);
    if (!corpus->to_frame)
        return;
    fftwf_execute(corpus->to_frame);
    for (size_t i = 0; i < rows->width; i++)
        input[i] = corpus->frame[i] / (float)rows->width;
}

static void add_rows(bfly_corpus *corpus, const float *target_levels, size_t frame_count)
{
    const bfly_settings *settings = &corpus->settings;
    bfly_rows *rows = &corpus->rows;
    size_t band_count = (size_t)settings->n_mels;
    size_t bin_count = (size_t)bfly_settings_bin_count(settings);
    float highest = highest_of(target_levels, frame_count * band_count);
    for (size_t frame = 0; frame < frame_count; frame++) {
        const float *levels = target_levels + frame * band_count;
        if (corpus->needs.pairing == BFLY_UNPAIRED && is_silence(settings, levels))
            continue;
        if (settings->clamp == BFLY_SPAN_FRAME)
            highest = highest_of(levels, band_count);
        rows->clamps[rows->count] =
            settings->clamp == BFLY_SPAN_NONE ? -INFINITY : highest - (float)settings->clamp_range;
        memcpy(rows->target_levels + rows->count * band_count, levels, band_count * sizeof *levels);
        add_input(corpus, (bfly_complex *)corpus->spectra + frame * bin_count);
        rows->count++;
    }
}

/* Two slowly changing filters tilt and bend the spectrum, so that a model that is only to keep
 * features as they are cannot lean on the colour of these few voices. */
static void recolour(float *samples, int64_t length, uint64_t key)
{
    static const double radians_per_sample[] = {5e-4, 3e-4};
    const double depth = 0.95;
    for (uint32_t lag = 1; lag <= BFLY_COUNT(radians_per_sample); lag++) {
        double phase = M_PI * bfly_noise(key, lag);
        for (int64_t i = length - 1; i >= lag; i--)
            samples[i] += (float)(depth * sin(phase + radians_per_sample[lag - 1] * (double)i)) *
                          samples[i - lag];
    }
}

/* Of the excerpt in `clip`, which is its track's own or the partner. */
static bfly_status read_levels(bfly_corpus *corpus, const bfly_excerpt *excerpt,
                               const bfly_train_clip *clip, float *levels, bfly_error *error)
{
    int64_t start = excerpt->start - (clip == excerpt->track->clip ? 0 : excerpt->track->delay);
    int64_t length = excerpt->length;
    BFLY_TRY(bfly_clip_read(clip, &corpus->settings, start, length, corpus->samples, error));
    if (corpus->needs.pairing == BFLY_UNCHANGED && !excerpt->held_out)
        recolour(corpus->samples, length,
                 bfly_noise_key(0, BFLY_DRAW_COLOUR, excerpt - corpus->excerpts));

    bool finite = true;
    BFLY_TRY(bfly_runner_compute(&corpus->level_runner, BFLY_F32, corpus->samples, length, levels,
                                 &finite, error));
    if (!finite)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the features of \"%.160s\" overflow; scale audio to +-1", clip->name);
    return BFLY_OK;
}

static bfly_status load(bfly_corpus *corpus, const bfly_excerpt *excerpt, bfly_error *error)
{
    const bfly_settings *settings = &corpus->settings;
    const bfly_track *track = excerpt->track;
    int64_t frame_count = bfly_frame_count(settings, excerpt->length);
    const float *target_levels = track->partner ? corpus->target_levels : corpus->levels;
    if (track->partner)
        BFLY_TRY(read_levels(corpus, excerpt, track->partner, corpus->target_levels, error));
    BFLY_TRY(read_levels(corpus, excerpt, track->clip, corpus->levels, error));
    if (corpus->slopes)
        add_slopes(corpus, excerpt, frame_count);

    /* Unpaired targets only define the goal, so none of them is held out. */
    bool input = track->clip->role == BFLY_ROLE_INPUT;
    bool summed = !excerpt->held_out || corpus->needs.held_out == 1;
    if (!input || (summed && corpus->needs.pairing != BFLY_UNPAIRED))
        bfly_level_sums_add(&corpus->sums[BFLY_ROLE_TARGET], settings, target_levels, frame_count);
    if (!input)
        return BFLY_OK;
    if (summed)
        bfly_level_sums_add(&corpus->sums[BFLY_ROLE_INPUT], settings, corpus->levels, frame_count);
    if (excerpt->held_out) {
        for (int64_t frame = 0; frame < frame_count; frame++)
            corpus->held_out_sound +=
                !is_silence(settings, target_levels + frame * settings->n_mels);
        memcpy(excerpt->samples, corpus->samples, (size_t)excerpt->length * sizeof(float));
        memcpy(excerpt->target_levels, target_levels,
               (size_t)(frame_count * settings->n_mels) * sizeof(float));
        return BFLY_OK;
    }

    bool finite = true; /* as its levels were */
    BFLY_TRY(bfly_runner_compute(&corpus->spectrum_runner, BFLY_F32, corpus->samples,
                                 excerpt->length, corpus->spectra, &finite, error));
    add_rows(corpus, target_levels, (size_t)frame_count);
    return BFLY_OK;
}

size_t bfly_corpus_unmatched(const bfly_corpus *corpus, const char **example)
{
    const bfly_track *tracks = corpus->tracks[BFLY_ROLE_INPUT].items;
    size_t count = 0;
    for (size_t i = 0; i < corpus->aligned_count; i++)
        if (!tracks[i].matched && count++ == 0)
            *example = tracks[i].clip->name;
    return count;
}

/* Matching mean levels lowers the error even between unrelated sounds, so no later check would
 * notice that the pairs are not pairs. */
static bfly_status check_alignment(const bfly_corpus *corpus, bfly_error *error)
{
    const char *example = NULL;
    size_t count = bfly_corpus_unmatched(corpus, &example);
    if (2 * count <= corpus->aligned_count)
        return BFLY_OK;
    return BFLY_FAIL(error, BFLY_INVALID,
                     "no delay up to %g s lines up %zu of the %zu pairs, such as \"%.160s\"; raise "
                     "--max-delay, set it to 0 if they are known to line up, or give --unpaired if "
                     "they are not recordings of the same sound",
                     corpus->needs.max_delay, count, corpus->aligned_count, example);
}

bfly_status bfly_corpus_build(bfly_corpus *corpus, bool *ready, bfly_error *error)
{
    bfly_tracks *inputs = &corpus->tracks[BFLY_ROLE_INPUT];
    int64_t max_delay = llround(corpus->needs.max_delay * corpus->settings.rate);
    if (corpus->needs.pairing == BFLY_PAIRED && max_delay && corpus->aligned_count < inputs->count)
        return bfly_track_align(&inputs->items[corpus->aligned_count++], &corpus->settings,
                                max_delay, error);
    if (!corpus->excerpts) {
        BFLY_TRY(check_alignment(corpus, error));
        return bfly_corpus_lay_out(corpus, error);
    }
    if (corpus->loaded_count < corpus->excerpt_count)
        return load(corpus, &corpus->excerpts[corpus->loaded_count++], error);

    const bfly_level_sums *sums = corpus->sums;
    bool trains = corpus->needs.held_out < 1;
    if (!corpus->held_out_sound || (trains && !(sums[0].count && sums[1].count)))
        return BFLY_FAIL(error, BFLY_INVALID,
                         "too little audio: its %s excerpts are all silence; cut the silence out",
                         corpus->held_out_sound ? "training" : "held-out");
    *ready = true;
    return BFLY_OK;
}
