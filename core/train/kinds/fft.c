/* Shared twiddles that give the FFT. */
#include "core/train/course.h"

static bfly_status open_fft(void *course, bfly_train_run *run, bfly_error *error)
{
    const bfly_train_options *options = run->options;
    BFLY_TRY(bfly_course_open(course, run, options->n_fft, BFLY_STEP_ENCODER, error));
    bfly_course_add_phase(course, BFLY_PHASE_ENCODER, options->steps);
    run->progress.total_steps = bfly_course_steps_left(course);
    return BFLY_OK;
}

const bfly_recipe bfly_recipe_fft = BFLY_COURSE_RECIPE(open_fft);
