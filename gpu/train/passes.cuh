/* The butterfly network over a team's group, forwards and backwards. core/train/cpu/passes.c gives
 * the gradients of a butterfly.
 *
 * A pass of L stages falls into bundles of 2^L positions that meet no others, and a thread takes
 * one bundle of one signal. The tape keeps only each pass's input: going backwards, a thread
 * computes the stages inside its bundle again. */
#ifndef BFLY_GPU_TRAIN_PASSES_CUH
#define BFLY_GPU_TRAIN_PASSES_CUH

#include "gpu/train/team.cuh"

constexpr int PASS = BFLY_TEAM_PASS;
static_assert(1 << PASS == LANES, "each lane sums one float of a stage's twiddle gradients");

/* Stages [first_stage, stage_count) of a network. */
struct learner {
    int first_stage;
    const float *twiddles;
    const float *gates; /* null if all are open */
    float2 *tape;

    /* Backwards, gradients go to these slabs, in the stages before `end_stage`. */
    int end_stage;
    float *twiddle_slab, *gate_slab;
};

/* Exactly `open` at a gate of 1, and `closed` at 0. */
INLINE float2 blend(float gate, float2 open, float2 closed)
{
    return scale_add(1 - gate, closed, {gate * open.x, gate * open.y});
}

INLINE float dot(float2 a, float2 b)
{
    return fmaf(a.x, b.x, a.y * b.y);
}

/* A `step` is a stage, counted from the pass's first. */
template <int LENGTH> struct bundle {
    static constexpr int SIZE = 1 << LENGTH, WIDTH = SIZE / 2;
    using values = float2[SIZE];

    const team &own;
    const learner &net;
    int stage, top, first_butterfly;

    INLINE bundle(const team &of, const learner &in, int first_stage, int number)
        : own(of), net(in), stage(first_stage)
    {
        int low = number & ((1 << stage) - 1);
        top = (number - low) * SIZE + low;
        first_butterfly = (number - low) * WIDTH + low;
    }

    /* Where the `k`th butterfly of a step is among the network's. */
    INLINE int butterfly(int step, int k) const
    {
        return (stage + step) * (own.arguments.n_fft / 2) + first_butterfly + (k << stage);
    }

    INLINE float2 twiddle(int step, int k) const
    {
        return __ldg(reinterpret_cast<const float2 *>(net.twiddles) + butterfly(step, k));
    }

    INLINE void load(float2 *buffer, values &x) const
    {
        unrolled<0, SIZE>([&](auto i) { x[i] = own.at(buffer, top + (i << stage)); });
    }

    INLINE void store(float2 *buffer, const values &x) const
    {
        unrolled<0, SIZE>([&](auto i) { own.at(buffer, top + (i << stage)) = x[i]; });
    }

    /* Calls body(k, i, j) for each butterfly of a step, which joins values i and j. */
    template <int STEP, typename Body> INLINE static void for_each_butterfly(Body body)
    {
        unrolled<0, WIDTH>([&](auto k) {
            constexpr int UPPER = k + (k >> STEP << STEP);
            body(k, UPPER, UPPER + (1 << STEP));
        });
    }

    template <int STEP> INLINE void forward(const values &in, values &out) const
    {
        for_each_butterfly<STEP>([&](int k, int i, int j) {
            float2 p = in[i], q = in[j];
            float2 product = q * twiddle(STEP, k);
            out[i] = p + product;
            out[j] = p - product;
            if (net.gates) {
                float gate = __ldg(net.gates + butterfly(STEP, k));
                out[i] = blend(gate, out[i], p);
                out[j] = blend(gate, out[j], q);
            }
        });
    }

    /* Takes `gradient` from a step's outputs to its inputs, which were `in`. */
    template <int STEP> INLINE void backward(const values &in, values &gradient) const
    {
        float at_twiddles[LANES] = {}, at_gates[LANES] = {};
        for_each_butterfly<STEP>([&](int k, int i, int j) {
            float2 w = twiddle(STEP, k);
            float2 upper = gradient[i], lower = gradient[j];
            float2 at_twiddle = (upper - lower) * conjugate(in[j]);
            gradient[i] = upper + lower;
            gradient[j] = (upper - lower) * conjugate(w);
            float gate = 1;
            if (net.gates) {
                gate = __ldg(net.gates + butterfly(STEP, k));
                float2 product = in[j] * w;
                at_gates[k] = dot(upper, product) + dot(lower, in[i] - product - in[j]);
                gradient[i] = blend(gate, gradient[i], upper);
                gradient[j] = blend(gate, gradient[j], lower);
            }
            at_twiddles[2 * k] = gate * at_twiddle.x;
            at_twiddles[2 * k + 1] = gate * at_twiddle.y;
        });
        if (stage + STEP < net.end_stage)
            learn(STEP, at_twiddles, at_gates);
    }

    INLINE void learn(int step, float (&at_twiddles)[LANES], float (&at_gates)[LANES]) const
    {
        int busy_threads = own.buffer_length() / SIZE;
        unsigned mask = busy_threads < WARP ? (1U << busy_threads) - 1 : ALL_LANES;
        int lane = own.lane;
        float sum = sum_over_lanes(at_twiddles, lane, mask);
        if (lane < 2 * WIDTH)
            own.add_to_slab(net.twiddle_slab + 2 * butterfly(step, lane / 2) + lane % 2, sum);
        if (!net.gates)
            return;
        sum = sum_over_lanes(at_gates, lane, mask);
        if (lane < WIDTH)
            own.add_to_slab(net.gate_slab + butterfly(step, lane), sum);
    }

    INLINE void pass_forward(float2 *input, float2 *output) const
    {
        values x;
        load(input, x);
        unrolled<0, LENGTH>([&](auto step) { forward<step>(x, x); });
        store(output, x);
    }

    INLINE void pass_backward(float2 *input, float2 *gradient) const
    {
        values inputs[LENGTH], g;
        load(input, inputs[0]);
        load(gradient, g);
        unrolled<0, LENGTH - 1>([&](auto step) { forward<step>(inputs[step], inputs[step + 1]); });
        unrolled<0, LENGTH>([&](auto done) {
            constexpr int STEP = LENGTH - 1 - done;
            backward<STEP>(inputs[STEP], g);
        });
        store(gradient, g);
    }
};

