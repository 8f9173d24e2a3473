/* Reads the audio and the features, and prepares the features for comparisons. */
#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/diagnose/evidence.h"
#include "client/cli/input/input.h"

enum {
    EXCERPT_FRAMES = 64,    /* that are not silent */
    LONGEST_EXCERPT = 6000, /* frames, with the silent ones */
    LEAST_FRAMES = 8,
    READ_SIZE = 1 << 16, /* samples */
};

/* Fails with BFLY_TOO_LARGE past `most` samples. The caller frees `*samples`. */
static bfly_status read_all(audio_input *input, uint64_t most, uint8_t **samples, bfly_error *error)
{
    for (size_t capacity = 0, count = 0; !input->ended || !*samples;) {
        if (input->samples_read > most || (input->length != UNKNOWN_LENGTH && input->length > most))
            return BFLY_FAIL(error, BFLY_TOO_LARGE,
                             "%s is too long to diagnose; a few seconds of audio are enough",
                             input->source.name);
        if (input->samples_read == capacity) {
            capacity = 2 * capacity + READ_SIZE;
            uint8_t *larger = reallocarray(*samples, capacity, input_sample_size(input));
            if (!larger)
                return BFLY_FAIL_MEMORY(error);
            *samples = larger;
        }
        BFLY_TRY(input_read(input, *samples + input->samples_read * input_sample_size(input),
                            capacity - input->samples_read, &count, error));
    }
    return BFLY_OK;
}

static bfly_status load_audio(evidence *given, audio_input *input, bfly_error *error)
{
    invocation *run = given->run;
    input_request wanted = input_request_from_flags(run, run->operands[0]);
    BFLY_TRY(input_open(input, &wanted, error));
    if (input->row_length)
        return FAIL_USAGE(run, error, "%s holds rows; give the audio first, and then the features",
                          input->source.name);
    uint32_t rate = input->rate ? input->rate : (uint32_t)run->numbers[FLAG_RATE];
    if (!rate)
        return FAIL_USAGE(run, error, "%s does not tell its sample rate; give --rate",
                          input->source.name);
    if (run->texts[FLAG_RATE] && run->numbers[FLAG_RATE] != rate)
        return FAIL_USAGE(run, error,
                          "%s is at %" PRIu32 " Hz, and --rate only describes raw input",
                          input->source.name, rate);
    given->audio =
        (bfly_request){.struct_size = sizeof given->audio,
                       .outputs = BFLY_MEL,
                       .device = run->texts[FLAG_DEVICE] ? run->texts[FLAG_DEVICE] : "cpu",
                       .format = input->format,
                       .rate = rate,
                       .channels = input->channels};
    given->sample_size = input_sample_size(input);
    uint64_t most = BFLY_MIN((uint64_t)BFLY_MAX_DIAGNOSED_SECONDS * rate,
                             BFLY_MAX_DIAGNOSED_SIZE / given->sample_size);
    BFLY_TRY(read_all(input, most, &given->samples, error));
    given->sample_count = (int64_t)input->samples_read;
    return BFLY_OK;
}

static float frame_least(const feature_view *view, int64_t frame, bool *is_flat)
{
    const float *row = view->values + frame * view->mels;
    float least = row[0];
    *is_flat = true;
    for (int32_t mel = 1; mel < view->mels; mel++) {
        *is_flat &= row[mel] == row[0];
        least = fminf(least, row[mel]);
    }
    return least;
}

static bool is_flat_frame(const feature_view *view, int64_t frame)
{
    bool is_flat = false;
    frame_least(view, frame, &is_flat);
    return is_flat;
}

/* A band with no bins stays at 0, so most bands are enough. */
static bool is_normalized(const feature_view *view)
{
    int32_t standard = 0;
    double frames = (double)view->live_frames;
    for (int32_t mel = 0; mel < view->mels; mel++) {
        double sum = 0;
        double squares = 0;
        for (int64_t frame = 0; frame < view->live_frames; frame++) {
            double value = view->values[frame * view->mels + mel];
            sum += value;
            squares += value * value;
        }
        standard += fabs(sum) < 0.02 * frames && fabs(squares - frames) < 1.5 + 0.02 * frames;
    }
    return 2 * standard > view->mels;
}

static int compare_frames(const void *left, const void *right, void *band)
{
    float a = ((const float *)band)[*(const int32_t *)left];
    float b = ((const float *)band)[*(const int32_t *)right];
    return (a > b) - (a < b);
}

/* A value on a floor is the least of its frame, or after normalising the least of its band. */
static void order_band(const feature_view *view, int32_t mel, const float *frame_floors,
                       int32_t *order)
{
    float band[LONGEST_EXCERPT] = {0};
    float least = INFINITY;
    for (int32_t frame = 0; frame < view->excerpt_frames; frame++) {
        band[frame] = view->values[(size_t)frame * view->mels + mel];
        least = fminf(least, band[frame]);
    }
    size_t count = 0;
    for (int32_t frame = 0; frame < view->excerpt_frames; frame++)
        if (band[frame] > least && band[frame] > frame_floors[frame])
            order[count++] = frame;
    qsort_r(order, count, sizeof *order, compare_frames, band);
    order[count] = -1;
}

