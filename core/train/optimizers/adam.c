/* Adam: the mean gradient over the root of its mean square, both corrected for starting at zero. */
#include <math.h>

#include "core/train/optimizer.h"

static void descend(const bfly_train_options *options, const bfly_descent *descent)
{
    double step = (double)descent->step;
    float rate = (float)(descent->rate / (1 - pow(options->beta1, step)));
    float square_gain = (float)(1 / (1 - pow(options->beta2, step)));
    float mean_share = (float)(1 - options->beta1);
    float square_share = (float)(1 - options->beta2);
    float eps = (float)options->eps;

    float *restrict change = descent->change;
    float *restrict mean = descent->mean;
    float *restrict square = descent->square;
    for (size_t i = 0; i < descent->count; i++) {
        mean[i] += mean_share * (change[i] - mean[i]);
        square[i] += square_share * (change[i] * change[i] - square[i]);
        change[i] = rate * mean[i] / (sqrtf(square_gain * square[i]) + eps);
    }
}

const bfly_optimizer bfly_optimizer_adam = {descend, .adaptive = true};
