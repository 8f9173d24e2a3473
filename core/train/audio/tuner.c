#include "core/train/audio/tuner.h"

#include <math.h>

#include "core/train/noise.h"

/* Rates, as multiples of the gains'. A twiddle's error leaks loud bins into quiet ones, so twiddles
 * must move far more gently. A bias has a long way to rise before it matters. */
static const double twiddle_pace = 0.03;
static const double scale_pace = 0.1;
static const double bias_pace = 4;
static const double gate_pace = 0.3;

/* A bias keeps gains from being folded into the mel bank, so it must cut this share of error. */
static const double least_bias_benefit = 0.02;

static bool has_twiddles(const bfly_checkpoint *model)
{
    return model &&
           (model->tensors[BFLY_TENSOR_TWIDDLES] || model->tensors[BFLY_TENSOR_ENCODER_TWIDDLES] ||
            model->tensors[BFLY_TENSOR_GATE_MODES]);
}

/* A starting model's network is kept, even where it is not trained. */
static uint32_t parameters_of(const bfly_train_run *run)
{
    const bfly_checkpoint *start = run->start;
    bool gated =
        run->options->kind == BFLY_TRAIN_PRUNE ||
        (start && (start->tensors[BFLY_TENSOR_GATES] || start->tensors[BFLY_TENSOR_GATE_MODES]));
    bool network = gated || run->options->twiddles || has_twiddles(start);
    return BFLY_STEP_CORRECTIONS | (network ? BFLY_STEP_ENCODER : 0) |
           (gated ? BFLY_STEP_GATES : 0);
}

bfly_status bfly_tuner_open(bfly_tuner *tuner, bfly_train_run *run, bfly_error *error)
{
    const bfly_train_options *options = run->options;
    BFLY_TRY(bfly_trainee_open(&tuner->trainee, run, options->n_fft, parameters_of(run), error));
    bfly_corpus_needs needs = {
        .pairing = bfly_pairing_of(options),
        .held_out = options->held_out,
        .max_delay = options->max_delay,
        .frames = tuner->trainee.shape.parameters & BFLY_STEP_ENCODER,
        .powers = options->welch_weight > 0 || options->peak_weight > 0,
    };
    needs.tables_from = run->start;
    BFLY_TRY(bfly_corpus_open(&tuner->corpus, &needs, &options->front_end, &run->data, run->serving,
                              error));

    bfly_arena *arena = &tuner->trainee.arena;
    size_t bin_count = (size_t)bfly_settings_bin_count(&options->front_end);
    if (!bfly_audio_batch_allocate(&tuner->batch, &tuner->corpus, options->batch, arena) ||
        !bfly_parameter_allocate(&tuner->log_gains, bin_count, arena) ||
        !bfly_parameter_allocate(&tuner->log_biases, bin_count, arena))
        return BFLY_FAIL_MEMORY(error);
    run->progress.total_steps = options->steps;
    return BFLY_OK;
}

void bfly_tuner_close(void *work)
{
    bfly_tuner *tuner = work;
    bfly_corpus_close(&tuner->corpus);
    bfly_trainee_close(&tuner->trainee);
}

void bfly_tuner_persist(bfly_tuner *tuner, bfly_state *state)
{
    bfly_trainee_persist(&tuner->trainee, state);
    bfly_parameter_persist(&tuner->log_gains, state);
    bfly_parameter_persist(&tuner->log_biases, state);
    BFLY_STATE_FIELD(state, tuner->update_count);
    BFLY_STATE_FIELD(state, tuner->begun);
    BFLY_STATE_FIELD(state, tuner->verdict);
}

static void note_unmatched(const bfly_tuner *tuner)
{
    const char *example = NULL;
    size_t count = bfly_corpus_unmatched(&tuner->corpus, &example);
    if (count)
        bfly_run_note(tuner->trainee.run,
                      "no delay up to %g s lines up %zu of the %zu pairs, such as \"%.160s\", so "
                      "they are left out; a longer --max-delay may bring them in",
                      tuner->corpus.needs.max_delay, count, tuner->corpus.aligned_count, example);
}

bfly_status bfly_tuner_prepare(void *work, bool *ready, bfly_error *error)
{
    bfly_tuner *tuner = work;
    BFLY_TRY(bfly_corpus_build(&tuner->corpus, ready, error));
    if (*ready && !tuner->begun) {
        note_unmatched(tuner);
        bfly_tuner_begin(tuner);
    }
    return BFLY_OK;
}

