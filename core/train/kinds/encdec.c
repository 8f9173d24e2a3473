/* An encoder, and a decoder that undoes it. */
#include "core/train/course.h"

static bfly_status open_encdec(void *course, bfly_train_run *run, bfly_error *error)
{
    const bfly_train_options *options = run->options;
    BFLY_TRY(bfly_course_open(course, run, options->n_fft, BFLY_STEP_ENCODER | BFLY_STEP_DECODER,
                              error));
    bfly_course_add_round_trip(course, options->steps);
    run->progress.total_steps = bfly_course_steps_left(course);
    return BFLY_OK;
}

const bfly_recipe bfly_recipe_encdec = BFLY_COURSE_RECIPE(open_encdec);
