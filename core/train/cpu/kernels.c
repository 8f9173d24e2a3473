/* What surrounds the network for one group of signals: the signals themselves, the objectives, the
 * mask and the denoiser. Lanes past the end of the batch hold zeros, and so add no gradient. */
#include "core/train/cpu/passes.h"
#include "core/train/noise.h"

enum {
    SUM_BLOCK = 256 /* positions whose squared errors are added in single precision */
};

static int32_t lanes_in_use(const bfly_cpu_stepper *stepper, int32_t first)
{
    return BFLY_MIN(stepper->base.shape.batch - first, BFLY_STEP_GROUP);
}

static network network_of(const bfly_cpu_stepper *stepper, bfly_tensor twiddles,
                          const bfly_step *step)
{
    return (network){
        .stage_count = stepper->stage_count,
        .first_stage = step->first_stage,
        .twiddles = stepper->values[twiddles],
        .gates = stepper->values[BFLY_TENSOR_GATES],
        .end_stage = step->wanted >> twiddles & 1 ? step->end_stage : 0,
        .twiddle_gradients = stepper->gradients[twiddles],
        .gate_gradients = stepper->gradients[BFLY_TENSOR_GATES],
    };
}

/* bfly_noise() at each lane's index. */
INLINE vector noise_at(uint64_t key, vector_bits indices)
{
    BFLY_NOISE_SCRAMBLE(indices, key);
    return __builtin_convertvector((vector_int)indices >> 8, vector) * 0x1p-23F;
}

/* The signals as the first stage that they reach sees them: conjugated for the inverse, in
 * bit-reversed order, and copied by the stages before. */
static void make_signals(const bfly_cpu_stepper *stepper, const bfly_step *step, int32_t first,
                         position *input)
{
    uint32_t n = (uint32_t)stepper->base.shape.n_fft;
    uint32_t copies = 1U << step->first_stage;
    uint64_t key = step->key;
    bool inverse = step->objective == BFLY_OBJECTIVE_INVERSE;
    vector_bits starts[TILES];
    vector in_use[TILES];
    for (int32_t signal = 0; signal < BFLY_STEP_GROUP; signal++) {
        starts[signal / LANES][signal % LANES] = 2 * n * (uint32_t)(first + signal);
        in_use[signal / LANES][signal % LANES] = signal < lanes_in_use(stepper, first) ? 1 : 0;
    }
    for (uint32_t at = 0; at < n; at += copies) {
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            vector_bits indices = starts[tile] + 2 * stepper->reversed[at];
            complex_vector value = {noise_at(key, indices) * in_use[tile], {0}};
            if (inverse)
                value.im = -noise_at(key, indices + 1) * in_use[tile];
            for (uint32_t copy = 0; copy < copies; copy++)
                input[at + copy].tiles[tile] = value;
        }
    }
}

/* Replaces `output` with the gradient of weight x the mean squared error, and returns that loss.
 * Position i is to equal `gain` x target[order[i]], or without an order, `gain` x target[i]. */
INLINE double compare(const bfly_cpu_stepper *stepper, position *output, const position *target,
                      const uint32_t *order, float gain, float weight)
{
    int32_t n = stepper->base.shape.n_fft;
    double scale = weight / ((double)n * stepper->base.shape.batch);
    float slope = (float)(2 * scale);
    double total = 0;
    for (int32_t block = 0; block < n; block += SUM_BLOCK) {
        vector sum = {0};
        for (int32_t i = block; i < BFLY_MIN(block + SUM_BLOCK, n); i++) {
            vector power = {0};
            UNROLL
            for (int tile = 0; tile < TILES; tile++) {
                complex_vector wanted = target[order ? (int32_t)order[i] : i].tiles[tile];
                complex_vector *value = &output[i].tiles[tile];
                complex_vector miss = {value->re - gain * wanted.re, value->im - gain * wanted.im};
                power += complex_power(miss);
                *value = (complex_vector){slope * miss.re, slope * miss.im};
            }
            sum += power;
        }
        total += vector_sum(sum);
    }
    return scale * total;
}

