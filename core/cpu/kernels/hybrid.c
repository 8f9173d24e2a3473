/* The FFT of exact.c, arranged for the powers of two from 256 to 2,048 so that it needs fewer
 * shuffles and less of the cache. The arithmetic is the same, and so are the bits.
 *
 * It starts as wide.c does. A frame read as vectors is one interleaved sequence in each lane, and
 * plain loads take those through all but the last two passes. That leaves each frame as a few
 * blocks, with one spectrum in each lane of a block. The next pass transposes the quads of several
 * frames as it loads them, which makes them a strip. The last transposes four strips into a tile.
 *
 * A spectrum of m points is kept in halfcomplex order: the real part of bin k in vector k, and the
 * imaginary part in vector m - k. The results of every column then belong where its inputs were.
 * So do the powers, which end up in order in the first half of the work area. */
#include "core/cpu/kernels/columns.h"
#include "core/cpu/kernels/transforms.h"

enum {
    LEAF = 16, /* points */
    LEAF_BINS = LEAF / 2 + 1,
    MAX_RADIX = 8,
};

/* A frame, and how its leaves read it. */
typedef struct frame {
    /* Constants at the call. */
    int size;
    points_kind kind; /* FRAME_POINTS, SHORT_POINTS or FILTERED_POINTS */
    bool centred;     /* whether a short frame's padding is on both sides */

    const float *samples, *window;
    float mean, emphasis;
} frame;

/* The points of each spectrum that the next-to-last pass merges. */
INLINE int block_length(int size)
{
    return size <= 512 ? LEAF : size / (QUAD * QUAD);
}

INLINE int blocks_per_frame(int size)
{
    return size / (LANES * block_length(size));
}

INLINE vector *strip_at(vector *work, int size, size_t strip)
{
    return work + strip * (size_t)(size / QUAD) + strip / 2 * BFLY_HALFCOMPLEX_GAP;
}

/* Block `index` of the frame in `lane`. The frames of a strip take turns. */
INLINE vector *block_at(vector *work, int size, size_t lane, int index)
{
    size_t turn = (size_t)index * STRIP_FRAMES + lane / QUAD;
    return strip_at(work, size, lane % QUAD) + turn * (size_t)block_length(size);
}

/* Brings `count` vectors into the L1 cache, and returns what follows them. */
INLINE vector *prefetch_vectors(vector *first, int count)
{
    UNROLL
    for (int i = 0; i < count; i++)
        prefetch_to_write(first++);
    return first;
}

INLINE void run_leaf(frame source, int leaf, complex_vector bins[LEAF_BINS], bfly_lookahead *ahead)
{
    int count = bfly_short_window(source.size);
    const char *row = (const char *)source.samples;
    points x = {
        source.kind,
        &row,
        .offset = (size_t)leaf * sizeof(vector),
        .stride = (size_t)source.size / LEAF * sizeof(float),
        .window = source.window + (ptrdiff_t)leaf * LEAF * LANES,
        .first = leaf * LANES - (source.centred ? (source.size - count) / 2 : 0),
        .count = count,
        .mean = source.mean,
        .emphasis = source.emphasis,
    };
    prefetch_step(ahead);
    prefetch_step(ahead);
    real_dft16(x, bins);
}

/* Into the spectrum of `length` points at `block`. */
INLINE void store_halfcomplex(vector *block, int length, int bin, complex_vector value)
{
    block[bin] = value.re;
    if (2 * bin % length != 0)
        block[length - bin] = value.im;
}

INLINE void store_leaf(frame source, int leaf, vector *block, bfly_lookahead *ahead)
{
    complex_vector bins[LEAF_BINS];
    run_leaf(source, leaf, bins, ahead);
    /* In the order that they are finished, which frees their registers soonest. */
    static const int order[LEAF_BINS] = {4, 0, 8, 2, 6, 1, 7, 3, 5};
    UNROLL
    for (int i = 0; i < LEAF_BINS; i++)
        store_halfcomplex(block, LEAF, order[i], bins[order[i]]);
}

/* The functions below merge `radix` spectra of `length` points into `block`. If they transpose,
 * those spectra are the blocks of a strip's frames. */

INLINE void merge_real_columns(int radix, int length, const bfly_fft_pass *pass, complex_vector *dc,
                               complex_vector *nyquist, size_t stride, vector *block)
{
    run_dc_column(radix, dc, stride);
    UNROLL
    for (int i = 0; i <= radix / 2; i++)
        store_halfcomplex(block, radix * length, i * length, *at(dc, i, stride));
    run_nyquist_column(radix, nyquist, stride, pass->twiddles + radix - 1);
    UNROLL
    for (int i = 0; i < radix / 2; i++)
        store_halfcomplex(block, radix * length, i * length + length / 2, *at(nyquist, i, stride));
}

