/* With G the gradient at a value, an open butterfly (p, q) -> (p + w q, p - w q) has
 *     D = G_top - G_bottom       G_w = sum of D conj(q)
 *     G_p = G_top + G_bottom     G_q = D conj(w)
 *
 * Without gates a pass takes two stages, which halves the tape. Going backwards it computes the
 * one butterfly again whose outputs the second stage's gradients need. */
#include "core/train/cpu/passes.h"

#include "core/plan/network.h"

INLINE complex_vector twiddle_at(const float *twiddles, size_t index)
{
    return (complex_vector){vector_of(twiddles[2 * index]), vector_of(twiddles[2 * index + 1])};
}

/* sum + a conj(b) */
INLINE complex_vector add_conjugate_product(complex_vector sum, complex_vector a, complex_vector b)
{
    return (complex_vector){vector_fma(a.im, b.im, vector_fma(a.re, b.re, sum.re)),
                            vector_fnma(a.re, b.im, vector_fma(a.im, b.re, sum.im))};
}

INLINE void butterfly(complex_vector *p, complex_vector *q, complex_vector w)
{
    complex_vector product = complex_multiply(*q, w);
    *q = complex_subtract(*p, product);
    *p = complex_add(*p, product);
}

/* Takes the gradients at the outputs to the inputs, and returns D. */
INLINE complex_vector butterfly_backward(complex_vector *p, complex_vector *q, complex_vector w)
{
    complex_vector d = complex_subtract(*p, *q);
    *p = complex_add(*p, *q);
    *q =
        (complex_vector){vector_fma(d.im, w.im, d.re * w.re), vector_fnma(d.re, w.im, d.im * w.re)};
    return d;
}

/* Exactly `open` at a gate of 1, and `closed` at 0. */
INLINE complex_vector blend(float gate, complex_vector open, complex_vector closed)
{
    vector rest = vector_of(1 - gate);
    return (complex_vector){vector_fma(rest, closed.re, gate * open.re),
                            vector_fma(rest, closed.im, gate * open.im)};
}

INLINE size_t width_of(const network *net)
{
    return (size_t)1 << (net->stage_count - 1);
}

static void single_forward(const network *net, int32_t stage, const position *in, position *out)
{
    size_t width = width_of(net);
    size_t span = (size_t)1 << stage;
    const float *twiddles = net->twiddles + 2 * width * (size_t)stage;
    const float *gates = net->gates ? net->gates + width * (size_t)stage : NULL;
    for (size_t index = 0; index < width; index++) {
        size_t top = bfly_butterfly_top(stage, index);
        complex_vector w = twiddle_at(twiddles, index);
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            complex_vector p = in[top].tiles[tile];
            complex_vector q = in[top + span].tiles[tile];
            butterfly(&p, &q, w);
            out[top].tiles[tile] = gates ? blend(gates[index], p, in[top].tiles[tile]) : p;
            out[top + span].tiles[tile] =
                gates ? blend(gates[index], q, in[top + span].tiles[tile]) : q;
        }
    }
}

/* A butterfly's gradient at its twiddle, were its gate open, for each lane. */
INLINE complex_vector single_backward_at(const position *in, position *gradient, size_t span,
                                         complex_vector w)
{
    complex_vector sum = {0};
    UNROLL
    for (int tile = 0; tile < TILES; tile++) {
        complex_vector d =
            butterfly_backward(&gradient->tiles[tile], &gradient[span].tiles[tile], w);
        sum = add_conjugate_product(sum, d, in[span].tiles[tile]);
    }
    return sum;
}

static void single_backward(const network *net, int32_t stage, const position *in,
                            position *gradient)
{
    size_t width = width_of(net);
    size_t span = (size_t)1 << stage;
    size_t first = width * (size_t)stage;
    for (size_t index = first; index < first + width; index += 2) {
        complex_vector sums[2];
        UNROLL
        for (size_t i = 0; i < 2; i++) {
            size_t top = bfly_butterfly_top(stage, index - first + i);
            sums[i] = single_backward_at(in + top, gradient + top, span,
                                         twiddle_at(net->twiddles, index + i));
        }
        if (stage < net->end_stage)
            add_lanes(sums[0], sums[1], net->twiddle_gradients + 2 * index,
                      net->twiddle_gradients + 2 * index + 2);
    }
}

/* A gate's gradient is that at the outputs, dotted with what opening it changes: w q at the top,
 * and p - w q - q at the bottom. */
static void gated_backward(const network *net, int32_t stage, const position *in,
                           position *gradient)
{
    size_t width = width_of(net);
    size_t span = (size_t)1 << stage;
    for (size_t butterfly_index = 0; butterfly_index < width; butterfly_index++) {
        size_t top = bfly_butterfly_top(stage, butterfly_index);
        size_t index = width * (size_t)stage + butterfly_index;
        complex_vector w = twiddle_at(net->twiddles, index);
        float gate = net->gates[index];
        complex_vector at_twiddle = {0};
        complex_vector at_gate = {0};
        for (int tile = 0; tile < TILES; tile++) {
            complex_vector q = in[top + span].tiles[tile];
            complex_vector product = complex_multiply(q, w);
            complex_vector change =
                complex_subtract(complex_subtract(in[top].tiles[tile], product), q);
            complex_vector *upper = &gradient[top].tiles[tile];
            complex_vector *lower = &gradient[top + span].tiles[tile];
            at_gate = add_conjugate_product(at_gate, *upper, product);
            at_gate = add_conjugate_product(at_gate, *lower, change);

            complex_vector open[2] = {*upper, *lower};
            complex_vector d = butterfly_backward(&open[0], &open[1], w);
            at_twiddle = add_conjugate_product(at_twiddle, d, q);
            *upper = blend(gate, open[0], *upper);
            *lower = blend(gate, open[1], *lower);
        }
        float gate_sum[2] = {0};
        at_twiddle = (complex_vector){gate * at_twiddle.re, gate * at_twiddle.im};
        add_lanes(at_twiddle, at_gate, net->twiddle_gradients + 2 * index, gate_sum);
        net->gate_gradients[index] += gate_sum[0];
    }
}

