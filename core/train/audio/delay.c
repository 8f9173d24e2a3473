/* The delay within a pair is the peak of its cross-correlation, over the loudest of a few
 * stretches. The cross-spectrum is whitened first (the phase transform), which keeps the peak sharp
 * whatever the channel and the voice do to the spectrum. */
#include <fftw3.h>
#include <math.h>

#include "core/plan/arena.h"
#include "core/plan/plan.h"
#include "core/train/audio/tracks.h"

enum {
    STRETCH = 1 << 17,
    STRETCH_CHOICES = 6,
    LONGEST_DELAY = 1 << 21,
};

/* Bins this far below the mean are not whitened: they hold only noise, or the stretch's edges. */
static const double whitening_floor = 1e-2;

/* A peak counts from this many times the correlation's RMS. Two seconds of unrelated speech reach
 * about 12, and half a second of a true pair through a handset 80. */
static const double least_prominence = 20;

typedef struct search {
    int64_t start, length; /* of the stretch, in the partner */
    int64_t reach;         /* each way */
    int size;              /* of the FFT */
    float *clip, *partner; /* size + 2 floats each, for transforms in place */
} search;

static bfly_status choose_stretch(const bfly_train_clip *partner, const bfly_settings *settings,
                                  int64_t length, search *work, bfly_error *error)
{
    int64_t count = BFLY_MIN((length + STRETCH - 1) / STRETCH, STRETCH_CHOICES);
    double loudest = -1;
    for (int64_t choice = 0; count > 1 && choice < count; choice++) {
        int64_t start = (length - work->length) * choice / (count - 1);
        BFLY_TRY(bfly_clip_read(partner, settings, start, work->length, work->partner, error));
        double loudness = 0;
        for (int64_t i = 0; i < work->length; i++)
            loudness += fabsf(work->partner[i]);
        if (loudness > loudest)
            work->start = start;
        loudest = fmax(loudest, loudness);
    }
    return BFLY_OK;
}

static void whiten_product(bfly_complex *a, const bfly_complex *b, int count)
{
    double mean = 0;
    for (int i = 0; i < count; i++) {
        a[i] = (bfly_complex){a[i].re * b[i].re + a[i].im * b[i].im,
                              a[i].im * b[i].re - a[i].re * b[i].im};
        mean += hypotf(a[i].re, a[i].im) / (double)count;
    }
    for (int i = 0; mean > 0 && i < count; i++) {
        double magnitude = hypotf(a[i].re, a[i].im) + whitening_floor * mean;
        a[i] = (bfly_complex){(float)(a[i].re / magnitude), (float)(a[i].im / magnitude)};
    }
}

/* Leaves the correlation in work->clip. */
static bfly_status correlate(search *work, bfly_error *error)
{
    fftwf_complex *spectrum = (fftwf_complex *)work->clip;
    fftwf_make_planner_thread_safe();
    fftwf_plan forward = fftwf_plan_dft_r2c_1d(work->size, work->clip, spectrum, FFTW_ESTIMATE);
    fftwf_plan backward = fftwf_plan_dft_c2r_1d(work->size, spectrum, work->clip, FFTW_ESTIMATE);
    bfly_status status = BFLY_OK;
    if (forward && backward) {
        fftwf_execute(forward);
        fftwf_execute_dft_r2c(forward, work->partner, (fftwf_complex *)work->partner);
        whiten_product((bfly_complex *)work->clip, (bfly_complex *)work->partner,
                       work->size / 2 + 1);
        fftwf_execute(backward);
    } else {
        status = BFLY_FAIL(error, BFLY_SYSTEM, "FFTW has no plan for size %d", work->size);
    }
    fftwf_destroy_plan(forward);
    fftwf_destroy_plan(backward);
    return status;
}

/* By magnitude, since a channel may invert the signal. */
static void pick_peak(const search *work, bfly_track *track)
{
    double energy = 0;
    for (int i = 0; i < work->size; i++)
        energy += (double)work->clip[i] * work->clip[i];
    int64_t peak = 0;
    for (int64_t i = 0; i <= 2 * work->reach; i++)
        if (fabsf(work->clip[i]) > fabsf(work->clip[peak]))
            peak = i;
    double rms = sqrt(energy / (double)(work->length + 2 * work->reach));
    track->matched = fabsf(work->clip[peak]) > least_prominence * rms;
    track->delay = track->matched ? peak - work->reach : 0;
}

static bfly_status find_delay(bfly_track *track, const bfly_settings *settings, search *work,
                              bfly_error *error)
{
    if (!work->clip || !work->partner)
        return BFLY_FAIL_MEMORY(error);
    BFLY_TRY(choose_stretch(track->partner, settings, track->length, work, error));
    BFLY_TRY(
        bfly_clip_read(track->partner, settings, work->start, work->length, work->partner, error));
    BFLY_TRY(bfly_clip_read(track->clip, settings, work->start - work->reach,
                            work->length + 2 * work->reach, work->clip, error));
    BFLY_TRY(correlate(work, error));
    pick_peak(work, track);
    return BFLY_OK;
}

bfly_status bfly_track_align(bfly_track *track, const bfly_settings *settings, int64_t max_delay,
                             bfly_error *error)
{
    int64_t clip_length = bfly_clip_length(track->clip, settings);
    int64_t partner_length = bfly_clip_length(track->partner, settings);
    search work = {.length = BFLY_MIN(track->length, STRETCH), .size = 2};
    work.reach =
        BFLY_MIN(BFLY_MIN(max_delay, LONGEST_DELAY), BFLY_MAX(clip_length, partner_length));
    while (work.size < work.length + 2 * work.reach)
        work.size *= 2;

    bfly_arena arena = {0};
    work.clip = bfly_arena_array(&arena, (size_t)work.size + 2, sizeof(float));
    work.partner = bfly_arena_array(&arena, (size_t)work.size + 2, sizeof(float));
    bfly_status status = find_delay(track, settings, &work, error);
    bfly_arena_clear(&arena);

    track->start = BFLY_MAX(track->delay, 0);
    int64_t end = BFLY_MIN(clip_length, partner_length + track->delay);
    track->length = track->matched ? BFLY_MAX(end - track->start, 0) : 0;
    return status;
}