INLINE void run_real_columns(int radix, int length, bool transposes, const bfly_fft_pass *pass,
                             vector *block)
{
    column_inputs x = {.stride = (size_t)length * sizeof *block, .transposes = transposes};
    complex_vector dc[MAX_RADIX], nyquist[MAX_RADIX];
    UNROLL
    for (int i = 0; i < radix; i++) {
        dc[i].re = input_part(x, block, i);
        nyquist[i].re = input_part(x, block + length / 2, i);
    }
    merge_real_columns(radix, length, pass, dc, nyquist, sizeof *dc, block);
}

INLINE void merge_column(int radix, column_inputs x, const bfly_complex *twiddles, vector *re,
                         vector *im)
{
    complex_vector results[MAX_RADIX];
    twiddled_dft(radix, x, twiddles, results);
    UNROLL
    for (ptrdiff_t i = 0; i < radix; i++) {
        re[i * LEAF] = results[i].re;
        im[(radix - 1 - i) * LEAF] = results[i].im;
    }
}

/* The first pass, in place. With each column it fetches `count` more vectors from `next`, or, if it
 * transposes, more samples. */
INLINE void merge_leaves(int radix, bool transposes, const bfly_fft_pass *pass, vector *block,
                         vector *next, int count, bfly_lookahead *ahead)
{
    run_real_columns(radix, LEAF, transposes, pass, block);
    const bfly_complex *twiddles = pass->twiddles + (ptrdiff_t)2 * (radix - 1);
#pragma GCC unroll 1
    for (vector *re = block + 1, *im = block + LEAF - 1; re < im; re++, im--) {
        next = prefetch_vectors(next, count);
        prefetch_steps(ahead, transposes ? radix / 4 : 0);
        merge_column(radix, (column_inputs){re, im, LEAF * sizeof *block, transposes}, twiddles, re,
                     im);
        twiddles += radix - 1;
    }
}

/* Block `index` of a frame, from four leaves. With 32 registers, some of those stay in them. */
INLINE void run_four_leaves(const bfly_fft_pass *pass, frame source, int index, vector *block,
                            bfly_lookahead *ahead)
{
    complex_vector leaves[4][LEAF_BINS];
    UNROLL
    for (int i = 0; i < 4; i++)
        run_leaf(source, index + i * blocks_per_frame(source.size), leaves[i], ahead);
    merge_real_columns(4, LEAF, pass, *leaves, *leaves + LEAF / 2, sizeof *leaves, block);
    UNROLL
    for (ptrdiff_t bin = 1; bin < LEAF / 2; bin++)
        merge_column(4, inputs_at(*leaves + bin, sizeof *leaves), pass->twiddles + 3 * (bin + 1),
                     block + bin, block + LEAF - bin);
}

/* The same from any number of leaves, which are stored first. With 16 lanes those stores would wait
 * for the L2 cache, so the 128 vectors of the `next` block are fetched meanwhile. */
INLINE void run_stored_leaves(const bfly_fft_pass *pass, frame source, int index, vector *block,
                              vector *next, bfly_lookahead *ahead)
{
    int count = block_length(source.size) / LEAF;
#pragma GCC unroll 1
    for (int i = 0; i < count; i++) {
        next = prefetch_vectors(next, LANES == 16 ? 4 : 0);
        store_leaf(source, index + i * blocks_per_frame(source.size), block + (ptrdiff_t)i * LEAF,
                   ahead);
    }
    merge_leaves(count, false, pass, block, next, LANES == 16 ? 14 : 0, ahead);
}

/* From a frame's samples to its blocks. */
INLINE void run_frame(const bfly_fft_pass *pass, frame source, size_t lane, vector *work,
                      bfly_lookahead *ahead)
{
    int size = source.size;
    int count = blocks_per_frame(size);
    if (source.kind != FRAME_POINTS) {
        /* Each leaf has its own padding, so each needs its own code. */
        UNROLL
        for (int i = 0; i < count; i++)
            store_leaf(source, i, block_at(work, size, lane, i), ahead);
        return;
    }
#pragma GCC unroll 1
    for (int i = 0; i < count; i++) {
        vector *block = block_at(work, size, lane, i);
        if (size <= 512)
            store_leaf(source, i, block, ahead);
        else if (size == 1024 && LANES == 16)
            run_four_leaves(pass, source, i, block, ahead);
        else
            run_stored_leaves(pass, source, i, block, block_at(work, size, (lane + 1) % LANES, i),
                              ahead);
    }
}

