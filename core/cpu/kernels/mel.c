/* From powers to mel frames, with one frame in each lane. A weight is broadcast and a bin is one
 * vector, so the sparse bank costs one FMA per weight and needs no horizontal sums. */
#include <math.h>

#include "core/cpu/kernels/tile.h"

enum {
    LOG_DELAY = 2
};

/* A scale times the natural logarithm, to about two ulps, after a floor that is a positive normal
 * number. With x = 2^e m and m within a factor of sqrt 2 of 1, ln m = 2 atanh(s) for
 * s = (m - 1) / (m + 1). A cubic in s^2, fitted over |s| < 0.172, gives atanh(s) / s to 1e-9. */
typedef struct logarithm {
    vector floor, octave, terms[4];
} logarithm;

INLINE logarithm logarithm_of(bfly_compression steps)
{
    float scale = 2 * steps.log_scale;
    return (logarithm){
        .floor = vector_of(steps.log_floor),
        .octave = vector_of(steps.log_scale * (float)M_LN2 * 0x1p-23F),
        .terms = {vector_of(scale), vector_of(scale * 0.333333893F),
                  vector_of(scale * 0.199886659F), vector_of(scale * 0.1493826F)},
    };
}

INLINE vector take_logarithm(const logarithm *log, vector x)
{
    const int32_t exponent_mask = -(1 << 23);
    vector_int bits = (vector_int)vector_max(x, log->floor);
    vector_int exponent = (bits - (vector_int)vector_of((float)M_SQRT1_2)) & exponent_mask;
    vector m = (vector)(bits - exponent);
    vector s = (m - 1) / (m + 1);
    vector square = s * s;
    vector sum = log->terms[3];
    UNROLL
    for (int i = 2; i >= 0; i--)
        sum = vector_fma(sum, square, log->terms[i]);
    return vector_fma(sum, s, __builtin_convertvector(exponent, vector) * log->octave);
}

static void take_magnitudes(const bfly_plan *plan, vector *powers)
{
    float epsilon = (float)plan->settings.magnitude_epsilon;
    for (int32_t bin = 0; bin < plan->bin_count; bin++)
        powers[bin] = vector_sqrt(powers[bin] + epsilon);
}

/* Where the next tile's frames will go, or NULL unless one task fills both tiles. */
INLINE float *next_outputs(const bfly_tile *tile, float *const outputs[LANES])
{
    const bfly_lane *first = tile->lanes;
    bool continues = first->task->frame_count - first->index >= (int64_t)2 * LANES;
    return continues ? outputs[LANES - 1] + tile->program->frame_floats : NULL;
}

/* One band's share of the next tile's outputs if they are known, or else of this tile's. Four
 * bands fill a cache line of each frame. */
INLINE void prefetch_outputs(float *const outputs[LANES], float *next, size_t band)
{
    const size_t line = BFLY_CACHE_LINE / sizeof(float);
    UNROLL
    for (size_t i = 0; i < LANES / 4; i++)
        prefetch_to_write(next ? next + (band * (LANES / 4) + i) * line
                               : outputs[band % 4 * (LANES / 4) + i] + band * BFLY_MEL_BAND_ROWS);
}

INLINE void take_band_logarithms(const logarithm *log, vector *mels)
{
    UNROLL
    for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
        mels[row] = take_logarithm(log, mels[row]);
}

/* Adds each row's weighted bins to its sum. Returns the next band's weights. */
INLINE const float *add_band(const bfly_mel_band *band, const float *weights, const vector *bins,
                             vector sums[BFLY_MEL_BAND_ROWS])
{
    const float *end = weights + (size_t)band->length * BFLY_MEL_BAND_ROWS;
    for (; weights != end; bins++) {
        UNROLL
        for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++) {
            vector bin = *(const vector *)((const float *)bins + band->first_places[row]);
            /* An FMA has one operand in memory. With AVX-512, that can be the weight. */
            if (LANES == 16)
                bin = vector_in_register(bin);
            sums[row] = vector_fma(vector_of(*weights++), bin, sums[row]);
        }
    }
    return weights;
}

/* The sums wait on loads and the logarithms on arithmetic, so one loop hides each behind the other.
 * The logarithms are LOG_DELAY bands behind, where their sums are ready.
 * Returns a witness, since the floor and the logarithm would hide a NaN or an infinity. */
INLINE vector apply_bank(const bfly_tile *tile, bool takes_log, const vector *bins, vector *mels,
                         float *const outputs[LANES])
{
    const bfly_cpu_program *program = tile->program;
    float *next = next_outputs(tile, outputs);
    bfly_compression steps = program->base.plan->compression;
    const float *weights = program->band_weights;
    const bfly_mel_band *band = program->bands;
    vector witness = {0};
    logarithm log = logarithm_of(steps);
    size_t count = (size_t)program->band_count;
    for (size_t index = 0; index < count; index++, band++) {
        prefetch_outputs(outputs, next, index);

        vector sums[BFLY_MEL_BAND_ROWS];
        UNROLL
        for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
            sums[row] = vector_of(steps.log_offset);
        weights = add_band(band, weights, bins, sums);
        witness = vector_witness(witness, (sums[0] + sums[1]) + (sums[2] + sums[3]));
        UNROLL
        for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
            mels[index * BFLY_MEL_BAND_ROWS + row] = sums[row];
        if (takes_log && index >= LOG_DELAY)
            take_band_logarithms(&log, mels + (index - LOG_DELAY) * BFLY_MEL_BAND_ROWS);
    }
    for (size_t index = count - BFLY_MIN(count, LOG_DELAY); takes_log && index < count; index++)
        take_band_logarithms(&log, mels + index * BFLY_MEL_BAND_ROWS);
    return witness;
}

static vector frame_floor(const vector *mels, int32_t count, float range)
{
    vector peak = mels[0];
    for (int32_t row = 1; row < count; row++)
        peak = vector_max(peak, mels[row]);
    return peak - range;
}

const vector *bfly_mel_tile(bfly_tile *tile, vector *powers, float *const outputs[LANES])
{
    const bfly_plan *plan = tile->plan;
    bfly_compression steps = plan->compression;
    int32_t count = plan->mel.row_count;
    vector *mels = tile_area(tile, BFLY_AREA_MELS);

    /* Bin 0 of an exact or dense transform depends on every sample, whatever the bank reads. */
    vector witness = vector_witness(tile->witness, powers[0]);
    if (plan->settings.kind == BFLY_KIND_MAGNITUDE && !tile->program->gives_magnitudes)
        take_magnitudes(plan, powers);
    witness += steps.log_scale != 0 ? apply_bank(tile, true, powers, mels, outputs)
                                    : apply_bank(tile, false, powers, mels, outputs);

    bool clamps = isfinite(steps.frame_range);
    if (clamps || steps.shift != 0 || steps.gain != 1) {
        vector floor = clamps ? frame_floor(mels, count, steps.frame_range) : vector_of(-INFINITY);
        for (int32_t row = 0; row < count; row++) {
            mels[row] = (vector_max(mels[row], floor) + steps.shift) * steps.gain;
            witness = vector_witness(witness, mels[row]);
        }
    }
    tile->witness = witness;
    return mels;
}
