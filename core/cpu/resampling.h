/* The kernel that resamples, as core/frontend/polyphase.c uses it. */
#ifndef BFLY_CORE_CPU_RESAMPLING_H
#define BFLY_CORE_CPU_RESAMPLING_H

#include <stdint.h>

enum {
    BFLY_ROW_OUTPUTS = 16,
    BFLY_TILE_ROWS = 8,
    BFLY_SPAN_STEP = 4,
};

/* out[r][i] is the sum, over k below `span` and in that order, of taps[r][k][i] x in[r][k]. Rows
 * that have the same taps are adjacent, and a tile of one such run is the fastest. */
typedef struct bfly_resampling_tile {
    const float *taps[BFLY_TILE_ROWS]; /* [span][BFLY_ROW_OUTPUTS] */
    const float *in[BFLY_TILE_ROWS];
    float *out[BFLY_TILE_ROWS];
    int32_t row_count; /* the others repeat a row, and may be computed too */
    int32_t span;      /* a multiple of BFLY_SPAN_STEP */
    const char *ahead; /* a cache line from here is fetched at each BFLY_SPAN_STEP, if it exists */
} bfly_resampling_tile;

typedef void bfly_resampling_kernel(const bfly_resampling_tile *tile);

#endif