INLINE void run_frames(frame source, const bfly_tile *tile, const strip_source *frames,
                       vector *work, bfly_lookahead *ahead)
{
    const bfly_cpu_program *program = tile->program;
    const bfly_fft_pass first_pass = program->fft.passes[0]; /* the stores cannot alias a copy */
    bool filters_rows = program->filtered_rows > 0;
    source.window = program->window;
    source.emphasis = bfly_frame_preemphasis(&tile->plan->settings);
    bfly_lookahead lookahead = *ahead;
#pragma GCC unroll 1
    for (size_t lane = 0; lane < LANES; lane++) {
        source.samples = frames->samples[lane];
        if (source.kind == FILTERED_POINTS)
            source.mean = frames->means[lane];
        else if (filters_rows)
            source.samples = bfly_filter_frame(tile, source.samples, frames->means[lane], 0);
        run_frame(&first_pass, source, lane, work, &lookahead);
    }
    *ahead = lookahead;
}

/* At 256 and 512, from the samples to the strips. */
INLINE void run_short_frames(int size, const bfly_tile *tile, const strip_source *frames,
                             vector *work, bfly_lookahead *ahead)
{
    const bfly_cpu_program *program = tile->program;
    if (!program->skips_padding)
        run_frames((frame){size, .kind = FRAME_POINTS}, tile, frames, work, ahead);
    else if (program->filters_in_leaves)
        run_frames((frame){size, .kind = FILTERED_POINTS}, tile, frames, work, ahead);
    else if (tile->plan->settings.align == BFLY_ALIGN_CENTRE)
        run_frames((frame){size, SHORT_POINTS, .centred = true}, tile, frames, work, ahead);
    else
        run_frames((frame){size, .kind = SHORT_POINTS}, tile, frames, work, ahead);
    bfly_lookahead lookahead = *ahead;
#pragma GCC unroll 1
    for (size_t strip = 0; strip < QUAD; strip++)
        merge_leaves(size / (QUAD * LEAF), true, program->fft.passes, strip_at(work, size, strip),
                     NULL, 0, &lookahead);
    *ahead = lookahead;
}

/* At 1,024 and 2,048, only the real columns become strips here. */
INLINE void run_long_frames(int size, const bfly_tile *tile, const strip_source *frames,
                            vector *work, bfly_lookahead *ahead)
{
    run_frames((frame){size, .kind = FRAME_POINTS}, tile, frames, work, ahead);
#pragma GCC unroll 1
    for (size_t strip = 0; strip < QUAD; strip++)
        run_real_columns(QUAD, block_length(size), true, &tile->program->fft.passes[1],
                         strip_at(work, size, strip));
}

/* The last pass, as it moves through its tables. */
typedef struct last_pass {
    const bfly_complex *twiddles;
    const bfly_correction *corrections;
    vector *bins;
    float epsilon;
    bfly_lookahead ahead;
} last_pass;

/* `column` has each strip's value at `place`. The last two results are at or past Nyquist, and go
 * to their mirrors. */
INLINE void finish_column(destination to, int size, last_pass *last, size_t place,
                          complex_vector *column, size_t stride)
{
    complex_vector transposed[QUAD], results[QUAD];
    prefetch_step(&last->ahead);
    transpose_strips(column, stride, transposed);
    twiddled_dft(QUAD, inputs_at(transposed, sizeof *transposed), last->twiddles, results);
    last->twiddles += QUAD - 1;

    size_t quarter = (size_t)size / QUAD * LANES;
    size_t mirror = quarter - place;
    size_t places[QUAD] = {place, quarter + place, quarter + mirror, mirror};
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        if (to == TO_MAGNITUDES)
            *vector_at(last->bins, places[i]) = magnitude_of(results[i], last->epsilon);
        else
            store_bin(to, results[i], last->corrections++, places[i], last->bins);
    }
}

/* Takes the columns from `first` to `end` from the strips. The real ones have no imaginary part
 * stored, and can only be among them if `has_real`. */
INLINE void finish_strips(destination to, bool has_real, int size, const uint32_t *first,
                          const uint32_t *end, vector *work, last_pass *last)
{
    size_t strip_floats = (size_t)size / QUAD * LANES;
#pragma GCC unroll 1
    for (const uint32_t *place = first; place < end; place++) {
        bool real = has_real && (*place == 0 || 2 * (size_t)*place == strip_floats);
        complex_vector column[QUAD];
        UNROLL
        for (size_t i = 0; i < QUAD; i++) {
            vector *strip = strip_at(work, size, i);
            column[i].re = *vector_at(strip, *place);
            column[i].im = real ? vector_of(0) : *vector_at(strip, strip_floats - *place);
        }
        finish_column(to, size, last, *place, column, sizeof *column);
    }
}

