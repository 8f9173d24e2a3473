#include "core/train/course.h"

#include <math.h>
#include <stdio.h>

#include "core/train/noise.h"

/* Twiddles on the unit circle, however wrong, give a relative error of at most 2. */
static const double diverged_error = 1000;

bfly_status bfly_course_open(bfly_course *course, bfly_train_run *run, int32_t n_fft,
                             uint32_t twiddles, bfly_error *error)
{
    BFLY_TRY(bfly_trainee_open(&course->trainee, run, n_fft, twiddles, error));
    bfly_course_reset(course);
    return BFLY_OK;
}

void bfly_course_close(void *course)
{
    bfly_trainee_close(&((bfly_course *)course)->trainee);
}

void bfly_course_persist(void *work, bfly_state *state)
{
    bfly_course *course = work;
    BFLY_STATE_FIELD(state, course->syllabus);
    bfly_trainee_persist(&course->trainee, state);
}

typedef struct batch {
    bfly_step step;
    double loss;
    size_t first, count; /* the floats of the stages that learn */
} batch;

static bfly_status run_batch(bfly_trainee *trainee, void *context, bfly_error *error)
{
    batch *taken = context;
    bfly_stepper *stepper = trainee->stepper;
    BFLY_TRY(stepper->device->backend->step(stepper, &taken->step, &taken->loss, error));
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (taken->step.wanted >> tensor & 1)
            BFLY_TRY(bfly_trainee_fetch(trainee, tensor, taken->first, taken->count, error));
    return BFLY_OK;
}

static bfly_status check_loss(const bfly_trainee *trainee, const batch *taken, bfly_error *error)
{
    double n = trainee->shape.n_fft;
    bool round_trip = taken->step.objective == BFLY_OBJECTIVE_ROUND_TRIP;
    double target_power = round_trip ? n * (n + taken->step.spectrum_weight) : n;
    if (taken->loss < target_power * diverged_error * diverged_error)
        return BFLY_OK;
    char symptom[64] = "the loss is not finite";
    if (isfinite(taken->loss))
        snprintf(symptom, sizeof symptom, "the loss has grown to %.3g", taken->loss);
    return bfly_run_diverged(trainee->run, symptom, error);
}

static bfly_status learn(bfly_course *course, const bfly_lesson *lesson, bfly_error *error)
{
    bfly_trainee *trainee = &course->trainee;
    bfly_train_run *run = trainee->run;
    int32_t step = course->syllabus.step;
    size_t n = (size_t)trainee->shape.n_fft;
    batch taken = {lesson->step, .first = n * (size_t)lesson->step.first_stage,
                   .count = n * (size_t)(lesson->step.end_stage - lesson->step.first_stage)};
    taken.step.key = bfly_noise_key(run->options->seed, BFLY_DRAW_BATCH, run->progress.step);
    BFLY_TRY(bfly_trainee_run(trainee, run_batch, &taken, error));
    BFLY_TRY(check_loss(trainee, &taken, error));

    double rate = bfly_falling_rate(lesson->rate, lesson->fall, step, lesson->step_count);
    bfly_update updates[2];
    size_t update_count = 0;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!(lesson->step.wanted >> tensor & 1))
            continue;
        if (step == 0)
            bfly_parameter_forget(&trainee->parameters[tensor]);
        updates[update_count++] = (bfly_update){&trainee->parameters[tensor], taken.first,
                                                taken.count, rate, run->options->project};
        bfly_trainee_touch(trainee, tensor, taken.first, taken.count);
    }
    if (!bfly_optimize(run->options, updates, update_count, step + 1))
        return bfly_run_diverged(run, "a gradient is not finite", error);
    bfly_run_count_step(run, taken.loss);
    return BFLY_OK;
}

static bfly_status check_convergence(bfly_course *course, const bfly_lesson *lesson,
                                     bool *converged, bfly_error *error)
{
    const bfly_train_options *options = course->trainee.run->options;
    batch held_out = {.step = lesson->step};
    held_out.step.wanted = 0;
    double total = 0;
    for (int32_t i = 0; i < options->eval_batches; i++) {
        held_out.step.key = bfly_noise_key(options->seed, BFLY_DRAW_HELD_OUT, i);
        BFLY_TRY(bfly_trainee_run(&course->trainee, run_batch, &held_out, error));
        total += held_out.loss;
    }
    *converged =
        bfly_stopping_check(&course->syllabus.stopping, options, total / options->eval_batches);
    return BFLY_OK;
}

/* The model as it stands, on the course's own arrays. One direction alone has shared twiddles. */
static bfly_checkpoint view_of(const bfly_course *course)
{
    const bfly_trainee *trainee = &course->trainee;
    float *encoder = trainee->parameters[BFLY_TENSOR_ENCODER_TWIDDLES].values;
    float *decoder = trainee->parameters[BFLY_TENSOR_DECODER_TWIDDLES].values;
    bfly_checkpoint view = {.n_fft = trainee->shape.n_fft};
    if (encoder && decoder) {
        view.tensors[BFLY_TENSOR_ENCODER_TWIDDLES] = encoder;
        view.tensors[BFLY_TENSOR_DECODER_TWIDDLES] = decoder;
    } else {
        view.tensors[BFLY_TENSOR_TWIDDLES] = encoder ? encoder : decoder;
    }
    return view;
}

