/* From powers to mel frames, with one frame in each lane. A weight is broadcast and a bin is one
 * vector, so the sparse bank costs one FMA per weight and needs no horizontal sums. */
#include <math.h>

#include "core/cpu/kernels/tile.h"

/* `scale` times the natural logarithm of a positive normal number, good to about two ulps.
 * With x = 2^e m and m within a factor of sqrt 2 of 1, ln m = 2 atanh(s) for s = (m - 1) / (m + 1),
 * and |s| < 0.172 is small enough for five terms of the series. */
INLINE vector scaled_log(vector x, float scale)
{
    const int fraction_bits = 23;
    vector_int exponent =
        ((vector_int)x - (vector_int)vector_of((float)M_SQRT1_2)) >> fraction_bits;
    vector m = (vector)((vector_bits)x - ((vector_bits)exponent << fraction_bits));
    vector s = (m - 1) / (m + 1);
    vector square = s * s;
    vector series = vector_of(scale * (2.0F / 9));
    UNROLL
    for (int power = 7; power > 0; power -= 2)
        series = vector_fma(series, square, vector_of(scale * (2.0F / (float)power)));
    return vector_fma(__builtin_convertvector(exponent, vector), vector_of(scale * (float)M_LN2),
                      series * s);
}

static void take_magnitudes(const bfly_plan *plan, vector *powers)
{
    float epsilon = (float)plan->settings.magnitude_epsilon;
    for (int32_t bin = 0; bin < plan->bin_count; bin++)
        powers[bin] = vector_sqrt(powers[bin] + epsilon);
}

/* The sums wait on loads and the logarithms on arithmetic, so one loop hides each behind the other.
 * Returns a witness, since the floor and the logarithm would hide a NaN or an infinity. */
static vector apply_bank(const bfly_cpu_program *program, const vector *bins, vector *mels)
{
    bfly_compression steps = program->base.plan->compression;
    const float *weights = program->band_weights;
    const bfly_mel_band *end = program->bands + program->band_count;
    vector witness = {0};
    for (const bfly_mel_band *band = program->bands; band < end; band++) {
        vector sums[BFLY_MEL_BAND_ROWS];
        UNROLL
        for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
            sums[row] = vector_of(steps.log_offset);
        for (int32_t i = 0; i < band->length; i++) {
            UNROLL
            for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
                sums[row] =
                    vector_fma(vector_of(*weights++), (bins + band->first_bins[row])[i], sums[row]);
        }
        witness = vector_witness(witness, (sums[0] + sums[1]) + (sums[2] + sums[3]));
        if (steps.log_scale != 0) {
            UNROLL
            for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
                sums[row] =
                    scaled_log(vector_max(sums[row], vector_of(steps.log_floor)), steps.log_scale);
        }
        UNROLL
        for (int row = 0; row < BFLY_MEL_BAND_ROWS; row++)
            *mels++ = sums[row];
    }
    return witness;
}

static vector frame_floor(const vector *mels, int32_t count, float range)
{
    vector peak = mels[0];
    for (int32_t row = 1; row < count; row++)
        peak = vector_max(peak, mels[row]);
    return peak - range;
}

const vector *bfly_mel_tile(bfly_tile *tile, vector *powers)
{
    const bfly_plan *plan = tile->plan;
    bfly_compression steps = plan->compression;
    int32_t count = plan->mel.row_count;
    vector *mels = tile_area(tile, BFLY_AREA_MELS);

    /* Bin 0 of an exact transform depends on every sample, whichever bins the bank reads. */
    vector witness = vector_witness(tile->witness, powers[0]);
    if (plan->settings.kind == BFLY_KIND_MAGNITUDE)
        take_magnitudes(plan, powers);
    witness += apply_bank(tile->program, powers, mels);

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
