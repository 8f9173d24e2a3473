/* Runs a model just as the daemon would, so that errors are those that its users will see.
 * It belongs to one thread at a time. */
#ifndef BFLY_CORE_TRAIN_SERVING_H
#define BFLY_CORE_TRAIN_SERVING_H

#include "core/backend.h"

/* A zeroed one may be closed. */
typedef struct bfly_serving {
    bfly_device *device;
    bfly_plan *plan;
    bfly_program *program;
    bfly_executor *executor;
} bfly_serving;

/* `model` may be NULL. Close it even after a failure. */
bfly_status bfly_serving_open(bfly_serving *serving, bfly_device *device,
                              const bfly_settings *settings, const bfly_checkpoint *model,
                              bfly_error *error);
void bfly_serving_close(bfly_serving *serving);

/* Writes the frames of a clip of `length` samples: floats, or for an FFT, bfly_complex. Clears
 * `*finite` if they overflow, and otherwise leaves it alone. */
bfly_status bfly_serving_run(bfly_serving *serving, const void *samples, int64_t length,
                             void *frames, bool *finite, bfly_error *error);

/* |output - reference| / |reference| on seeded noise; infinite if the model overflows. */
typedef struct bfly_transform_errors {
    double forward, inverse; /* against FFTW */
    double round_trip;       /* of real signals x, against n x */
} bfly_transform_errors;

/* `model` may be NULL. */
bfly_status bfly_transform_measure(bfly_device *device, int32_t n_fft, const bfly_checkpoint *model,
                                   bfly_transform_errors *errors, bfly_error *error);

/* A new JSON object, or NULL if there is no memory. */
struct json_t *bfly_transform_errors_to_json(const bfly_transform_errors *errors);

#endif
