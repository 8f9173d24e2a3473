#include "core/train/optimizer.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/cpu/denormals.h"
#include "core/plan/plan.h"

static const bfly_optimizer *const optimizers[] = {
    [BFLY_OPTIMIZER_SGD] = &bfly_optimizer_sgd,
    [BFLY_OPTIMIZER_ADAM] = &bfly_optimizer_adam,
    [BFLY_OPTIMIZER_DIAG] = &bfly_optimizer_diag,
};

const bfly_optimizer *bfly_optimizer_of(const bfly_train_options *options)
{
    return optimizers[options->optimizer];
}

bool bfly_parameter_allocate(bfly_parameter *parameter, size_t length, bfly_arena *arena)
{
    float **const arrays[] = {&parameter->values, &parameter->gradient, &parameter->mean,
                              &parameter->square, &parameter->change};
    for (size_t i = 0; i < BFLY_COUNT(arrays); i++) {
        *arrays[i] = bfly_arena_array(arena, length, sizeof(float));
        if (!*arrays[i])
            return false;
    }
    parameter->length = length;
    return true;
}

void bfly_parameter_forget(bfly_parameter *parameter)
{
    for (size_t i = 0; i < parameter->length; i++)
        parameter->mean[i] = parameter->square[i] = 0;
}

void bfly_parameter_persist(bfly_parameter *parameter, bfly_state *state)
{
    size_t size = parameter->length * sizeof(float);
    bfly_state_field(state, parameter->values, size);
    bfly_state_field(state, parameter->mean, size);
    bfly_state_field(state, parameter->square, size);
}

double bfly_falling_rate(double peak, double fall, int64_t step, int64_t step_count)
{
    int64_t held = step_count * 3 / 10;
    if (step <= held)
        return peak;
    return peak * pow(fall, (double)(step - held) / (double)(step_count - 1 - held));
}

/* Several running sums, so that it vectorises without leave to reorder. */
static double sum_of_squares(const float *values, size_t count)
{
    double sums[8] = {0};
    size_t i = 0;
    for (; i + BFLY_COUNT(sums) <= count; i += BFLY_COUNT(sums))
        for (size_t j = 0; j < BFLY_COUNT(sums); j++)
            sums[j] += (double)values[i + j] * values[i + j];
    double total = 0;
    for (; i < count; i++)
        total += (double)values[i] * values[i];
    for (size_t j = 0; j < BFLY_COUNT(sums); j++)
        total += sums[j];
    return total;
}

static inline bfly_complex on_unit_circle(float re, float im)
{
    float factor = 1 / sqrtf(re * re + im * im + FLT_MIN);
    return (bfly_complex){re * factor, im * factor};
}

/* Turning w by a small angle a is w (1 + i tan a), brought back to the circle. That needs no sine,
 * and no stored angle, whose resolution near pi would be a quarter of a twiddle's. */
static void turn(bfly_complex *restrict twiddles, const float *restrict angles, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float tangent = angles[i] * (1 + angles[i] * angles[i] * (1.0F / 3));
        bfly_complex w = twiddles[i];
        twiddles[i] = on_unit_circle(w.re + w.im * tangent, w.im - w.re * tangent);
    }
}

static void apply(const bfly_train_options *options, const bfly_update *update, float clip,
                  int64_t step)
{
    const bfly_optimizer *optimizer = bfly_optimizer_of(options);
    const bfly_parameter *parameter = update->parameter;
    size_t first = update->first;
    float *values = parameter->values + first;
    const float *gradient = parameter->gradient + first;
    float *change = parameter->change;
    bfly_descent descent = {
        update->count, change, parameter->mean + first, parameter->square + first,
        update->rate,  step};

    if (update->projected && optimizer->adaptive) {
        descent.count /= 2;
        for (size_t i = 0; i < descent.count; i++)
            change[i] =
                clip * (gradient[2 * i + 1] * values[2 * i] - gradient[2 * i] * values[2 * i + 1]);
        optimizer->descend(options, &descent);
        turn((bfly_complex *)values, change, descent.count);
        return;
    }

    for (size_t i = 0; i < descent.count; i++)
        change[i] = clip * gradient[i];
    optimizer->descend(options, &descent);
    float kept = (float)fmax(1 - update->rate * options->weight_decay, 0);
    for (size_t i = 0; i < descent.count; i++)
        values[i] = kept * values[i] - change[i];
    for (size_t i = 0; update->projected && i < descent.count / 2; i++)
        ((bfly_complex *)values)[i] = on_unit_circle(values[2 * i], values[2 * i + 1]);
}

bool bfly_optimize(const bfly_train_options *options, const bfly_update *updates,
                   size_t update_count, int64_t step)
{
    double total = 0;
    for (size_t i = 0; i < update_count; i++)
        total +=
            sum_of_squares(updates[i].parameter->gradient + updates[i].first, updates[i].count);
    if (!isfinite(total))
        return false;
    double norm = sqrt(total);
    bool clipped = options->grad_clip > 0 && norm > options->grad_clip;

    uint64_t mode = bfly_denormals_flush();
    for (size_t i = 0; i < update_count; i++)
        apply(options, &updates[i], clipped ? (float)(options->grad_clip / norm) : 1, step);
    bfly_denormals_restore(mode);
    return true;
}
