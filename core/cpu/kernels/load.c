/* From samples to windowed frames.
 *
 * A frame that lies inside its signal is read where it is, and transposed on the way. Two s16
 * samples travel as one 32-bit word, which halves the shuffles. Frames that cross an edge, need
 * clip-wide pre-emphasis, or share a tile with another format are first staged as floats. Both ways
 * give the same floats, and the arithmetic after that is the same. */
#include <assert.h>

#include "core/cpu/kernels/tile.h"

enum {
    STEP = 2 * QUAD, /* samples per frame that are transposed together */
    PREFETCHES_PER_STEP = LANES / QUAD,
};

/* Kahan's compensated sum. A plain one would leave some of a large offset in a long frame. */
typedef struct running_sum {
    vector total, excess;
} running_sum;

INLINE void add_to_sum(running_sum *sum, vector value)
{
    vector term = value - sum->excess;
    vector total = sum->total + term;
    sum->excess = (total - sum->total) - term;
    sum->total = total;
}

INLINE void add_step_to_sum(running_sum *sum, const vector x[STEP])
{
    add_to_sum(sum, ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7])));
}

INLINE double sum_of_lane(running_sum sum, int lane)
{
    return (double)sum.total[lane] - sum.excess[lane];
}

INLINE int64_t sample_width(const bfly_signal *signal)
{
    if (signal->format == BFLY_S16)
        return sizeof(int16_t);
    return (int64_t)(signal->format == BFLY_F32 ? sizeof(float) : sizeof(bfly_complex));
}

/* The frame's samples, or NULL if they need staging. */
INLINE const char *find_in_place(const bfly_settings *settings, const bfly_lane *lane)
{
    const bfly_signal *signal = &lane->task->signal;
    int64_t end = BFLY_MIN(signal->first + signal->count, signal->length);
    if (lane->start < signal->first || lane->start + settings->win > end ||
        settings->preemphasis_span == BFLY_SPAN_CLIP || signal->format == BFLY_C64)
        return NULL;
    return (const char *)signal->samples + (lane->start - signal->first) * sample_width(signal);
}

static void stage(const bfly_settings *settings, const bfly_lane *lane, bfly_part part,
                  int64_t count, float *staged)
{
    const bfly_signal *signal = &lane->task->signal;
    if (signal->format != BFLY_C64) {
        bfly_signal_read(settings, signal, lane->start, count, staged);
        return;
    }
    const float *pairs = (const float *)signal->samples + 2 * (lane->start - signal->first);
    for (int64_t i = 0; i < count; i++)
        staged[i] = pairs[2 * i + part];
}

/* Stages lane `first` and those after it that overlap it, as one span. Returns the next lane. */
static int stage_run(const bfly_tile *tile, int first, bfly_part part, const char *rows[LANES])
{
    const bfly_settings *settings = &tile->plan->settings;
    const bfly_lane *lanes = tile->lanes;
    float *staged = (float *)tile_area(tile, BFLY_AREA_STAGED) + (ptrdiff_t)first * settings->win;
    int next = first;
    do {
        rows[next] = (const char *)(staged + (lanes[next].start - lanes[first].start));
        next++;
    } while (next < tile->count && lanes[next].task == lanes[first].task &&
             settings->hop <= settings->win);
    stage(settings, &lanes[first], part, lanes[next - 1].start - lanes[first].start + settings->win,
          staged);
    return next;
}

/* Finds each lane's samples. Returns true if all are s16; otherwise all are floats. */
static bool find_rows(const bfly_tile *tile, bfly_part part, const char *rows[LANES])
{
    assert(tile->count > 0);
    bool all_s16 = true;
    for (int lane = 0; lane < tile->count; lane++) {
        rows[lane] = find_in_place(&tile->plan->settings, &tile->lanes[lane]);
        all_s16 &= rows[lane] && tile->lanes[lane].task->signal.format == BFLY_S16;
    }
    for (int lane = 0; !all_s16 && lane < tile->count;) {
        bool ready = rows[lane] && tile->lanes[lane].task->signal.format == BFLY_F32;
        lane = ready ? lane + 1 : stage_run(tile, lane, part, rows);
    }
    for (int lane = tile->count; lane < LANES; lane++)
        rows[lane] = rows[0];
    return all_s16;
}

