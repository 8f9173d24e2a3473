/* The way into and out of a transform of any size, for a block that has one frame at a time. */
#ifndef BFLY_GPU_KERNELS_FRAME_CUH
#define BFLY_GPU_KERNELS_FRAME_CUH

#include "gpu/kernels/steps.cuh"

/* An exact inverse is the forward transform between two conjugations. A learned one has had its
 * twiddles conjugated instead. */
INLINE float2 directed(const bfly_gpu_tables &tables, float2 value)
{
    bool conjugates = tables.settings.outputs == BFLY_INVERSE_FFT && !tables.learned;
    return conjugates ? conjugate(value) : value;
}

INLINE float frame_mean(const bfly_gpu_tables &tables, const bfly_gpu_slice &slice, int64_t start)
{
    double sum = 0;
    for (int i = threadIdx.x; i < tables.settings.win; i += blockDim.x)
        sum += padded_sample(tables, slice, start + i);
    return (float)(across_block(sum, add()) * tables.mean_scale);
}

/* Calls put(index, value) for each of the n_fft inputs of the transform. */
template <typename Put>
INLINE void load_frame(const bfly_gpu_tables &tables, const tile_place &place, Put put)
{
    const bfly_settings &settings = tables.settings;
    const bfly_gpu_slice slice = *place.slice;
    int64_t start = slice.start + (int64_t)place.first_frame * settings.hop;
    float mean = settings.detrend == BFLY_DETREND_MEAN ? frame_mean(tables, slice, start) : 0;
    witness seen;
    for (int index = threadIdx.x; index < settings.n_fft; index += blockDim.x) {
        int i = index - tables.window_offset;
        float2 value = {0, 0};
        if (slice.format == BFLY_C64) {
            const float *pair = (const float *)slice.samples + 2 * (start + i - slice.first);
            value = {load_sample(pair), load_sample(pair + 1)};
        } else if (i >= 0 && i < settings.win) {
            value.x = padded_sample(tables, slice, start + i) - mean;
            if (tables.frame_emphasis != 0) {
                float before = padded_sample(tables, slice, start + max(i - 1, 0)) - mean;
                value.x = fmaf(-tables.frame_emphasis, before, value.x);
            }
            value.x *= __ldg(tables.window + index);
        }
        seen.see(value.x);
        seen.see(value.y);
        put(index, directed(tables, value));
    }
    seen.report(place);
}

/* Groups of `mel_lanes` threads take a row each. Returns the largest value that this thread wrote.
 */
template <typename Bins>
INLINE float filter_frame(const bfly_gpu_tables &tables, Bins bins, float *out, witness &seen)
{
    const int lanes = tables.mel_lanes;
    float maximum = -INFINITY;
    for (int first = 0; first < tables.frame_floats; first += blockDim.x / lanes) {
        int mel = first + threadIdx.x / lanes;
        float sum = 0;
        if (mel < tables.frame_floats) {
            bfly_gpu_mel_row row = load_mel_row(tables, mel);
            const float *weights = tables.mel_weights + row.first_step * BFLY_GPU_MEL_STEP;
            int count = min(row.step_count * BFLY_GPU_MEL_STEP, tables.bin_count - row.first_bin);
            for (int i = threadIdx.x % lanes; i < count; i += lanes)
                sum = fmaf(__ldg(weights + i), bins[row.first_bin + i].x, sum);
        }
        sum = across_lanes(sum, lanes, add());
        if (mel < tables.frame_floats && threadIdx.x % lanes == 0) {
            seen.see(sum);
            out[mel] = tables.compression.log_scale != 0 ? logarithm(tables.compression, sum) : sum;
            maximum = fmaxf(maximum, out[mel]);
        }
    }
    return maximum;
}

template <typename Bins>
INLINE void store_mels(const bfly_gpu_tables &tables, const tile_place &place, Bins bins,
                       witness &seen)
{
    for (int bin = threadIdx.x; bin < tables.bin_count; bin += blockDim.x) {
        float power = power_of(tables.corrections ? corrected(tables, bin, bins[bin]) : bins[bin]);
        bool magnitude = tables.settings.kind == BFLY_KIND_MAGNITUDE;
        bins[bin].x = magnitude ? magnitude_of(tables, power) : power;
    }
    __syncthreads();

    float *out = place.slice->frames + (size_t)place.first_frame * tables.frame_floats;
    float maximum = across_block(filter_frame(tables, bins, out, seen), larger());
    if (tables.settings.clamp == BFLY_SPAN_CLIP && threadIdx.x < WARP)
        offer_maximum(place.slice, maximum);
    float floor = maximum - tables.compression.frame_range;
    for (int mel = threadIdx.x; mel < tables.frame_floats; mel += blockDim.x) {
        out[mel] = rescaled(tables.compression, fmaxf(out[mel], floor));
        seen.see(out[mel]);
    }
}

/* Writes the frame's outputs from its transform, bins[0] and on, which it may overwrite. */
template <typename Bins>
INLINE void store_frame(const bfly_gpu_tables &tables, const tile_place &place, Bins bins)
{
    witness seen;
    if (tables.settings.outputs == BFLY_MEL) {
        store_mels(tables, place, bins, seen);
    } else {
        float *frames = place.slice->frames;
        float *powers = place.slice->powers;
        for (int bin = threadIdx.x; bin < tables.bin_count; bin += blockDim.x)
            store_bin(tables, frames, powers, place.first_frame, bin, directed(tables, bins[bin]),
                      seen);
    }
    seen.report(place);
}

#endif
