#include "client/cli/diagnose/stages.h"

#include <math.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/settings_table.h"

enum {
    LEAST_ROWS = 4,
    LEAST_OVERLAP = 8, /* values, so that they are not equal by chance */
    TALLEST_PLAIN_STACK = 16,
    LONGEST_DELTA_WINDOW = 15,
    CHECKED_COLUMNS = 8,
};

static const double nearer = 0.9;
static const double least_move = 3e-4; /* of a mean that loses a frame, beyond float32's errors */
static const double most_unexplained = 1e-3; /* of the variance of a column of deltas */

static int32_t common_divisor(int32_t one, int32_t another)
{
    while (another) {
        int32_t rest = one % another;
        one = another;
        another = rest;
    }
    return one;
}

/* Whether each row begins with what the one before has from `shift` on. */
static bool overlaps(const feature_matrix *matrix, int32_t shift)
{
    size_t size = (size_t)(matrix->columns - shift) * sizeof(float);
    bool varies = false;
    for (int64_t row = 1; row < matrix->live_rows; row++) {
        const float *later = matrix->values + row * matrix->columns;
        if (memcmp(later - matrix->columns + shift, later, size) != 0)
            return false;
        varies |= memcmp(later - matrix->columns, later, size) != 0;
    }
    return varies;
}

/* How far values are from those `lag` further on, within the first `span` of each row. */
static double mean_change(const feature_matrix *matrix, int32_t first, int32_t span, int32_t lag)
{
    double sum = 0;
    for (int64_t row = 0; row + 1 < matrix->live_rows; row++) {
        const float *values = matrix->values + row * matrix->columns + first;
        for (int32_t i = 0; i < span; i++)
            sum += fabs((double)values[i + lag] - values[i]);
    }
    return sum / span;
}

/* The frames in the first `shift` values of each row. Neighbours are more alike than frames that
 * are a whole row apart, both within a row and from its last frame to the next row's first. */
static int32_t frames_in(const feature_matrix *matrix, int32_t shift)
{
    int32_t found = 1;
    double least = nearer * mean_change(matrix, 0, shift, matrix->columns);
    for (int32_t count = 2; count <= TALLEST_PLAIN_STACK && 2 * count <= shift; count++) {
        if (shift % count || matrix->columns % (shift / count))
            continue;
        int32_t width = shift / count;
        double change =
            fmax(mean_change(matrix, 0, shift - width, width),
                 mean_change(matrix, shift - width, width, matrix->columns - shift + width));
        if (change < least) {
            least = change;
            found = count;
        }
    }
    return found;
}

stacking find_stacking(const feature_matrix *matrix)
{
    int32_t columns = matrix->columns;
    if (matrix->live_rows < LEAST_ROWS)
        return (stacking){1, 1};
    int32_t shift = columns;
    for (int32_t tried = 2; tried <= columns - LEAST_OVERLAP && shift == columns; tried++)
        if (columns / common_divisor(columns, tried) <= BFLY_MAX_STACK && overlaps(matrix, tried))
            shift = tried;
    int32_t width = common_divisor(columns, shift / frames_in(matrix, shift));
    return columns / width <= BFLY_MAX_STACK ? (stacking){columns / width, shift / width}
                                             : (stacking){1, 1};
}

bool starts_with_repeats(const feature_matrix *matrix, stacking stack)
{
    size_t width = (size_t)(matrix->columns / stack.height);
    size_t repeats = (size_t)(stack.height - 1) / 2;
    return repeats &&
           memcmp(matrix->values, matrix->values + width, repeats * width * sizeof(float)) == 0;
}

/* The share of the variance of one column that is not a multiple of another's slope. Normalising
 * after the deltas leaves it as it is. It is negative if either is constant. */
