/* Which excerpts a corpus keeps, and which of them it holds out. */
#include "core/train/audio/corpus.h"

enum {
    LEAST_EXCERPTS = 20, /* where the audio allows, so that held-out ones are spread through it */
    UNPAIRED_EXCERPTS = 400, /* the mean of a few would depend on what was said in them */
    LEAST_WINDOWS = 4,       /* in an excerpt */
    TRAINING_FRAMES = 400,   /* in an excerpt, at most */
    MEASURING_FRAMES = 4000, /* where all are held out: most clips then stay whole */
    MOST_SAMPLES = 1 << 20,
};

static int64_t excerpt_length(const bfly_corpus *corpus, int64_t total)
{
    const bfly_settings *settings = &corpus->settings;
    int64_t hop = settings->hop;
    int64_t count = corpus->needs.pairing == BFLY_UNPAIRED ? UNPAIRED_EXCERPTS : LEAST_EXCERPTS;
    int64_t length = corpus->needs.held_out < 1 ? BFLY_MIN(total / count, TRAINING_FRAMES * hop)
                                                : MEASURING_FRAMES * hop;
    return BFLY_MAX(BFLY_MIN(length, MOST_SAMPLES), (int64_t)LEAST_WINDOWS * settings->n_fft);
}

/* A track is cut into equal pieces, each at least `length` long unless it is the only one. */
static int64_t piece_count(const bfly_corpus *corpus, const bfly_track *track, int64_t length)
{
    if (track->length == 0 || bfly_frame_count(&corpus->settings, track->length) == 0)
        return 0;
    return BFLY_MAX(track->length / length, 1);
}

/* The most bytes that a sample of audio comes to, whether for training or held out. */
static double sample_cost(const bfly_corpus *corpus)
{
    const bfly_settings *settings = &corpus->settings;
    double row = settings->n_mels;
    if (corpus->needs.held_out < 1)
        row +=
            (double)corpus->rows.width + corpus->needs.powers * bfly_settings_bin_count(settings);
    return sizeof(float) * (row / settings->hop + corpus->needs.held_out);
}

/* Whether item `index` is among `chosen` that are spread evenly over `count`. */
static bool is_chosen(int64_t index, int64_t chosen, int64_t count)
{
    return ((index + 1) * chosen + count / 2) / count > (index * chosen + count / 2) / count;
}

typedef struct cuts {
    int64_t length; /* of an excerpt, roughly */
    int64_t count;  /* in all the tracks */
    int64_t kept, held_out;
} cuts;

static bfly_status plan_cuts(const bfly_corpus *corpus, const bfly_tracks *tracks, cuts *plan,
                             bfly_error *error)
{
    int64_t total = bfly_tracks_length(tracks);
    *plan = (cuts){.length = excerpt_length(corpus, total)};
    for (size_t i = 0; i < tracks->count; i++)
        plan->count += piece_count(corpus, &tracks->items[i], plan->length);
    int64_t least = corpus->needs.held_out < 1 ? 2 : 1;
    if (plan->count < least)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "too little audio: once delays are removed, %.3g s are left",
                         (double)total / corpus->settings.rate);

    double share = (double)BFLY_MAX_TRAINING_SAMPLE / (sample_cost(corpus) * (double)total);
    plan->kept = share < 1 ? BFLY_MAX((int64_t)(share * (double)plan->count), least) : plan->count;
    int64_t held_out = (int64_t)(corpus->needs.held_out * (double)plan->kept + 0.5);
    plan->held_out = BFLY_MAX(held_out, 1);
    return BFLY_OK;
}

static void cut(bfly_corpus *corpus, const bfly_tracks *tracks, const cuts *plan)
{
    int64_t seen = 0;
    int64_t kept = 0;
    for (const bfly_track *track = tracks->items; track < tracks->items + tracks->count; track++) {
        int64_t count = piece_count(corpus, track, plan->length);
        for (int64_t piece = 0; piece < count; piece++) {
            if (!is_chosen(seen++, plan->kept, plan->count))
                continue;
            int64_t length = track->length / count;
            bool held_out = is_chosen(kept++, plan->held_out, plan->kept);
            corpus->excerpts[corpus->excerpt_count++] =
                (bfly_excerpt){track, track->start + piece * length, length, held_out, NULL, NULL};
        }
    }
}

static float *allocate(bfly_corpus *corpus, size_t count, bool *failed)
{
    float *array = bfly_arena_array(&corpus->arena, count, sizeof *array);
    *failed |= !array;
    return array;
}

static bool allocate_room(bfly_corpus *corpus)
{
    const bfly_settings *settings = &corpus->settings;
    size_t band_count = (size_t)settings->n_mels;
    size_t bin_count = (size_t)bfly_settings_bin_count(settings);
    bool failed = false;
    int64_t longest = 0;
    size_t row_count = 0;
    for (size_t i = 0; i < corpus->excerpt_count; i++) {
        bfly_excerpt *excerpt = &corpus->excerpts[i];
        size_t frame_count = (size_t)bfly_frame_count(settings, excerpt->length);
        longest = BFLY_MAX(longest, excerpt->length);
        if (excerpt->track->clip->role == BFLY_ROLE_TARGET)
            continue;
        if (excerpt->held_out) {
            corpus->held_out_length += excerpt->length;
            excerpt->samples = allocate(corpus, (size_t)excerpt->length, &failed);
            excerpt->target_levels = allocate(corpus, frame_count * band_count, &failed);
        } else {
            corpus->training_length += excerpt->length;
            row_count += frame_count;
        }
    }
    bfly_rows *rows = &corpus->rows;
    rows->inputs = allocate(corpus, row_count * rows->width, &failed);
    rows->target_levels = allocate(corpus, row_count * band_count, &failed);
    rows->clamps = allocate(corpus, row_count, &failed);
    if (corpus->needs.powers)
        rows->powers = allocate(corpus, row_count * bin_count, &failed);

    size_t most_frames = (size_t)bfly_frame_count(settings, longest);
    corpus->samples = allocate(corpus, (size_t)longest, &failed);
    corpus->levels = allocate(corpus, most_frames * band_count, &failed);
    corpus->target_levels = allocate(corpus, most_frames * band_count, &failed);
    corpus->spectra = allocate(corpus, row_count ? most_frames * 2 * bin_count : 0, &failed);
    if (corpus->needs.pairing == BFLY_PAIRED) {
        corpus->slopes = bfly_arena_array(&corpus->arena, band_count * corpus->excerpt_count,
                                          sizeof *corpus->slopes);
        failed |= !corpus->slopes;
    }
    return !failed;
}

bfly_status bfly_corpus_lay_out(bfly_corpus *corpus, bfly_error *error)
{
    cuts plans[2] = {0};
    int role_count = corpus->needs.pairing == BFLY_UNPAIRED ? 2 : 1;
    for (int role = 0; role < role_count; role++)
        BFLY_TRY(plan_cuts(corpus, &corpus->tracks[role], &plans[role], error));
    corpus->excerpts = bfly_arena_array(&corpus->arena, (size_t)(plans[0].kept + plans[1].kept),
                                        sizeof *corpus->excerpts);
    if (!corpus->excerpts)
        return BFLY_FAIL_MEMORY(error);
    for (int role = 0; role < role_count; role++)
        cut(corpus, &corpus->tracks[role], &plans[role]);
    return allocate_room(corpus) ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}
