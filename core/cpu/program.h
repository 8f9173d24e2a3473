/* A plan, compiled for the CPU: which transform runs, its tables, and the scratch memory that it
 * needs. Immutable, so any number of threads may run it, each with its own scratch. */
#ifndef BFLY_CORE_CPU_PROGRAM_H
#define BFLY_CORE_CPU_PROGRAM_H

#include "core/backend.h"
#include "core/cpu/bluestein_tables.h"
#include "core/cpu/dense_tables.h"
#include "core/cpu/fft_tables.h"
#include "core/cpu/resampling.h"
#include "core/cpu/row_transforms.h"
#include "core/cpu/schedule.h"

enum {
    BFLY_MEL_BAND_ROWS = 4
};

typedef enum bfly_transform {
    /* These take a tile: one frame in each vector lane. */
    BFLY_TRANSFORM_EXACT,
    BFLY_TRANSFORM_HYBRID, /* the same, at the usual powers of two */
    BFLY_TRANSFORM_DENSE,
    BFLY_TRANSFORM_BUTTERFLY,
    /* These take one frame at a time, as a row. */
    BFLY_TRANSFORM_WIDE,
    BFLY_TRANSFORM_NATIVE,    /* any size, by the device's row transforms */
    BFLY_TRANSFORM_BLUESTEIN, /* any size, where it has none */
} bfly_transform;

/* The parts of the scratch memory. */
typedef enum bfly_area {
    BFLY_AREA_WORK,        /* the transform's own; HYBRID also leaves powers and magnitudes there */
    BFLY_AREA_BINS,        /* spectra as a tile, and before them any input that needs room */
    BFLY_AREA_MELS,        /* mel frames as a tile */
    BFLY_AREA_STAGED,      /* samples that cannot be read where they lie */
    BFLY_AREA_FILTERED,    /* frames that were detrended, pre-emphasised or padded */
    BFLY_AREA_FRAME,       /* NATIVE's windowed frame, or the spectra of WIDE's lanes */
    BFLY_AREA_CONVOLUTION, /* BLUESTEIN's own rows */
    BFLY_AREA_ROWS,        /* spectra as rows, on their way to an output */
    BFLY_AREA_SPARE, /* a row: for idle lanes to write to, or a row transform's complex bins */
    BFLY_AREA_SUMS,  /* Welch's sums for the whole task in progress */
    BFLY_AREA_COUNT,
} bfly_area;

/* Neighbouring mel rows, padded with zero weights to one length so that they share a loop. */
typedef struct bfly_mel_band {
    uint32_t first_places[BFLY_MEL_BAND_ROWS]; /* each row's first bin, times the number of lanes */
    int32_t length;
} bfly_mel_band;

typedef struct bfly_cpu_program {
    bfly_program base;
    bfly_transform transform;
    int32_t tile_frames;         /* frames that go through the pipeline together */
    bool uses_bank, sums_powers; /* the outputs' traits, at hand for each frame */
    bool complex_bins;           /* the transform gives (re, im) pairs, not powers */
    bool gives_magnitudes;       /* it gives the square roots of the powers, for the mel bank */
    bool mirrors;                /* it gives half of a spectrum that is wanted whole */
    int32_t bin_count;           /* that it gives */
    size_t row_stride;           /* floats from one row of BFLY_AREA_ROWS to the next */
    int32_t frame_floats;        /* of the output */

    bool skips_padding;     /* the leaves read only `win` samples, and take the rest as zeros */
    bool filters_in_leaves; /* they also filter those, so that no row is needed */
    int32_t filter_offset;  /* where a filtered row has its first sample */
    int32_t filtered_rows;  /* of BFLY_AREA_FILTERED; none if no frame is filtered as a row */
    float *window;          /* padded to n_fft; in the order that any leaves read it */

    bfly_fft_tables fft;             /* EXACT, HYBRID, WIDE and BLUESTEIN */
    float *lane_twiddles;            /* WIDE and BLUESTEIN */
    bfly_dense_tables dense;         /* DENSE */
    bfly_schedule schedule;          /* BUTTERFLY */
    bfly_bluestein_tables bluestein; /* BLUESTEIN */
    void *native;                    /* NATIVE: one of these */
    const bfly_row_transforms *row_transforms;

    int32_t band_count;
    bfly_mel_band *bands;
    float *band_weights; /* [band][bin][row] */

    /* Where the output is audio, these do the transforms, with BFLY_AREA_WORK as their scratch.
     * BFLY_AREA_FRAME is then the decoder's input, and BFLY_AREA_ROWS the output of either. */
    struct bfly_cpu_program *encoder, *decoder;

    size_t areas[BFLY_AREA_COUNT + 1]; /* byte offsets; the last is the size of the scratch */
    bfly_arena tables;
} bfly_cpu_program;

/* `scratch` starts on a cache line. */
typedef void bfly_kernel(const bfly_cpu_program *program, char *scratch, bfly_task *tasks,
                         size_t task_count);

/* The kernels, as compiled for one instruction set. */
typedef struct bfly_kernels {
    int32_t lanes;
    bfly_kernel *run;
    bfly_resampling_kernel *resample;
} bfly_kernels;

/* `row_transforms` may be NULL. */
bfly_status bfly_cpu_program_create(const bfly_plan *plan, int32_t lanes,
                                    const bfly_row_transforms *row_transforms,
                                    bfly_cpu_program **program, bfly_error *error);

void bfly_cpu_program_destroy(bfly_cpu_program *program);

static inline bool bfly_takes_rows(const bfly_cpu_program *program)
{
    return program->transform >= BFLY_TRANSFORM_WIDE;
}

/* Most speech models pad 25 ms to 32 ms. This is their `win`. */
static inline int32_t bfly_short_window(int32_t size)
{
    return size / 32 * 25;
}

/* The wide transform takes the bins of its inner FFT a vector at a time, from bin `block * lanes`.
 * The last block steps back so as to end on the last bin. */
static inline int32_t bfly_wide_block_count(const bfly_fft_tables *inner, int32_t lanes)
{
    return inner->size / 2 / lanes + 1;
}

static inline int32_t bfly_wide_first_bin(const bfly_fft_tables *inner, int32_t lanes,
                                          int32_t block)
{
    return BFLY_MIN(block * lanes, inner->size / 2 + 1 - lanes);
}

#endif