/* The samples that the next tile will add if it carries on from this one's last frame. The
 * processor's own prefetcher does not follow LANES overlapping streams. */
typedef struct lookahead {
    const char *next;
    size_t stride; /* bytes that one prefetch is to cover */
} lookahead;

static lookahead look_ahead(const bfly_tile *tile)
{
    const bfly_settings *settings = &tile->plan->settings;
    const bfly_lane *last = &tile->lanes[tile->count - 1];
    const bfly_signal *signal = &last->task->signal;
    int64_t first = last->start + settings->win - signal->first;
    int64_t count = BFLY_MIN((int64_t)LANES * settings->hop, signal->count - first);
    if (first < 0 || count <= 0 || settings->win < STEP)
        return (lookahead){tile->scratch, 0};
    int64_t width = sample_width(signal);
    int32_t prefetches = settings->win / STEP * PREFETCHES_PER_STEP;
    return (lookahead){(const char *)signal->samples + first * width,
                       (size_t)BFLY_MIN(count * width / prefetches, BFLY_CACHE_LINE)};
}

/* s16 samples come out in the high halves of integers, so BFLY_S16_WORD_SCALE is still to apply. */
INLINE void fetch_step(const char *const rows[LANES], bool s16, size_t first, vector values[STEP])
{
    if (!s16) {
        load_columns(rows, first * sizeof(float), values);
        load_columns(rows, (first + QUAD) * sizeof(float), values + QUAD);
        return;
    }
    vector pairs[QUAD];
    load_columns(rows, first * sizeof(int16_t), pairs);
    UNROLL
    for (size_t i = 0; i < QUAD; i++) {
        vector_bits words = (vector_bits)pairs[i];
        values[2 * i] = __builtin_convertvector((vector_int)(words << 16), vector);
        values[2 * i + 1] = __builtin_convertvector((vector_int)(words & 0xffff0000), vector);
    }
}

INLINE float sample_at(const char *row, bool s16, size_t index)
{
    return s16 ? (float)((const int16_t *)row)[index] * 0x1p-15F : ((const float *)row)[index];
}

static vector fetch_one(const char *const rows[LANES], bool s16, size_t index)
{
    vector value = {0};
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = sample_at(rows[lane], s16, index);
    return value;
}

/* Transposes the frames into place. If `plain` it also windows them; otherwise it leaves them for
 * filter_tile(), and returns their means. */
INLINE vector transpose_frames(const bfly_tile *tile, const char *const found[LANES], bool s16,
                               bool plain, const uint32_t *places, vector *target)
{
    const char *rows[LANES]; /* a copy that the stores cannot alias stays in registers */
    memcpy(rows, found, sizeof rows);
    const float *window = s16 ? tile->program->s16_window : tile->plan->window;
    size_t length = (size_t)tile->plan->settings.win;
    running_sum sum = {0};
    lookahead ahead = look_ahead(tile);

    size_t first = 0;
    for (; first + STEP <= length; first += STEP) {
        UNROLL
        for (int i = 0; i < PREFETCHES_PER_STEP; i++, ahead.next += ahead.stride)
            prefetch(ahead.next);
        vector x[STEP];
        fetch_step(rows, s16, first, x);
        UNROLL
        for (size_t i = 0; i < STEP; i++) {
            if (plain)
                x[i] *= window[first + i];
            else if (s16)
                x[i] *= BFLY_S16_WORD_SCALE;
            *vector_at(target, places[first + i]) = x[i];
        }
        add_step_to_sum(&sum, x);
    }
    for (; first < length; first++) {
        vector x = fetch_one(found, s16, first);
        *vector_at(target, places[first]) = plain ? x * tile->plan->window[first] : x;
        add_to_sum(&sum, x);
    }
    vector means = {0};
    for (int lane = 0; !plain && lane < LANES; lane++)
        means[lane] = (float)(sum_of_lane(sum, lane) / (double)length);
    return means;
}

static float frame_preemphasis(const bfly_settings *settings)
{
    return settings->preemphasis_span == BFLY_SPAN_FRAME ? (float)settings->preemphasis : 0;
}

static bool is_plain(const bfly_settings *settings)
{
    return settings->detrend == BFLY_DETREND_NONE && frame_preemphasis(settings) == 0;
}

