/* How far a model's transforms are from the DFT, as its users will see it. Any thread may call it.
 */
#ifndef BFLY_CORE_TRAIN_TRANSFORM_ERRORS_H
#define BFLY_CORE_TRAIN_TRANSFORM_ERRORS_H

#include "core/backend.h"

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