/* Two stages join four positions, `span` apart. In both, their butterflies are at the same two
 * indices, also `span` apart. */
typedef struct quartet {
    size_t top;
    size_t twiddles[4]; /* two of the first stage, then two of the second */
} quartet;

INLINE quartet quartet_at(size_t width, int32_t stage, size_t number)
{
    size_t span = (size_t)1 << stage;
    size_t butterfly_index = bfly_butterfly_top(stage, number);
    size_t index = width * (size_t)stage + butterfly_index;
    return (quartet){bfly_butterfly_top(stage + 1, butterfly_index),
                     {index, index + span, index + width, index + width + span}};
}

static void double_forward(const network *net, int32_t stage, const position *in, position *out)
{
    size_t width = width_of(net);
    size_t span = (size_t)1 << stage;
    const float *twiddles = net->twiddles;
    for (size_t number = 0; number < width / 2; number++) {
        quartet at = quartet_at(width, stage, number);
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            complex_vector x[4];
            UNROLL
            for (size_t i = 0; i < 4; i++)
                x[i] = in[at.top + i * span].tiles[tile];
            butterfly(&x[0], &x[1], twiddle_at(twiddles, at.twiddles[0]));
            butterfly(&x[2], &x[3], twiddle_at(twiddles, at.twiddles[1]));
            butterfly(&x[0], &x[2], twiddle_at(twiddles, at.twiddles[2]));
            butterfly(&x[1], &x[3], twiddle_at(twiddles, at.twiddles[3]));
            UNROLL
            for (size_t i = 0; i < 4; i++)
                out[at.top + i * span].tiles[tile] = x[i];
        }
    }
}

INLINE void double_backward(const network *net, int32_t stage, const position *in,
                            position *gradient, bool learns)
{
    size_t width = width_of(net);
    size_t span = (size_t)1 << stage;
    const float *twiddles = net->twiddles;
    float *totals = net->twiddle_gradients;
    for (size_t number = 0; number < width / 2; number++) {
        quartet at = quartet_at(width, stage, number);
        complex_vector sums[4] = {0};
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            complex_vector middle[2] = {in[at.top + 2 * span].tiles[tile],
                                        in[at.top + 3 * span].tiles[tile]};
            butterfly(&middle[0], &middle[1], twiddle_at(twiddles, at.twiddles[1]));
            complex_vector g[4];
            UNROLL
            for (size_t i = 0; i < 2; i++) {
                g[i] = gradient[at.top + i * span].tiles[tile];
                g[i + 2] = gradient[at.top + (i + 2) * span].tiles[tile];
                complex_vector w = twiddle_at(twiddles, at.twiddles[2 + i]);
                complex_vector d = butterfly_backward(&g[i], &g[i + 2], w);
                sums[2 + i] = add_conjugate_product(sums[2 + i], d, middle[i]);
            }
            UNROLL
            for (size_t i = 0; i < 2; i++) {
                size_t top = at.top + 2 * i * span;
                complex_vector w = twiddle_at(twiddles, at.twiddles[i]);
                complex_vector d = butterfly_backward(&g[2 * i], &g[2 * i + 1], w);
                sums[i] = add_conjugate_product(sums[i], d, in[top + span].tiles[tile]);
                gradient[top].tiles[tile] = g[2 * i];
                gradient[top + span].tiles[tile] = g[2 * i + 1];
            }
        }
        if (learns) {
            add_lanes(sums[0], sums[1], totals + 2 * at.twiddles[0], totals + 2 * at.twiddles[1]);
            add_lanes(sums[2], sums[3], totals + 2 * at.twiddles[2], totals + 2 * at.twiddles[3]);
        }
    }
}

/* The stages in the pass that starts at `stage`. An odd one goes first. */
static int32_t pass_length(const network *net, int32_t stage)
{
    return net->gates || (net->stage_count - stage) % 2 ? 1 : 2;
}

static void pass_forward(const network *net, int32_t stage, const position *in, position *out)
{
    if (pass_length(net, stage) == 1)
        single_forward(net, stage, in, out);
    else
        double_forward(net, stage, in, out);
}

void network_apply(const network *net, const position *input, position *output)
{
    for (int32_t stage = net->first_stage; stage < net->stage_count;
         stage += pass_length(net, stage))
        pass_forward(net, stage, stage == net->first_stage ? input : output, output);
}

position *network_forward(const network *net, const bfly_tape *tape)
{
    void *const *buffer = tape->buffers;
    for (int32_t stage = net->first_stage; stage < net->stage_count;
         stage += pass_length(net, stage), buffer++)
        pass_forward(net, stage, buffer[0], buffer[1]);
    return *buffer;
}

void network_backward(const network *net, const bfly_tape *tape, position *gradient)
{
    int32_t stages[BFLY_MAX_STAGES];
    int32_t count = 0;
    for (int32_t stage = net->first_stage; stage < net->stage_count;
         stage += pass_length(net, stage))
        stages[count++] = stage;

    while (count-- > 0) {
        int32_t stage = stages[count];
        if (net->gates)
            gated_backward(net, stage, tape->buffers[count], gradient);
        else if (pass_length(net, stage) == 1)
            single_backward(net, stage, tape->buffers[count], gradient);
        else if (stage < net->end_stage)
            double_backward(net, stage, tape->buffers[count], gradient, true);
        else
            double_backward(net, stage, tape->buffers[count], gradient, false);
    }
}
