#include "client/cli/diagnose/features.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/diagnose/stages.h"
#include "core/base/limits.h"
#include "core/base/settings_table.h"

enum {
    EXCERPT_FRAMES = 64, /* that are not silent */
    LEAST_FRAMES = 8,
};

static int64_t count_live_rows(const float *values, int64_t rows, int32_t width)
{
    int64_t count = rows * width;
    while (count > 0 && values[count - 1] == values[rows * width - 1])
        count--;
    return (count + width - 1) / width;
}

static float frame_least(const feature_view *view, int64_t frame, bool *is_flat)
{
    const float *row = view->values + frame * view->width;
    float least = row[0];
    *is_flat = true;
    for (int32_t mel = 1; mel < view->width; mel++) {
        *is_flat &= row[mel] == row[0];
        least = fminf(least, row[mel]);
    }
    return least;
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
        band[frame] = view->values[(size_t)frame * view->width + mel];
        least = fminf(least, band[frame]);
    }
    size_t count = 0;
    for (int32_t frame = 0; frame < view->excerpt_frames; frame++)
        if (band[frame] > least && band[frame] > frame_floors[frame])
            order[count++] = frame;
    qsort_r(order, count, sizeof *order, compare_frames, band);
    order[count] = -1;
}

static bfly_status order_bands(feature_view *view, bfly_error *error)
{
    float frame_floors[LONGEST_EXCERPT] = {0};
    size_t row_size = view->width * sizeof(float);
    for (int32_t lively = 0; lively < EXCERPT_FRAMES &&
                             view->excerpt_frames < BFLY_MIN(view->live_frames, LONGEST_EXCERPT);) {
        int32_t frame = view->excerpt_frames++;
        const float *row = view->values + (size_t)frame * view->width;
        bool is_flat = false;
        frame_floors[frame] = frame_least(view, frame, &is_flat);
        lively += !is_flat && (frame == 0 || memcmp(row, row - view->width, row_size) != 0);
    }
    size_t stride = (size_t)view->excerpt_frames + 1;
    assert(view->width > 0);
    view->order = calloc((size_t)view->width, stride * sizeof *view->order);
    if (!view->order)
        return BFLY_FAIL_MEMORY(error);
    for (int32_t mel = 0; mel < view->width; mel++)
        order_band(view, mel, frame_floors, view->order + mel * stride);
    return BFLY_OK;
}

/* Each frame once, in order. Only the first `width` values of each are kept. */
static void unstack(feature_view *view, stacking stack)
{
    const feature_matrix *matrix = view->matrix;
    int64_t repeats = view->stack_edges == BFLY_STACK_REPEAT ? (stack.height - 1) / 2 : 0;
    view->frames = (matrix->rows - 1) * stack.hop + stack.height - repeats;
    for (int64_t frame = 0; frame < view->frames; frame++) {
        int64_t row = BFLY_MIN((frame + repeats) / stack.hop, matrix->rows - 1);
        int64_t place = (frame + repeats - row * stack.hop) * (matrix->columns / stack.height);
        memcpy(view->values + frame * view->width, matrix->values + row * matrix->columns + place,
               (size_t)view->width * sizeof(float));
    }
    view->live_frames = count_live_rows(view->values, view->frames, view->width);
}

static bfly_status add_view(feature_set *set, const feature_matrix *matrix, stacking stack,
                            int32_t stack_edges, bfly_error *error)
{
    feature_view view = {.matrix = matrix,
                         .width = matrix->columns / stack.height,
                         .stack = stack.height,
                         .stack_hop = stack.hop == stack.height ? 0 : stack.hop,
                         .stack_edges = stack_edges};
    view.values = calloc((size_t)(matrix->rows * matrix->columns), sizeof *view.values);
    if (!view.values)
        return BFLY_FAIL_MEMORY(error);
    unstack(&view, stack);
    find_deltas(&view);
    view.width /= 1 + view.deltas;
    unstack(&view, stack);
    if (view.width < 2 || view.width > BFLY_MAX_MELS || view.frames < LEAST_FRAMES) {
        free(view.values);
        return BFLY_OK;
    }
    for (int64_t i = 0; i < view.frames * view.width; i++)
        view.has_negatives |= view.values[i] < 0;
    find_normalizing(&view);
    undo_moving_mean(&view);
    set->views[set->view_count] = view;
    return order_bands(&set->views[set->view_count++], error);
}

/* What looks like a stack may not be one, and silence at the start looks like repeats. */
static bfly_status add_views(feature_set *set, const float *values, int64_t rows, int64_t columns,
                             bool transposed, bfly_error *error)
{
    feature_matrix *matrix = &set->matrices[transposed];
    *matrix = (feature_matrix){.values = calloc((size_t)(rows * columns), sizeof *values),
                               .rows = rows,
                               .columns = (int32_t)columns,
                               .transposed = transposed};
    if (!matrix->values)
        return BFLY_FAIL_MEMORY(error);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            matrix->values[row * columns + column] =
                values[transposed ? column * rows + row : row * columns + column];
    matrix->live_rows = count_live_rows(matrix->values, rows, matrix->columns);

    stacking stack = find_stacking(matrix);
    if (starts_with_repeats(matrix, stack))
        BFLY_TRY(add_view(set, matrix, stack, BFLY_STACK_REPEAT, error));
    if (stack.height > 1)
        BFLY_TRY(add_view(set, matrix, stack, BFLY_STACK_WHOLE, error));
    return add_view(set, matrix, (stacking){1, 1}, BFLY_STACK_WHOLE, error);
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

bfly_status features_read(feature_set *set, const float *values, int64_t rows, int64_t columns,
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
    set->rounding = rounding_of(values, rows * columns);
    BFLY_TRY(add_views(set, values, rows, columns, false, error));
    BFLY_TRY(add_views(set, values, columns, rows, true, error));
    if (set->view_count == 0)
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

void features_clear(feature_set *set)
{
    for (size_t i = 0; i < set->view_count; i++) {
        free(set->views[i].values);
        free(set->views[i].order);
    }
    for (size_t i = 0; i < BFLY_COUNT(set->matrices); i++)
        free(set->matrices[i].values);
}
