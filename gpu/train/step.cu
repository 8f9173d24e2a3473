/* A whole step on seeded signals in one launch, and the sum of the teams' slabs. It computes what
 * core/train/cpu/kernels.c does, and leaves out the same conjugations. */
#include "core/train/noise.h"
#include "gpu/train/passes.cuh"

INLINE float noise_at(uint64_t key, uint32_t index)
{
    BFLY_NOISE_SCRAMBLE(index, key);
    return float(int32_t(index) >> 8) * 0x1p-23F;
}

INLINE learner learner_of(const team &own, bool decodes)
{
    const bfly_step &step = own.arguments.step;
    bfly_tensor tensor = decodes ? BFLY_TENSOR_DECODER_TWIDDLES : BFLY_TENSOR_ENCODER_TWIDDLES;
    return {step.first_stage,
            own.arguments.values[tensor],
            nullptr,
            own.buffer(decodes ? own.arguments.decoder_tape : 1),
            step.wanted >> tensor & 1 ? step.end_stage : 0,
            own.slab(tensor),
            nullptr};
}

/* The signals as the first stage that they reach sees them: conjugated for the inverse, in
 * bit-reversed order, and copied by the stages before. */
INLINE void make_signals(const team &own, float2 *input)
{
    const bfly_step &step = own.arguments.step;
    uint32_t start = (own.first_signal + own.lane) * own.arguments.n_fft;
    bool in_use = own.lane < own.lanes_in_use();
    own.share_by_lane(own.arguments.n_fft, [&](int position) {
        int original = position >> step.first_stage << step.first_stage;
        uint32_t index = 2 * (start + own.reversed(original));
        float2 value = {noise_at(step.key, index), 0};
        if (step.objective == BFLY_OBJECTIVE_INVERSE)
            value.y = -noise_at(step.key, index + 1);
        own.at(input, position) = in_use ? value : float2{0, 0};
    });
}

/* Replaces `output` with the gradient of weight x the mean squared error against target(position),
 * and returns this thread's share of that loss. */
template <typename Target>
INLINE double compare(const team &own, float2 *output, float weight, Target target)
{
    float scale = weight / float(own.arguments.n_fft * own.arguments.batch);
    float sum = 0;
    own.share_by_lane(own.arguments.n_fft, [&](int position) {
        float2 miss = own.at(output, position) - target(position);
        sum += dot(miss, miss);
        own.at(output, position) = {2 * scale * miss.x, 2 * scale * miss.y};
    });
    return double(scale) * sum;
}

INLINE double compare_with_dft(const team &own, const learner &net, float2 *output, float weight)
{
    float2 *target = own.buffer(0);
    network_apply(own, {net.first_stage, own.arguments.exact}, net.tape, target);
    return compare(own, output, weight, [&](int position) { return own.at(target, position); });
}

/* to[i] = keep x to[i] + conj(from[reversed i]), which is its own adjoint. */
INLINE void cross_over(const team &own, float2 *from, float2 *to, bool keep)
{
    own.share_by_lane(own.arguments.n_fft, [&](int position) {
        float2 value = conjugate(own.at(from, own.reversed(position)));
        own.at(to, position) = keep ? own.at(to, position) + value : value;
    });
}

/* From the encoder's `spectra` to the gradient at them, if that is wanted. */
INLINE double finish_round_trip(const team &own, const learner &encoder, float2 *spectra)
{
    const bfly_step &step = own.arguments.step;
    learner decoder = learner_of(own, true);
    cross_over(own, spectra, decoder.tape, false);
    float2 *restored = network_forward(own, decoder);
    float n = own.arguments.n_fft;
    double loss = compare(own, restored, own.arguments.weight, [&](int position) {
        return float2{n * own.at(encoder.tape, own.reversed(position)).x, 0};
    });

    bool both = step.spectrum_weight > 0;
    if (both)
        loss +=
            compare_with_dft(own, encoder, spectra, own.arguments.weight * step.spectrum_weight);
    if (step.wanted)
        network_backward(own, decoder, restored);
    if (encoder.end_stage)
        cross_over(own, restored, spectra, both);
    return loss;
}

INLINE void run_step(team own)
{
    const bfly_team_arguments &arguments = own.arguments;
    bfly_objective objective = arguments.step.objective;
    learner net = learner_of(own, objective == BFLY_OBJECTIVE_INVERSE);
    double loss = 0;
    own.for_each_group([&] {
        make_signals(own, net.tape);
        float2 *output = network_forward(own, net);
        loss += objective == BFLY_OBJECTIVE_ROUND_TRIP
                    ? finish_round_trip(own, net, output)
                    : compare_with_dft(own, net, output, arguments.weight);
        if (net.end_stage)
            network_backward(own, net, output);
    });
    loss = across_block(loss, add());
    if (threadIdx.x == 0)
        arguments.losses[blockIdx.x] = loss;
}

/* Two kernels, so that the compiler knows which memory each one's buffers are in. */
TEAM_KERNEL(step_in_shared)
{
    extern __shared__ float2 shared[];
    run_step(team(arguments, 1, shared));
}

TEAM_KERNEL(step_in_global)
{
    run_step(team(arguments));
}

/* A block sums a warp's width of floats, and each of its warps a part of the slabs. */
extern "C" __global__ void sum_slabs(const __grid_constant__ bfly_slab_sum_arguments arguments)
{
    __shared__ float parts[BFLY_SLAB_SUM_PARTS][WARP];
    int column = threadIdx.x % WARP, part = threadIdx.x / WARP, part_count = blockDim.x / WARP;
    int index = arguments.first + blockIdx.x * WARP + column;
    float sum = 0;
    if (index < arguments.end)
        for (int slab = part; slab < arguments.slab_count; slab += part_count)
            sum += arguments.slabs[slab * arguments.length + index];
    parts[part][column] = sum;
    __syncthreads();
    if (part > 0 || index >= arguments.end)
        return;
    for (int other = 1; other < part_count; other++)
        sum += parts[other][column];
    arguments.sums[index] = sum;
}