static double compare_with_dft(const bfly_cpu_stepper *stepper, const bfly_step *step,
                               const position *input, position *output, float weight)
{
    network exact = {stepper->stage_count, step->first_stage, .twiddles = stepper->exact};
    network_apply(&exact, input, stepper->target);
    return compare(stepper, output, stepper->target, NULL, 1, weight);
}

/* to[i] = keep x to[i] + conj(from[reversed i]). It is its own adjoint, so gradients go back
 * through it too. */
INLINE void cross_over(const bfly_cpu_stepper *stepper, const position *from, position *to,
                       bool keep)
{
    for (int32_t i = 0; i < stepper->base.shape.n_fft; i++) {
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            complex_vector value = from[stepper->reversed[i]].tiles[tile];
            value.im = -value.im;
            to[i].tiles[tile] = keep ? complex_add(to[i].tiles[tile], value) : value;
        }
    }
}

/* The decoder's last conjugation is left out: the target is real, so it changes no error. */
static double round_trip(bfly_cpu_stepper *stepper, const bfly_step *step, float weight,
                         int32_t first)
{
    network encoder = network_of(stepper, BFLY_TENSOR_ENCODER_TWIDDLES, step);
    network decoder = network_of(stepper, BFLY_TENSOR_DECODER_TWIDDLES, step);
    position *signals = stepper->encoder.buffers[0];
    make_signals(stepper, step, first, signals);
    position *spectra = network_forward(&encoder, &stepper->encoder);
    cross_over(stepper, spectra, stepper->decoder.buffers[0], false);
    position *restored = network_forward(&decoder, &stepper->decoder);

    float n = (float)stepper->base.shape.n_fft;
    double loss = compare(stepper, restored, signals, stepper->reversed, n, weight);
    bool both = step->spectrum_weight > 0;
    if (both)
        loss += compare_with_dft(stepper, step, signals, spectra, weight * step->spectrum_weight);

    if (step->wanted)
        network_backward(&decoder, &stepper->decoder, restored);
    if (step->wanted & BFLY_STEP_ENCODER) {
        cross_over(stepper, restored, spectra, both);
        network_backward(&encoder, &stepper->encoder, spectra);
    }
    return loss;
}

/* The inverse is conj(network(conj(x))). Conjugating both output and target changes no error. */
static double step_group(bfly_cpu_stepper *stepper, const bfly_step *step, float weight,
                         int32_t first)
{
    if (step->objective == BFLY_OBJECTIVE_ROUND_TRIP)
        return round_trip(stepper, step, weight, first);
    bool inverse = step->objective == BFLY_OBJECTIVE_INVERSE;
    const bfly_tape *tape = inverse ? &stepper->decoder : &stepper->encoder;
    network net = network_of(
        stepper, inverse ? BFLY_TENSOR_DECODER_TWIDDLES : BFLY_TENSOR_ENCODER_TWIDDLES, step);

    make_signals(stepper, step, first, tape->buffers[0]);
    position *output = network_forward(&net, tape);
    double loss = compare_with_dft(stepper, step, tape->buffers[0], output, weight);
    if (net.end_stage)
        network_backward(&net, tape, output);
    return loss;
}

static size_t bin_count_of(const bfly_cpu_stepper *stepper)
{
    return (size_t)stepper->base.shape.n_fft / 2 + 1;
}

/* The group's rows of bins, with zeros at the other positions and in spare lanes. */
static void load_bins(const bfly_cpu_stepper *stepper, const bfly_complex *rows, int32_t first,
                      position *buffer)
{
    size_t bin_count = bin_count_of(stepper);
    memset(buffer, 0, (size_t)stepper->base.shape.n_fft * sizeof *buffer);
    for (int32_t signal = 0; signal < lanes_in_use(stepper, first); signal++) {
        const bfly_complex *row = rows + (size_t)(first + signal) * bin_count;
        for (size_t bin = 0; bin < bin_count; bin++) {
            buffer[bin].tiles[signal / LANES].re[signal % LANES] = row[bin].re;
            buffer[bin].tiles[signal / LANES].im[signal % LANES] = row[bin].im;
        }
    }
}

static network whole_encoder(const bfly_cpu_stepper *stepper)
{
    bfly_step all = {.wanted = BFLY_STEP_ENCODER, .end_stage = stepper->stage_count};
    return network_of(stepper, BFLY_TENSOR_ENCODER_TWIDDLES, &all);
}

