/* Plain gradient descent. */
#include "core/train/optimizer.h"

static void descend(const bfly_train_options *options, const bfly_descent *descent)
{
    (void)options;
    float rate = (float)descent->rate;
    for (size_t i = 0; i < descent->count; i++)
        descent->change[i] *= rate;
}

const bfly_optimizer bfly_optimizer_sgd = {descend, .adaptive = false};
