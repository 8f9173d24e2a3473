/* Frames through the gated network, the mask and the denoiser, for a loss that the host computes.
 */
#include "gpu/train/passes.cuh"

INLINE int bin_count_of(const team &own)
{
    return own.arguments.n_fft / 2 + 1;
}

INLINE float2 by_parts(float2 a, float2 b)
{
    return {a.x * b.x, a.y * b.y};
}

INLINE float2 pair_of(const team &own, bfly_tensor tensor, int bin)
{
    return __ldg(reinterpret_cast<const float2 *>(own.arguments.values[tensor]) + bin);
}

INLINE learner whole_encoder(const team &own)
{
    const bfly_team_arguments &arguments = own.arguments;
    return {0,
            arguments.values[BFLY_TENSOR_ENCODER_TWIDDLES],
            arguments.values[BFLY_TENSOR_GATES],
            own.buffer(1),
            arguments.stage_count,
            own.slab(BFLY_TENSOR_ENCODER_TWIDDLES),
            own.slab(BFLY_TENSOR_GATES)};
}

/* The group's rows of bins, with zeros at the other positions and in spare lanes. */
INLINE void load_bins(const team &own, const float2 *rows, float2 *buffer)
{
    int start = (own.first_signal + own.lane) * bin_count_of(own);
    own.share_by_lane(own.arguments.n_fft, [&](int bin) {
        bool given = own.lane < own.lanes_in_use() && bin < bin_count_of(own);
        own.at(buffer, bin) = given ? rows[start + bin] : float2{0, 0};
    });
}

/* The group's spectra, before the mask. */
INLINE float2 *transform_rows(const team &own, const learner &encoder)
{
    const float *rows = own.arguments.rows;
    if (!own.arguments.stage_count) {
        load_bins(own, reinterpret_cast<const float2 *>(rows), encoder.tape);
        return encoder.tape;
    }
    int start = (own.first_signal + own.lane) * own.arguments.n_fft;
    own.share_by_lane(own.arguments.n_fft, [&](int sample) {
        float value = own.lane < own.lanes_in_use() ? rows[start + sample] : 0;
        own.at(encoder.tape, own.reversed(sample)) = {value, 0};
    });
    return network_forward(own, encoder);
}

TEAM_KERNEL(frames_forward)
{
    team own(arguments);
    int bin_count = bin_count_of(own);
    own.for_each_group([&] {
        const float2 *bins = transform_rows(own, whole_encoder(own));
        /* In the order of the output, which goes straight to the host. */
        own.share(own.lanes_in_use() * bin_count, [&](int item) {
            int bin = item % bin_count;
            float2 gain = by_parts(pair_of(own, BFLY_TENSOR_FREQ_MASK, bin),
                                   pair_of(own, BFLY_TENSOR_DENOISE_SCALE, bin));
            arguments.spectra[own.first_signal * bin_count + item] =
                by_parts(bins[bin * LANES + item / bin_count], gain) +
                pair_of(own, BFLY_TENSOR_DENOISE_BIAS, bin);
        });
    });
}

INLINE void learn_pair(const team &own, bfly_tensor tensor, int bin, float2 gradient)
{
    own.add_to_slab(own.slab(tensor) + 2 * bin, gradient.x);
    own.add_to_slab(own.slab(tensor) + 2 * bin + 1, gradient.y);
}

/* Takes all lanes of one bin back through the denoiser and the mask. */
INLINE void correct_backward(const team &own, int bin, const float2 *values, float2 *gradient)
{
    float2 mask = pair_of(own, BFLY_TENSOR_FREQ_MASK, bin);
    float2 scale = pair_of(own, BFLY_TENSOR_DENOISE_SCALE, bin);
    float2 at_gain = {0, 0}, at_bias = {0, 0};
    for (int i = bin * LANES; i < (bin + 1) * LANES; i++) {
        at_bias = at_bias + gradient[i];
        at_gain = at_gain + by_parts(gradient[i], values[i]);
        gradient[i] = by_parts(gradient[i], by_parts(mask, scale));
    }
    learn_pair(own, BFLY_TENSOR_FREQ_MASK, bin, by_parts(at_gain, scale));
    learn_pair(own, BFLY_TENSOR_DENOISE_SCALE, bin, by_parts(at_gain, mask));
    learn_pair(own, BFLY_TENSOR_DENOISE_BIAS, bin, at_bias);
}

/* A tape holds one group, so the forward pass is taken again. */
TEAM_KERNEL(frames_backward)
{
    team own(arguments);
    learner encoder = whole_encoder(own);
    float2 *gradient = own.buffer(0);
    own.for_each_group([&] {
        const float2 *bins = transform_rows(own, encoder);
        load_bins(own, arguments.spectra_gradient, gradient);
        own.share(bin_count_of(own), [&](int bin) { correct_backward(own, bin, bins, gradient); });
        network_backward(own, encoder, gradient);
    });
}