INLINE int pass_count(const team &own, const learner &net)
{
    return (own.arguments.stage_count - net.first_stage + PASS - 1) / PASS;
}

/* Calls `body` with each bundle of a pass. The last pass may be a short one. */
template <typename Body>
INLINE void for_each_bundle(const team &own, const learner &net, int pass, Body body)
{
    int stage = net.first_stage + pass * PASS;
    int length = min(own.arguments.stage_count - stage, PASS);
    unrolled<1, PASS + 1>([&](auto candidate) {
        constexpr int LENGTH = candidate;
        if (length == LENGTH)
            own.share_by_lane(own.arguments.n_fft >> LENGTH,
                              [&](int number) { body(bundle<LENGTH>(own, net, stage, number)); });
    });
}

/* Keeps no intermediate values. */
INLINE void network_apply(const team &own, const learner &net, float2 *input, float2 *output)
{
    for (int pass = 0; pass < pass_count(own, net); pass++, input = output)
        for_each_bundle(own, net, pass,
                        [&](const auto &part) { part.pass_forward(input, output); });
}

/* From the tape's first buffer. Returns the output, which the backward pass does not need. */
INLINE float2 *network_forward(const team &own, const learner &net)
{
    float2 *input = net.tape;
    for (int pass = 0; pass < pass_count(own, net); pass++, input += own.buffer_length())
        for_each_bundle(own, net, pass, [&](const auto &part) {
            part.pass_forward(input, input + own.buffer_length());
        });
    return input;
}

/* Turns the gradient at the output into that at the input, in place. */
INLINE void network_backward(const team &own, const learner &net, float2 *gradient)
{
    for (int pass = pass_count(own, net) - 1; pass >= 0; pass--)
        for_each_bundle(own, net, pass, [&](const auto &part) {
            part.pass_backward(net.tape + pass * own.buffer_length(), gradient);
        });
}

#endif