static double unexplained(const feature_view *view, int32_t column, int32_t slopes, int32_t half)
{
    double x = 0;
    double y = 0;
    double xx = 0;
    double xy = 0;
    double yy = 0;
    for (int64_t frame = half; frame < view->live_frames - half; frame++) {
        const float *row = view->values + frame * view->width;
        double slope = 0;
        for (int64_t i = 1; i <= half; i++)
            slope += (double)i * (row[column + i * view->width] - row[column - i * view->width]);
        x += slope;
        y += row[slopes];
        xx += slope * slope;
        xy += slope * row[slopes];
        yy += (double)row[slopes] * row[slopes];
    }
    double count = (double)(view->live_frames - 2 * (int64_t)half);
    double product = (xx - x * x / count) * (yy - y * y / count);
    return xx > 0 && product > 0 ? fmax(1 - pow(xy - x * y / count, 2) / product, 0) : -1;
}

static double mean_unexplained(const feature_view *view, int32_t width, int32_t half)
{
    double sum = 0;
    int count = 0;
    for (int32_t column = 0; column < width; column += 1 + width / CHECKED_COLUMNS) {
        double share = unexplained(view, column, column + width, half);
        sum += fmax(share, 0);
        count += share >= 0;
    }
    return count ? sum / count : 1;
}

void find_deltas(feature_view *view)
{
    double least = most_unexplained;
    for (int32_t order = 1; order <= 2; order++) {
        int32_t longest = (int32_t)BFLY_MIN(LONGEST_DELTA_WINDOW, view->live_frames - LEAST_ROWS);
        for (int32_t window = 3; window <= longest && view->width % (order + 1) == 0; window += 2) {
            double share = mean_unexplained(view, view->width / (order + 1), window / 2);
            if (share < least) {
                least = share;
                view->deltas = order;
                view->delta_window = window;
            }
        }
    }
}

/* A band with no bins stays at 0, so most columns are enough. Stacking drops or repeats a few
 * frames, which were counted once each. */
void find_normalizing(feature_view *view)
{
    int32_t centred = 0;
    int32_t standard = 0;
    double frames = (double)view->live_frames;
    double slack = 0.02 * frames + (view->stack > 1 ? 1.5 * view->stack : 0);
    for (int32_t column = 0; column < view->width; column++) {
        double sum = 0;
        double squares = 0;
        for (int64_t frame = 0; frame < view->live_frames; frame++) {
            double value = view->values[frame * view->width + column];
            sum += value;
            squares += value * value;
        }
        bool is_centred = fabs(sum) < fmin(slack, 0.15 * frames) * sqrt(squares / frames);
        centred += is_centred;
        standard += is_centred && fabs(squares - frames) < 1.5 + slack;
    }
    view->normalize = 2 * standard > view->width  ? BFLY_NORMALIZE_PER_MEL
                      : 2 * centred > view->width ? BFLY_NORMALIZE_MEAN
                                                  : BFLY_NORMALIZE_NONE;
}

/* The first frame is its own mean. Silence gives zeros too, but only on scales that stop at 0. */
void undo_moving_mean(feature_view *view)
{
    if (!view->has_negatives)
        return;
    for (int32_t column = 0; column < view->width; column++)
        if (view->values[column] != 0)
            return;
    view->moving_mean = BFLY_MAX_MOVING_MEAN;
    view->normalize = BFLY_NORMALIZE_NONE;
    for (int32_t column = 0; column < view->width; column++) {
        double mean = 0;
        for (int64_t frame = 1; frame < view->live_frames; frame++) {
            float *value = &view->values[frame * view->width + column];
            mean += *value / (double)frame;
            *value = (float)(*value + mean);
        }
    }
}

int64_t frames_before_moving(const feature_view *view, const float *centred, int64_t frames,
                             double rounding)
{
    double means[BFLY_MAX_MELS] = {0};
    for (int64_t frame = 0; frame < frames; frame++) {
        int32_t moved = 0;
        for (int32_t column = 0; column < view->width; column++) {
            int64_t i = frame * view->width + column;
            means[column] += (view->values[i] - means[column]) / (double)(frame + 1);
            double wanted = view->values[i] - means[column];
            moved += fabs(centred[i] - wanted) > least_move + rounding * fabs(wanted);
        }
        if (2 * moved > view->width)
            return frame;
    }
    return frames;
}
