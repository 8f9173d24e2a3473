/* The part of the plan compiler that bakes a checkpoint's network. */
#include "core/plan/plan.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Twiddles this close to the DFT's are taken to be the DFT's. */
#define EXACT_TOLERANCE 1e-6F

/* One direction of a checkpoint. Any tensor may be NULL. */
typedef struct source {
    int32_t stage_count;
    size_t width; /* butterflies in a stage */
    const float *twiddles, *gates, *modes;
    float threshold;
    bfly_complex *roots; /* the exact twiddles of the last stage, which include all the others' */
} source;

static source choose_direction(const bfly_settings *settings, const bfly_checkpoint *checkpoint)
{
    float *const *tensors = checkpoint->tensors;
    bool inverse = bfly_outputs_have(settings->outputs, BFLY_INVERTS);
    const float *own =
        tensors[inverse ? BFLY_TENSOR_DECODER_TWIDDLES : BFLY_TENSOR_ENCODER_TWIDDLES];
    double threshold =
        settings->gate_threshold < 0 ? checkpoint->gate_threshold : settings->gate_threshold;
    return (source){
        .stage_count = __builtin_ctz((unsigned)settings->n_fft),
        .width = (size_t)settings->n_fft / 2,
        .twiddles = own ? own : tensors[BFLY_TENSOR_TWIDDLES],
        .gates = inverse ? NULL : tensors[BFLY_TENSOR_GATES],
        .modes = inverse ? NULL : tensors[BFLY_TENSOR_GATE_MODES],
        .threshold = (float)threshold, /* so that a gate stored as 0.7 passes a threshold of 0.7 */
    };
}

static bool is_open(const source *from, size_t index)
{
    return (!from->gates || from->gates[index] >= from->threshold) &&
           (!from->modes || from->modes[index] != 0);
}

static bfly_complex exact_twiddle(const source *from, int32_t stage, size_t butterfly)
{
    return from->roots[(butterfly << (from->stage_count - 1 - stage)) & (from->width - 1)];
}

static bfly_complex effective_twiddle(const source *from, int32_t stage, size_t butterfly)
{
    size_t index = (size_t)stage * from->width + butterfly;
    bfly_complex twiddle =
        from->twiddles ? (bfly_complex){from->twiddles[2 * index], from->twiddles[2 * index + 1]}
                       : exact_twiddle(from, stage, butterfly);
    bool swapped = from->modes && from->modes[index] < 0;
    return swapped ? (bfly_complex){-twiddle.re, -twiddle.im} : twiddle;
}

static bool is_exact(const source *from)
{
    for (int32_t stage = 0; stage < from->stage_count; stage++) {
        for (size_t butterfly = 0; butterfly < from->width; butterfly++) {
            bfly_complex twiddle = effective_twiddle(from, stage, butterfly);
            bfly_complex exact = exact_twiddle(from, stage, butterfly);
            float re = twiddle.re - exact.re;
            float im = twiddle.im - exact.im;
            if (!is_open(from, (size_t)stage * from->width + butterfly) ||
                re * re + im * im > EXACT_TOLERANCE * EXACT_TOLERANCE)
                return false;
        }
    }
    return true;
}

static void mark_needed_bins(const bfly_plan *plan, bool *needed)
{
    if (!bfly_outputs_have(plan->settings.outputs, BFLY_USES_BANK))
        memset(needed, true, (size_t)plan->bin_count);
    for (int32_t index = 0; index < plan->mel.row_count; index++) {
        const bfly_mel_row *row = &plan->mel.rows[index];
        for (int32_t i = 0; i < row->bin_count; i++)
            needed[row->first_bin + i] |= plan->mel.weights[row->first_weight + i] != 0;
    }
    for (int32_t bin = 0; plan->corrections && bin < plan->bin_count; bin++)
        needed[bin] &= plan->corrections[bin].gain.re != 0 || plan->corrections[bin].gain.im != 0;
}

/* Walks from the outputs to the inputs, carrying the positions whose values matter. */
static void bake(bfly_plan *plan, const source *from, bool *needed)
{
    /* conj(network(conj(x))) is the same network with conjugated twiddles. */
    float sign = bfly_outputs_have(plan->settings.outputs, BFLY_INVERTS) ? -1 : 1;
    mark_needed_bins(plan, needed);
    for (int32_t stage = from->stage_count - 1; stage >= 0; stage--) {
        for (size_t butterfly = 0; butterfly < from->width; butterfly++) {
            size_t index = (size_t)stage * from->width + butterfly;
            if (!is_open(from, index))
                continue;
            size_t top = bfly_butterfly_top(stage, butterfly);
            size_t bottom = top + ((size_t)1 << stage);
            bool live = needed[top] || needed[bottom];
            needed[top] = needed[bottom] = live;

            bfly_complex twiddle = effective_twiddle(from, stage, butterfly);
            plan->twiddles[index] = (bfly_complex){twiddle.re, sign * twiddle.im};
            plan->gates[index] = live ? BFLY_GATE_LIVE : BFLY_GATE_UNUSED;
            plan->live_butterflies += live;
        }
    }
}

bfly_status bfly_network_compile(bfly_plan *plan, const bfly_checkpoint *checkpoint,
                                 bfly_error *error)
{
    source from = choose_direction(&plan->settings, checkpoint);
    if (!from.twiddles && !from.gates && !from.modes)
        return BFLY_OK;

    bfly_status status = BFLY_OK;
    bool *needed = calloc(2 * from.width, sizeof *needed);
    from.roots = calloc(from.width, sizeof *from.roots);
    if (!needed || !from.roots) {
        status = BFLY_FAIL_MEMORY(error);
        goto done;
    }
    for (size_t step = 0; step < from.width; step++)
        from.roots[step] = bfly_unit_root((int64_t)step, plan->settings.n_fft);
    if (is_exact(&from))
        goto done;

    size_t count = (size_t)from.stage_count * from.width;
    plan->stage_count = from.stage_count;
    plan->twiddles = bfly_arena_array(&plan->tables, count, sizeof *plan->twiddles);
    plan->gates = bfly_arena_array(&plan->tables, count, sizeof *plan->gates);
    if (plan->twiddles && plan->gates)
        bake(plan, &from, needed);
    else
        status = BFLY_FAIL_MEMORY(error);
done:
    free(needed);
    free(from.roots);
    return status;
}
