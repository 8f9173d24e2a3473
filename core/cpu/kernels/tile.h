/* A tile is the frames that go through the pipeline together, one in each vector lane. Frames never
 * mix, so a frame's bits do not depend on its neighbours, and these may belong to any task.
 *
 * Data "as a tile" is an array of vectors; "as rows" it is one array of floats per frame.
 * A tile belongs to one thread. Nothing here allocates, locks or calls the system. */
#ifndef BFLY_CORE_CPU_KERNELS_TILE_H
#define BFLY_CORE_CPU_KERNELS_TILE_H

#include "core/cpu/program.h"
#include "core/cpu/vector/vector.h"

enum {
    PREFETCHES_PER_STEP = (LANES + 7) / 8,
};

typedef struct bfly_lane {
    bfly_task *task;
    int64_t index; /* of the frame, within the task */
    int64_t start; /* its first sample, within the clip */
} bfly_lane;

typedef struct bfly_tile {
    vector witness; /* of samples and results: see vector_witness() */
    const bfly_cpu_program *program;
    const bfly_plan *plan;
    char *scratch;
    bool complex_input; /* true of every lane, or of none */
    int count;          /* lanes in use */
    bfly_lane lanes[LANES];
} bfly_tile;

/* Complex input goes through the real-input stages one part at a time. */
typedef enum bfly_part {
    BFLY_REAL_PART,
    BFLY_IMAGINARY_PART,
} bfly_part;

/* Whether every lane is in use, by neighbouring frames. */
INLINE bool is_one_task(const bfly_tile *tile)
{
    return tile->count == LANES && tile->lanes[0].task == tile->lanes[LANES - 1].task;
}

INLINE void *tile_area(const bfly_tile *tile, bfly_area area)
{
    return tile->scratch + tile->program->areas[area];
}

/* Tables count places in floats, since an x86 address cannot scale by the size of a vector. */
INLINE vector *vector_at(void *base, size_t place)
{
    return (vector *)((float *)base + place);
}

/* Takes the line from the core that last read it. */
INLINE void prefetch_to_write(void *address)
{
    __builtin_prefetch(address, 1);
}

/* The samples that the next tile will add if it carries on from this one's last frame. The
 * processor's own prefetcher does not follow many overlapping streams, and a burst of requests
 * would stall it, so they are spread evenly over the loops of the transform. */
typedef struct bfly_lookahead {
    const char *next;
    size_t stride; /* bytes that one request is to cover */
} bfly_lookahead;

INLINE void prefetch_step(bfly_lookahead *ahead)
{
    UNROLL
    for (int i = 0; i < PREFETCHES_PER_STEP; i++, ahead->next += ahead->stride)
        __builtin_prefetch(ahead->next);
}

INLINE void prefetch_steps(bfly_lookahead *ahead, int count)
{
    UNROLL
    for (int i = 0; i < count; i++)
        prefetch_step(ahead);
}

/* For a leaf of a strip. Eight of its points take about as long as a column, which has one step. */
INLINE int steps_per_leaf(int leaf_size)
{
    return leaf_size / 8;
}

INLINE complex_vector complex_of(bfly_complex value)
{
    return (complex_vector){vector_of(value.re), vector_of(value.im)};
}

INLINE complex_vector complex_correct(complex_vector value, const bfly_correction *correction)
{
    complex_vector gain = complex_of(correction->gain);
    complex_vector bias = complex_of(correction->bias);
    return (complex_vector){vector_fma(value.re, gain.re, bias.re),
                            vector_fma(value.im, gain.im, bias.im)};
}

