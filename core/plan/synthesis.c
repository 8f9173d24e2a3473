/* The part of the plan compiler for the outputs that are audio. */
#include "core/plan/plan.h"

#include "core/base/settings.h"

/* A sample whose squared windows add up to less cannot be recovered. This is torch's bound. */
#define LEAST_ENVELOPE 1e-11

static bfly_status compile_weights(bfly_plan *plan, bfly_error *error)
{
    const bfly_settings *settings = &plan->settings;
    bfly_synthesis *synthesis = &plan->synthesis;
    int32_t hop = settings->hop;
    synthesis->least_envelope = LEAST_ENVELOPE * settings->input_scale * settings->input_scale;
    synthesis->envelope = bfly_arena_array(&plan->tables, (size_t)hop, sizeof(double));
    synthesis->weights = bfly_arena_array(&plan->tables, (size_t)settings->win, sizeof(float));
    if (!synthesis->envelope || !synthesis->weights)
        return BFLY_FAIL_MEMORY(error);

    for (int32_t i = 0; i < settings->win; i++)
        synthesis->envelope[i % hop] += (double)plan->window[i] * plan->window[i];
    for (int32_t i = 0; i < settings->win; i++) {
        double envelope = synthesis->envelope[i % hop];
        if (envelope < synthesis->least_envelope)
            return BFLY_FAIL(error, BFLY_INVALID,
                             "windows of %d samples at a hop of %d leave gaps: sample %d of each "
                             "hop has no weight in any frame; use a smaller hop or another window",
                             settings->win, hop, i);
        synthesis->weights[i] = (float)(plan->window[i] / (envelope * settings->n_fft));
    }
    return BFLY_OK;
}

/* The plan of a transform of whole rows, with no window. */
static bfly_status compile_rows(int32_t size, bfly_output output, const bfly_checkpoint *checkpoint,
                                bfly_plan **plan, bfly_error *error)
{
    bfly_settings_request request = {
        .outputs = output,
        .overrides = output == BFLY_SPECTRUM ? "window=none kind=complex" : NULL,
        .row_length = size,
    };
    bfly_settings settings;
    BFLY_TRY(bfly_settings_resolve(&request, &settings, error));
    return bfly_plan_compile(&settings, checkpoint, plan, error);
}

static bfly_status compile_decoder(bfly_plan *plan, const bfly_checkpoint *checkpoint,
                                   bfly_error *error)
{
    bfly_plan **decoder = &plan->synthesis.decoder;
    if (checkpoint) {
        BFLY_TRY(compile_rows(plan->settings.n_fft, BFLY_INVERSE_FFT, checkpoint, decoder, error));
        if ((*decoder)->twiddles)
            return BFLY_OK;
        bfly_plan_destroy(*decoder);
        *decoder = NULL;
    }
    return compile_rows(plan->settings.n_fft, BFLY_SPECTRUM, NULL, decoder, error);
}

/* A learned decoder was trained on all its encoder's bins, which need not mirror each other. */
static bfly_status compile_encoder(bfly_plan *plan, const bfly_checkpoint *checkpoint,
                                   bfly_error *error)
{
    bfly_settings settings = plan->settings;
    settings.outputs = plan->synthesis.decoder->twiddles ? BFLY_FFT : BFLY_SPECTRUM;
    settings.kind = BFLY_KIND_COMPLEX;
    return bfly_plan_compile(&settings, checkpoint, &plan->synthesis.encoder, error);
}

bfly_status bfly_synthesis_compile(bfly_plan *plan, const bfly_checkpoint *checkpoint,
                                   bfly_error *error)
{
    BFLY_TRY(compile_weights(plan, error));
    BFLY_TRY(compile_decoder(plan, checkpoint, error));
    if (plan->settings.outputs == BFLY_FILTER)
        BFLY_TRY(compile_encoder(plan, checkpoint, error));

    const bfly_plan *encoder = plan->synthesis.encoder, *decoder = plan->synthesis.decoder;
    plan->memory += decoder->memory + (encoder ? encoder->memory : 0);
    plan->live_butterflies = decoder->live_butterflies + (encoder ? encoder->live_butterflies : 0);
    return BFLY_OK;
}
