/* The encoder, then the decoder, then both. Each phase ends in a checkpoint. */
#include "core/train/course.h"

static bfly_status open_phased(void *course, bfly_train_run *run, bfly_error *error)
{
    const bfly_train_options *options = run->options;
    BFLY_TRY(bfly_course_open(course, run, options->n_fft, BFLY_STEP_ENCODER | BFLY_STEP_DECODER,
                              error));
    bfly_course_add_phase(course, BFLY_PHASE_ENCODER, options->encoder_steps);
    bfly_course_add_phase(course, BFLY_PHASE_DECODER, options->decoder_steps);
    bfly_course_add_phase(course, BFLY_PHASE_JOINT, options->joint_steps);
    run->progress.total_steps = bfly_course_steps_left(course);
    return BFLY_OK;
}

const bfly_recipe bfly_recipe_phased = BFLY_COURSE_RECIPE(open_phased);