#define bfly_find_samples BFLY_PER_ISA(bfly_find_samples)
#define bfly_clear_padding BFLY_PER_ISA(bfly_clear_padding)
#define bfly_frame_means BFLY_PER_ISA(bfly_frame_means)
#define bfly_filter_frame BFLY_PER_ISA(bfly_filter_frame)
#define bfly_look_ahead BFLY_PER_ISA(bfly_look_ahead)
#define bfly_leaves_of_vectors BFLY_PER_ISA(bfly_leaves_of_vectors)
#define bfly_leaves_of_frame BFLY_PER_ISA(bfly_leaves_of_frame)
#define bfly_leaves_of_strip BFLY_PER_ISA(bfly_leaves_of_strip)
#define bfly_load_tile BFLY_PER_ISA(bfly_load_tile)
#define bfly_load_frame BFLY_PER_ISA(bfly_load_frame)
#define bfly_mel_tile BFLY_PER_ISA(bfly_mel_tile)
#define bfly_tile_to_rows BFLY_PER_ISA(bfly_tile_to_rows)
#define bfly_rows_to_tile BFLY_PER_ISA(bfly_rows_to_tile)
#define bfly_row_correct BFLY_PER_ISA(bfly_row_correct)
#define bfly_row_power BFLY_PER_ISA(bfly_row_power)
#define bfly_row_is_finite BFLY_PER_ISA(bfly_row_is_finite)
#define bfly_row_mirror BFLY_PER_ISA(bfly_row_mirror)
#define bfly_row_finish BFLY_PER_ISA(bfly_row_finish)

/* load.c */

/* Points at each lane's `win` samples, as floats. Idle lanes repeat the first. */
void bfly_find_samples(const bfly_tile *tile, bfly_part part, const float *samples[LANES]);

/* For loops that will call prefetch_step() about `step_count` times. */
bfly_lookahead bfly_look_ahead(const bfly_tile *tile, size_t step_count);

/* Finds, filters and windows the frames. Value i of a tile goes to target[i] or, if there are
 * `places`, to vector_at(target, places[i]). Those must be in bit-reversed order. */
void bfly_load_tile(const bfly_tile *tile, bfly_part part, const uint32_t *places, vector *target);

/* Finds and filters one lane's frame. */
const float *bfly_load_frame(const bfly_tile *tile, int lane, bfly_part part);

/* filter.c */

/* Once for a batch, since nothing else writes there. */
void bfly_clear_padding(const bfly_tile *tile);

/* For the first `count` lanes, what detrending takes from their `win` samples. */
void bfly_frame_means(const bfly_tile *tile, const float *const *samples, int count,
                      float means[LANES]);

/* From `win` samples to n_fft values: less `mean`, pre-emphasised and padded with zeros, but not
 * windowed. Where that changes anything, the result lies in row `row` of BFLY_AREA_FILTERED.
 * If the program `skips_padding`, the result is only the `win` values. */
const float *bfly_filter_frame(const bfly_tile *tile, const float *samples, float mean, int row);

/* leaves.c: these write each leaf's bins to its place in `work`. */

void bfly_leaves_of_vectors(const bfly_fft_tables *fft, const vector *samples,
                            complex_vector *work);
void bfly_leaves_of_frame(const bfly_fft_tables *fft, const float *window, const float *frame,
                          complex_vector *work);
void bfly_leaves_of_strip(const bfly_cpu_program *program, const char *const frames[LANES],
                          complex_vector *work, bfly_lookahead *ahead);

/* mel.c: from powers, which are overwritten, to mel frames as a tile. Meanwhile it fetches
 * the `outputs` that they will go to, or those of the next tile. */
const vector *bfly_mel_tile(bfly_tile *tile, vector *powers, float *const outputs[LANES]);

/* rows.c */

void bfly_tile_to_rows(const vector *values, size_t count, float *const rows[LANES]);

/* Reads and writes up to a multiple of QUAD values. */
void bfly_rows_to_tile(float *const rows[LANES], size_t count, vector *values);

void bfly_row_correct(const bfly_plan *plan, bfly_complex *bins);
void bfly_row_power(const bfly_complex *bins, size_t count, float *powers);
bool bfly_row_is_finite(const float *row, size_t count);

/* All n_fft bins in the plan's direction, from the half spectra of a row's two parts.
 * `of_imaginary` is NULL for a real row. */
void bfly_row_mirror(const bfly_plan *plan, const bfly_complex *of_real,
                     const bfly_complex *of_imaginary, bfly_complex *bins);

/* Takes a lane's bins through Welch's sums and the magnitude, in place, and checks them. */
void bfly_row_finish(const bfly_tile *tile, const bfly_lane *lane, float *row);

#endif
