#include "core/train/trainee.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/train/noise.h"

bfly_status bfly_trainee_open(bfly_trainee *trainee, bfly_train_run *run, int32_t n_fft,
                              uint32_t parameters, bfly_error *error)
{
    *trainee = (bfly_trainee){.run = run, .shape = {n_fft, run->options->batch, parameters}};
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (parameters >> tensor & 1 &&
            !bfly_parameter_allocate(&trainee->parameters[tensor],
                                     bfly_tensor_length(tensor, n_fft), &trainee->arena))
            return BFLY_FAIL_MEMORY(error);
    return BFLY_OK;
}

static void drop_stepper(bfly_trainee *trainee)
{
    if (trainee->stepper)
        trainee->stepper->device->backend->destroy(trainee->stepper);
    trainee->stepper = NULL;
}

void bfly_trainee_close(bfly_trainee *trainee)
{
    drop_stepper(trainee);
    bfly_arena_clear(&trainee->arena);
}

void bfly_trainee_persist(bfly_trainee *trainee, bfly_state *state)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        bfly_parameter_persist(&trainee->parameters[tensor], state);
    if (state->restored)
        drop_stepper(trainee);
}

void bfly_trainee_touch(bfly_trainee *trainee, bfly_tensor tensor, size_t first, size_t count)
{
    size_t *stale_first = &trainee->stale[tensor].first;
    size_t *stale_end = &trainee->stale[tensor].end;
    *stale_first = *stale_end ? BFLY_MIN(*stale_first, first) : first;
    *stale_end = BFLY_MAX(*stale_end, first + count);
}

/* A normal deviate, by Box and Muller's method. */
static double normal_at(uint64_t key, uint32_t index)
{
    double uniform = (1 - (double)bfly_noise(key, 2 * index)) / 2;
    return sqrt(-2 * log(uniform)) * cos(M_PI * bfly_noise(key, 2 * index + 1));
}

static void start_twiddles(bfly_trainee *trainee, bfly_tensor tensor)
{
    const bfly_train_options *options = trainee->run->options;
    const bfly_checkpoint *start = trainee->run->start;
    bfly_parameter *parameter = &trainee->parameters[tensor];
    bfly_complex *twiddles = (bfly_complex *)parameter->values;
    const float *given = NULL;
    if (start)
        given = start->tensors[start->tensors[tensor] ? tensor : BFLY_TENSOR_TWIDDLES];
    if (given)
        memcpy(twiddles, given, parameter->length * sizeof *given);
    else if (options->start != BFLY_START_RANDOM)
        bfly_exact_twiddles(trainee->shape.n_fft, parameter->values);

    bool random = options->start == BFLY_START_RANDOM;
    if (!random && options->start != BFLY_START_NOISY)
        return;
    uint64_t key = bfly_noise_key(options->seed, BFLY_DRAW_START,
                                  (int64_t)trainee->shape.n_fft * BFLY_TENSOR_COUNT + tensor);
    for (uint32_t i = 0; i < parameter->length / 2; i++) {
        double angle = random ? M_PI * bfly_noise(key, i)
                              : atan2((double)twiddles[i].im, (double)twiddles[i].re) +
                                    options->start_sigma * normal_at(key, i);
        twiddles[i] = (bfly_complex){(float)cos(angle), (float)sin(angle)};
    }
}

void bfly_trainee_start(bfly_trainee *trainee)
{
    for (bfly_tensor tensor = BFLY_TENSOR_ENCODER_TWIDDLES; tensor <= BFLY_TENSOR_DECODER_TWIDDLES;
         tensor++) {
        if (!trainee->parameters[tensor].length)
            continue;
        start_twiddles(trainee, tensor);
        bfly_trainee_touch(trainee, tensor, 0, trainee->parameters[tensor].length);
    }
}

static bfly_status update_stepper(bfly_trainee *trainee, bfly_error *error)
{
    bfly_step_device *device = trainee->run->device;
    if (!trainee->stepper || trainee->stepper->device != device) {
        drop_stepper(trainee);
        bfly_stepper *created = NULL;
        BFLY_TRY(device->backend->create(device, &trainee->shape, &created, error));
        trainee->stepper = created;
        for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
            bfly_trainee_touch(trainee, tensor, 0, trainee->parameters[tensor].length);
    }
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        size_t first = trainee->stale[tensor].first;
        size_t end = trainee->stale[tensor].end;
        if (end)
            BFLY_TRY(device->backend->write(trainee->stepper, tensor, first, end - first,
                                            trainee->parameters[tensor].values + first, error));
        trainee->stale[tensor].end = 0;
    }
    return BFLY_OK;
}

static bfly_status attempt(bfly_trainee *trainee, bfly_training_pass *pass, void *context,
                           bfly_error *error)
{
    BFLY_TRY(update_stepper(trainee, error));
    return pass(trainee, context, error);
}

bfly_status bfly_trainee_run(bfly_trainee *trainee, bfly_training_pass *pass, void *context,
                             bfly_error *error)
{
    bfly_train_run *run = trainee->run;
    if (run->device != run->cpu) {
        bfly_error cause;
        if (attempt(trainee, pass, context, &cause) == BFLY_OK)
            return BFLY_OK;
        bfly_run_note(run, "%s failed, so training is continuing on the CPU: %s", run->device->name,
                      cause.message);
        run->device = run->cpu;
    }
    return attempt(trainee, pass, context, error);
}

bfly_status bfly_trainee_fetch(bfly_trainee *trainee, bfly_tensor tensor, size_t first,
                               size_t count, bfly_error *error)
{
    return trainee->stepper->device->backend->read_gradient(
        trainee->stepper, tensor, first, count, trainee->parameters[tensor].gradient + first,
        error);
}

bfly_status bfly_export_tensor(bfly_checkpoint *model, bfly_tensor tensor, const float *values,
                               bfly_error *error)
{
    size_t size = bfly_tensor_length(tensor, model->n_fft) * sizeof *values;
    model->tensors[tensor] = malloc(size);
    if (!model->tensors[tensor])
        return BFLY_FAIL_MEMORY(error);
    memcpy(model->tensors[tensor], values, size);
    return BFLY_OK;
}

bfly_status bfly_export_start(bfly_checkpoint *model, const bfly_checkpoint *start,
                              bfly_error *error)
{
    for (bfly_tensor tensor = 0; start && tensor < BFLY_TENSOR_COUNT; tensor++)
        if (start->tensors[tensor])
            BFLY_TRY(bfly_export_tensor(model, tensor, start->tensors[tensor], error));
    if (start)
        model->gate_threshold = start->gate_threshold;
    return BFLY_OK;
}