/* The group's spectra, before the mask. */
static const position *transform_rows(const bfly_cpu_stepper *stepper, const float *rows,
                                      int32_t first)
{
    position *input = stepper->encoder.buffers[0];
    if (!stepper->stage_count) {
        load_bins(stepper, (const bfly_complex *)rows, first, input);
        return input;
    }
    size_t n = (size_t)stepper->base.shape.n_fft;
    memset(input, 0, n * sizeof *input);
    for (int32_t signal = 0; signal < lanes_in_use(stepper, first); signal++) {
        const float *row = rows + (size_t)(first + signal) * n;
        for (size_t i = 0; i < n; i++)
            input[stepper->reversed[i]].tiles[signal / LANES].re[signal % LANES] = row[i];
    }
    network encoder = whole_encoder(stepper);
    return network_forward(&encoder, &stepper->encoder);
}

static void forward_group(bfly_cpu_stepper *stepper, const float *rows, bfly_complex *spectra,
                          int32_t first)
{
    const position *bins = transform_rows(stepper, rows, first);
    const bfly_complex *mask = (bfly_complex *)stepper->values[BFLY_TENSOR_FREQ_MASK];
    const bfly_complex *scale = (bfly_complex *)stepper->values[BFLY_TENSOR_DENOISE_SCALE];
    const bfly_complex *bias = (bfly_complex *)stepper->values[BFLY_TENSOR_DENOISE_BIAS];
    size_t bin_count = bin_count_of(stepper);
    for (int32_t signal = 0; signal < lanes_in_use(stepper, first); signal++) {
        bfly_complex *row = spectra + (size_t)(first + signal) * bin_count;
        for (size_t bin = 0; bin < bin_count; bin++) {
            const complex_vector *value = &bins[bin].tiles[signal / LANES];
            row[bin].re = value->re[signal % LANES] * (mask[bin].re * scale[bin].re) + bias[bin].re;
            row[bin].im = value->im[signal % LANES] * (mask[bin].im * scale[bin].im) + bias[bin].im;
        }
    }
}

/* The tape holds one group, so the forward pass is taken again. */
static void backward_group(bfly_cpu_stepper *stepper, const float *rows,
                           const bfly_complex *spectra_gradient, int32_t first)
{
    const position *bins = transform_rows(stepper, rows, first);
    position *gradient = stepper->target;
    load_bins(stepper, spectra_gradient, first, gradient);

    for (size_t bin = 0; bin < bin_count_of(stepper); bin++) {
        const float *mask = stepper->values[BFLY_TENSOR_FREQ_MASK] + 2 * bin;
        const float *scale = stepper->values[BFLY_TENSOR_DENOISE_SCALE] + 2 * bin;
        complex_vector at_gain = {0};
        complex_vector at_bias = {0};
        for (int tile = 0; tile < TILES; tile++) {
            complex_vector *g = &gradient[bin].tiles[tile];
            at_bias = complex_add(at_bias, *g);
            at_gain.re = vector_fma(g->re, bins[bin].tiles[tile].re, at_gain.re);
            at_gain.im = vector_fma(g->im, bins[bin].tiles[tile].im, at_gain.im);
            *g = (complex_vector){mask[0] * scale[0] * g->re, mask[1] * scale[1] * g->im};
        }
        float gain[2] = {0};
        add_lanes(at_gain, at_bias, gain, stepper->gradients[BFLY_TENSOR_DENOISE_BIAS] + 2 * bin);
        for (size_t part = 0; part < 2; part++) {
            stepper->gradients[BFLY_TENSOR_FREQ_MASK][2 * bin + part] += gain[part] * scale[part];
            stepper->gradients[BFLY_TENSOR_DENOISE_SCALE][2 * bin + part] +=
                gain[part] * mask[part];
        }
    }
    if (stepper->stage_count) {
        network encoder = whole_encoder(stepper);
        network_backward(&encoder, &stepper->encoder, gradient);
    }
}

const bfly_step_kernels BFLY_PER_ISA(bfly_step_kernels) = {step_group, forward_group,
                                                           backward_group};