static void name_lesson(const bfly_course *course, const bfly_lesson *lesson)
{
    bfly_train_run *run = course->trainee.run;
    bool paired = course->trainee.shape.parameters == (BFLY_STEP_ENCODER | BFLY_STEP_DECODER);
    const char *name = paired ? bfly_phase_names[lesson->phase] : "twiddles";
    int32_t stage_count = bfly_stage_count(course->trainee.shape.n_fft);
    if (lesson->step.end_stage - lesson->step.first_stage == stage_count)
        bfly_run_set_phase(run, "%s", name);
    else
        bfly_run_set_phase(run, "%s, stage %d of %d", name, stage_count - lesson->step.first_stage,
                           stage_count);
}

bfly_status bfly_course_step(bfly_course *course, bfly_phase *ended, bfly_error *error)
{
    bfly_train_run *run = course->trainee.run;
    bfly_syllabus *syllabus = &course->syllabus;
    *ended = BFLY_PHASE_COUNT;
    if (syllabus->lesson == syllabus->lesson_count)
        return BFLY_OK;
    const bfly_lesson *lesson = &syllabus->lessons[syllabus->lesson];
    bfly_phase_result *result = &syllabus->phases[lesson->phase];
    if (syllabus->step == 0)
        name_lesson(course, lesson);
    BFLY_TRY(learn(course, lesson, error));
    syllabus->step++;
    result->step_count++;

    bool converged = false;
    if (syllabus->step < lesson->step_count && bfly_stopping_is_due(run->options, syllabus->step))
        BFLY_TRY(check_convergence(course, lesson, &converged, error));
    if (syllabus->step < lesson->step_count && !converged)
        return BFLY_OK;

    run->progress.total_steps -= lesson->step_count - syllabus->step;
    result->converged |= converged;
    syllabus->step = 0;
    syllabus->stopping = (bfly_stopping){0};
    if (++syllabus->lesson < syllabus->lesson_count && lesson[1].phase == lesson->phase)
        return BFLY_OK;

    *ended = lesson->phase;
    result->ended = true;
    bfly_checkpoint view = view_of(course);
    return bfly_transform_measure(run->serving, view.n_fft, &view, &result->errors, error);
}

bfly_status bfly_course_advance(void *work, bfly_error *error)
{
    bfly_course *course = work;
    bfly_train_run *run = course->trainee.run;
    bfly_phase ended = BFLY_PHASE_COUNT;
    BFLY_TRY(bfly_course_step(course, &ended, error));
    if (ended != BFLY_PHASE_COUNT && run->options->kind == BFLY_TRAIN_PHASED)
        bfly_run_end_phase(run, bfly_phase_names[ended]);
    if (!bfly_course_steps_left(course))
        bfly_run_finish(run);
    return BFLY_OK;
}

bfly_status bfly_course_export(void *course, int32_t index, bfly_checkpoint *model,
                               bfly_error *error)
{
    (void)index;
    bfly_checkpoint view = view_of(course);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (view.tensors[tensor])
            BFLY_TRY(bfly_export_tensor(model, tensor, view.tensors[tensor], error));
    return BFLY_OK;
}

double bfly_round_trip_score(const bfly_train_options *options, const bfly_transform_errors *errors)
{
    return fmax(errors->round_trip, options->spectrum_weight > 0 ? errors->forward : 0);
}

bfly_status bfly_course_measure(void *course, int32_t n_fft, const bfly_checkpoint *model,
                                double *result, bfly_error *error)
{
    const bfly_trainee *trainee = &((bfly_course *)course)->trainee;
    bfly_transform_errors errors;
    BFLY_TRY(bfly_transform_measure(trainee->run->serving, n_fft, model, &errors, error));
    *result = trainee->shape.parameters == BFLY_STEP_ENCODER ? errors.forward
              : trainee->shape.parameters == BFLY_STEP_DECODER
                  ? errors.inverse
                  : bfly_round_trip_score(trainee->run->options, &errors);
    return BFLY_OK;
}

json_t *bfly_course_results(void *course)
{
    const bfly_phase_result *results = ((bfly_course *)course)->syllabus.phases;
    json_t *phases = json_array();
    for (bfly_phase phase = 0; phase < BFLY_PHASE_COUNT; phase++) {
        if (!results[phase].ended)
            continue;
        json_t *row =
            json_pack("{ss sI sb}", "phase", bfly_phase_names[phase], "steps",
                      (json_int_t)results[phase].step_count, "converged", results[phase].converged);
        json_object_update_new(row, bfly_transform_errors_to_json(&results[phase].errors));
        json_array_append_new(phases, row);
    }
    return json_pack("{so}", "phases", phases);
}