static bfly_status run_batch(bfly_trainee *trainee, void *context, bfly_error *error)
{
    bfly_tuner *tuner = (bfly_tuner *)trainee;
    bfly_audio_batch *batch = &tuner->batch;
    const bfly_step_backend *backend = trainee->stepper->device->backend;
    BFLY_TRY(backend->forward(trainee->stepper, batch->inputs, batch->spectra, error));
    *(double *)context = bfly_audio_loss(batch, &tuner->corpus, trainee->run->options);
    BFLY_TRY(backend->backward(trainee->stepper, batch->inputs, batch->gradient, error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (trainee->parameters[tensor].length)
            BFLY_TRY(
                bfly_trainee_fetch(trainee, tensor, 0, trainee->parameters[tensor].length, error));
    return BFLY_OK;
}

static void take_gradients_to_logarithms(bfly_tuner *tuner)
{
    const bfly_parameter *mask = &tuner->trainee.parameters[BFLY_TENSOR_FREQ_MASK];
    const bfly_parameter *bias = &tuner->trainee.parameters[BFLY_TENSOR_DENOISE_BIAS];
    for (size_t bin = 0; bin < tuner->log_gains.length; bin++) {
        tuner->log_gains.gradient[bin] =
            (mask->gradient[2 * bin] + mask->gradient[2 * bin + 1]) * mask->values[2 * bin];
        tuner->log_biases.gradient[bin] = bias->gradient[2 * bin] * bias->values[2 * bin];
    }
}

static void charge_gates(bfly_parameter *gates, double price)
{
    for (size_t i = 0; i < gates->length; i++) {
        gates->gradient[i] += (float)price;
        if (gates->values[i] == 0)
            gates->gradient[i] = gates->mean[i] = 0;
    }
}

static bool optimize(bfly_tuner *tuner, double rate, double gate_price)
{
    const bfly_train_options *options = tuner->trainee.run->options;
    bfly_parameter *parameters = tuner->trainee.parameters;
    bool prunes = options->kind == BFLY_TRAIN_PRUNE;
    const bfly_update candidates[] = {
        {&tuner->log_gains, .rate = rate},
        {&tuner->log_biases, .rate = options->unpaired ? 0 : rate * bias_pace},
        {&parameters[BFLY_TENSOR_DENOISE_SCALE], .rate = prunes ? rate * scale_pace : 0},
        {&parameters[BFLY_TENSOR_GATES], .rate = gate_price > 0 ? rate * gate_pace : 0},
        {&parameters[BFLY_TENSOR_ENCODER_TWIDDLES],
         .rate = options->twiddles ? rate * twiddle_pace : 0, .projected = options->project},
    };
    bfly_update updates[BFLY_COUNT(candidates)];
    size_t count = 0;
    for (size_t i = 0; i < BFLY_COUNT(candidates); i++) {
        if (tuner->update_count == 0)
            bfly_parameter_forget(candidates[i].parameter);
        updates[count] = candidates[i];
        updates[count].count = candidates[i].parameter->length;
        count += candidates[i].rate > 0;
    }
    return bfly_optimize(options, updates, count, ++tuner->update_count);
}

bfly_status bfly_tuner_step(bfly_tuner *tuner, double rate, double gate_price, bfly_error *error)
{
    bfly_train_run *run = tuner->trainee.run;
    bfly_audio_batch_draw(&tuner->batch, &tuner->corpus,
                          bfly_noise_key(run->options->seed, BFLY_DRAW_BATCH, run->progress.step));
    double loss = 0;
    BFLY_TRY(bfly_trainee_run(&tuner->trainee, run_batch, &loss, error));
    if (!isfinite(loss))
        return bfly_run_diverged(run, "the loss is not finite", error);
    take_gradients_to_logarithms(tuner);
    charge_gates(&tuner->trainee.parameters[BFLY_TENSOR_GATES], gate_price);
    if (!optimize(tuner, rate, gate_price))
        return bfly_run_diverged(run, "a gradient is not finite", error);
    bfly_tuner_settle(tuner);
    bfly_run_count_step(run, loss);
    return BFLY_OK;
}

bfly_status bfly_tuner_measure(void *tuner, int32_t n_fft, const bfly_checkpoint *model,
                               double *result, bfly_error *error)
{
    (void)n_fft;
    bfly_band_errors errors;
    BFLY_TRY(bfly_corpus_measure(&((bfly_tuner *)tuner)->corpus, model, NULL, &errors, error));
    *result = errors.mean;
    return BFLY_OK;
}

bfly_status bfly_tuner_assess(bfly_tuner *tuner, bfly_checkpoint *view, double *held_out_error,
                              bfly_error *error)
{
    const bfly_train_run *run = tuner->trainee.run;
    bfly_checkpoint biased = {.n_fft = run->options->n_fft, .gate_threshold = 0.5};
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        biased.tensors[tensor] = tuner->trainee.parameters[tensor].values;
    if (!run->options->twiddles && !has_twiddles(run->start))
        biased.tensors[BFLY_TENSOR_ENCODER_TWIDDLES] = NULL;
    *view = biased;
    view->tensors[BFLY_TENSOR_DENOISE_BIAS] = NULL;
    BFLY_TRY(bfly_tuner_measure(tuner, view->n_fft, view, held_out_error, error));

    double biased_error = INFINITY;
    if (!run->options->unpaired)
        BFLY_TRY(bfly_tuner_measure(tuner, view->n_fft, &biased, &biased_error, error));
    if (biased_error < *held_out_error * (1 - least_bias_benefit)) {
        *view = biased;
        *held_out_error = biased_error;
    }
    return BFLY_OK;
}

bfly_status bfly_tuner_export(bfly_tuner *tuner, const bfly_checkpoint *view,
                              bfly_checkpoint *model, bfly_error *error)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (view->tensors[tensor])
            BFLY_TRY(bfly_export_tensor(model, tensor, view->tensors[tensor], error));
    return bfly_verdict_reach(&tuner->verdict, &tuner->corpus, model,
                              tuner->trainee.run->options->max_gain, error);
}