static void filter_tile(const bfly_plan *plan, vector mean, const uint32_t *places, vector *target)
{
    if (plan->settings.detrend == BFLY_DETREND_NONE)
        mean = vector_of(0);
    const float *window = plan->window;
    size_t length = (size_t)plan->settings.win;
    vector preemphasis = vector_of(frame_preemphasis(&plan->settings));
    vector previous = *vector_at(target, places[0]) - mean;
#pragma GCC unroll 4
    for (size_t i = 0; i < length; i++) {
        vector *value = vector_at(target, places[i]);
        vector current = *value - mean;
        *value = vector_fnma(preemphasis, previous, current) * window[i];
        previous = current;
    }
}

static void clear_places(const uint32_t *places, int32_t count, vector *target)
{
#pragma GCC unroll 4
    for (int32_t i = 0; i < count; i++)
        *vector_at(target, places[i]) = vector_of(0);
}

void bfly_load_tile(const bfly_tile *tile, bfly_part part, const uint32_t *places, vector *target)
{
    const bfly_settings *settings = &tile->plan->settings;
    int32_t offset = bfly_window_offset(settings);
    clear_places(places, offset, target);
    places += offset;
    clear_places(places + settings->win, settings->n_fft - offset - settings->win, target);

    const char *rows[LANES];
    bool s16 = find_rows(tile, part, rows);
    if (!is_plain(settings)) {
        vector mean = s16 ? transpose_frames(tile, rows, true, false, places, target)
                          : transpose_frames(tile, rows, false, false, places, target);
        filter_tile(tile->plan, mean, places, target);
    } else if (s16) {
        transpose_frames(tile, rows, true, true, places, target);
    } else {
        transpose_frames(tile, rows, false, true, places, target);
    }
}

static float row_mean(const float *samples, size_t length)
{
    running_sum sum = {0};
    vector x[STEP];
    size_t i = 0;
    while (i + (size_t)STEP * LANES <= length) {
        UNROLL
        for (int part = 0; part < STEP; part++, i += LANES)
            x[part] = vector_load(samples + i);
        add_step_to_sum(&sum, x);
    }
    double total = 0;
    for (; i < length; i++)
        total += samples[i];
    for (int lane = 0; lane < LANES; lane++)
        total += sum_of_lane(sum, lane);
    return (float)(total / (double)length);
}

static void filter_row(const bfly_plan *plan, const float *samples, float *restrict row)
{
    const float *window = plan->window;
    size_t length = (size_t)plan->settings.win;
    float mean = plan->settings.detrend == BFLY_DETREND_MEAN ? row_mean(samples, length) : 0;
    float preemphasis = frame_preemphasis(&plan->settings);
    row[0] = ((samples[0] - mean) - preemphasis * (samples[0] - mean)) * window[0];
    for (size_t i = 1; i < length; i++)
        row[i] = ((samples[i] - mean) - preemphasis * (samples[i - 1] - mean)) * window[i];
}

INLINE void window_row(const bfly_plan *plan, const char *samples, bool s16, float *restrict row)
{
    const float *window = plan->window;
    size_t length = (size_t)plan->settings.win;
    for (size_t i = 0; i < length; i++)
        row[i] = sample_at(samples, s16, i) * window[i];
}

void bfly_load_row(const bfly_tile *tile, int lane, bfly_part part, float *row)
{
    const bfly_settings *settings = &tile->plan->settings;
    int32_t offset = bfly_window_offset(settings);
    memset(row, 0, (size_t)offset * sizeof *row);
    row += offset;
    memset(row + settings->win, 0,
           (size_t)(settings->n_fft - offset - settings->win) * sizeof *row);

    const char *samples = find_in_place(settings, &tile->lanes[lane]);
    bool s16 = tile->lanes[lane].task->signal.format == BFLY_S16;
    if (samples && s16 && is_plain(settings)) {
        window_row(tile->plan, samples, true, row);
        return;
    }
    if (!samples || s16) {
        float *staged = tile_area(tile, BFLY_AREA_STAGED);
        stage(settings, &tile->lanes[lane], part, settings->win, staged);
        samples = (const char *)staged;
    }
    if (is_plain(settings))
        window_row(tile->plan, samples, false, row);
    else
        filter_row(tile->plan, (const float *)samples, row);
}