/* The complex columns of the last two passes, each from the frames to the bins in one go. That
 * saves a trip to the L2 cache. */
INLINE void finish_frames(destination to, int size, const bfly_fft_pass *pass, vector *work,
                          last_pass *last)
{
    size_t length = (size_t)block_length(size);
    const bfly_complex *twiddles = pass->twiddles + (ptrdiff_t)2 * (QUAD - 1);
    const uint32_t *end = pass->columns + pass->column_count;
#pragma GCC unroll 1
    for (const uint32_t *next = pass->columns + 2; next < end; next++, twiddles += QUAD - 1) {
        size_t place = *next;
        vector *re = vector_at(work, place);
        vector *im = vector_at(work, length * LANES - place);
        complex_vector results[QUAD][QUAD];
        UNROLL
        for (size_t strip = 0; strip < QUAD; strip++) {
            column_inputs x = {strip_at(re, size, strip), strip_at(im, size, strip),
                               length * sizeof *work, true};
            twiddled_dft(QUAD, x, twiddles, results[strip]);
        }
        UNROLL
        for (size_t i = 0; i < QUAD; i++)
            finish_column(to, size, last, place + i * length * LANES, *results + i,
                          sizeof *results);
    }
}

INLINE vector *run_last_passes(destination to, const bfly_tile *tile, vector *work,
                               bfly_lookahead ahead)
{
    const bfly_fft_tables *fft = &tile->program->fft;
    const bfly_fft_pass *pass = &fft->passes[fft->pass_count - 1];
    int size = fft->size;
    last_pass last = {
        .twiddles = pass->twiddles,
        .corrections = fft->corrections,
        .bins = to == TO_COMPLEX_BINS ? tile_area(tile, BFLY_AREA_BINS) : work,
        .epsilon = (float)tile->plan->settings.magnitude_epsilon,
        .ahead = ahead,
    };
    /* The first ones came from the real columns of the pass before. */
    const uint32_t *rest = pass->columns + pass[-1].radix + 1;
    finish_strips(to, true, size, pass->columns, rest, work, &last);
    if (size == 2048)
        finish_frames(to, 2048, pass - 1, work, &last);
    else if (size == 1024)
        finish_frames(to, 1024, pass - 1, work, &last);
    else if (size == 256)
        finish_strips(to, false, 256, rest, pass->columns + pass->column_count, work, &last);
    else
        finish_strips(to, false, 512, rest, pass->columns + pass->column_count, work, &last);
    return last.bins;
}

static void run_first_passes(const bfly_tile *tile, bfly_part part, vector *work,
                             bfly_lookahead *ahead)
{
    int32_t size = tile->program->fft.size;
    strip_source frames;
    find_strips(tile, part, &frames);
    if (size == 256)
        run_short_frames(256, tile, &frames, work, ahead);
    else if (size == 512)
        run_short_frames(512, tile, &frames, work, ahead);
    else if (size == 1024)
        run_long_frames(1024, tile, &frames, work, ahead);
    else
        run_long_frames(2048, tile, &frames, work, ahead);
}

/* Two steps for each leaf, one for each column of the last pass, and one for every four complex
 * inputs that merge_leaves() transposes. */
static size_t prefetch_step_count(size_t size)
{
    size_t merged_inputs = size <= 512 ? (LEAF / 2 - 1) * (size / LEAF) : 0;
    return 2 * (size / LEAF) + size / QUAD / 2 + merged_inputs / 4;
}

vector *bfly_hybrid_tile(bfly_tile *tile, bfly_part part)
{
    bfly_lookahead ahead =
        bfly_look_ahead(tile, prefetch_step_count((size_t)tile->program->fft.size));
    vector *work = tile_area(tile, BFLY_AREA_WORK);
    run_first_passes(tile, part, work, &ahead);

    destination to = last_destination(tile);
    if (to == TO_POWERS)
        return run_last_passes(TO_POWERS, tile, work, ahead);
    if (to == TO_MAGNITUDES)
        return run_last_passes(TO_MAGNITUDES, tile, work, ahead);
    if (to == TO_CORRECTED_POWERS)
        return run_last_passes(TO_CORRECTED_POWERS, tile, work, ahead);
    return run_last_passes(TO_COMPLEX_BINS, tile, work, ahead);
}
