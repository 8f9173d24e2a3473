/* Descent with a diagonal preconditioner: the gradient over the root of its mean square. That is
 * Adam with no memory of the gradient itself. */
#include "core/train/optimizer.h"

static void descend(const bfly_train_options *options, const bfly_descent *descent)
{
    bfly_train_options forgetful = {.beta1 = 0, .beta2 = options->beta2, .eps = options->eps};
    bfly_optimizer_adam.descend(&forgetful, descent);
}

const bfly_optimizer bfly_optimizer_diag = {descend, .adaptive = true};