static bfly_status study(feature_view *view, bfly_error *error)
{
    view->live_frames = view->frames;
    float last = view->values[view->frames * view->mels - 1];
    while (view->live_frames > 0 && is_flat_frame(view, view->live_frames - 1) &&
           view->values[view->live_frames * view->mels - 1] == last)
        view->live_frames--;
    view->normalized = is_normalized(view);

    float frame_floors[LONGEST_EXCERPT] = {0};
    size_t row_size = view->mels * sizeof(float);
    for (int32_t lively = 0; lively < EXCERPT_FRAMES &&
                             view->excerpt_frames < BFLY_MIN(view->live_frames, LONGEST_EXCERPT);) {
        int32_t frame = view->excerpt_frames++;
        const float *row = view->values + (size_t)frame * view->mels;
        bool is_flat = false;
        frame_floors[frame] = frame_least(view, frame, &is_flat);
        lively += !is_flat && (frame == 0 || memcmp(row, row - view->mels, row_size) != 0);
    }
    size_t stride = (size_t)view->excerpt_frames + 1;
    assert(view->mels > 0);
    view->order = calloc((size_t)view->mels, stride * sizeof *view->order);
    if (!view->order)
        return BFLY_FAIL_MEMORY(error);
    for (int32_t mel = 0; mel < view->mels; mel++)
        order_band(view, mel, frame_floors, view->order + mel * stride);
    return BFLY_OK;
}

static bfly_status add_view(evidence *given, const float *values, int64_t rows, int64_t columns,
                            bool transposed, bfly_error *error)
{
    int64_t mels = transposed ? rows : columns;
    int64_t frames = transposed ? columns : rows;
    if (mels < 2 || mels > BFLY_MAX_MELS || frames < LEAST_FRAMES)
        return BFLY_OK;
    feature_view *view = &given->views[given->view_count++];
    *view = (feature_view){.mels = (int32_t)mels, .frames = frames, .transposed = transposed};
    view->values = calloc((size_t)(frames * mels), sizeof *view->values);
    if (!view->values)
        return BFLY_FAIL_MEMORY(error);
    for (int64_t frame = 0; frame < frames; frame++)
        for (int64_t mel = 0; mel < mels; mel++)
            view->values[frame * mels + mel] =
                values[transposed ? mel * frames + frame : frame * mels + mel];
    return study(view, error);
}

/* Features that were once float16 have only its bits, whatever type they were saved in. */
static double rounding_of(const float *values, int64_t count)
{
    uint32_t used = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &values[i], sizeof bits);
        used |= bits;
    }
    return used & 0x1FFF ? 0x1p-23 : 0x1p-11;
}

static bfly_status add_views(evidence *given, const float *values, int64_t rows, int64_t columns,
                             bfly_error *error)
{
    bool varies = false;
    for (int64_t i = 0; i < rows * columns; i++) {
        if (!isfinite(values[i]))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "its value at [%" PRId64 ", %" PRId64
                             "] is %g, and bfly's features are "
                             "always finite; try audio without silence",
                             i / columns, i % columns, values[i]);
        varies |= values[i] != values[0];
    }
    given->rounding = rounding_of(values, rows * columns);
    BFLY_TRY(add_view(given, values, rows, columns, false, error));
    BFLY_TRY(add_view(given, values, rows, columns, true, error));
    if (given->view_count == 0)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "it is %" PRId64 " by %" PRId64
                         ", and a diagnosis takes at least %d frames "
                         "of 2 to %d mels",
                         rows, columns, LEAST_FRAMES, BFLY_MAX_MELS);
    if (!varies)
        return BFLY_FAIL(
            error, BFLY_INVALID,
            "all its values are equal, which tells nothing; try audio with sound in it");
    return BFLY_OK;
}

static bfly_status load_features(evidence *given, audio_input *input, uint8_t **values,
                                 bfly_error *error)
{
    input_request wanted = {.path = given->run->operands[1], .as_numbers = true, .any_rank = true};
    BFLY_TRY(input_open(input, &wanted, error));
    if (input->kind != INPUT_ARRAY || !input->row_length || input->format != BFLY_F32 ||
        !input->length)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "%s is not a real matrix of frames and mels, as numpy.save() writes one",
                         input->source.name);
    given->batch = input->batch;
    BFLY_TRY(read_all(input, BFLY_MAX_DIAGNOSED_SIZE / sizeof(float), values, error));
    int64_t rows = (int64_t)(input->length / input->row_length / input->batch);
    return source_blame(
        &input->source,
        add_views(given, (const float *)*values, rows, (int64_t)input->row_length, error), error);
}

bfly_status evidence_load(evidence *given, invocation *run, bfly_error *error)
{
    *given = (evidence){.run = run, .disorders = json_object()};
    audio_input audio = {.source.descriptor = -1};
    audio_input features = {.source.descriptor = -1};
    uint8_t *values = NULL;
    bfly_status status = load_audio(given, &audio, error);
    if (status == BFLY_OK)
        status = load_features(given, &features, &values, error);
    free(values);
    input_close(&audio);
    input_close(&features);
    return status;
}

void evidence_clear(evidence *given)
{
    for (size_t i = 0; i < given->view_count; i++) {
        free(given->views[i].values);
        free(given->views[i].order);
    }
    free(given->samples);
    json_decref(given->disorders);
}
