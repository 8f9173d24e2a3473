/* Every output in plain double precision, written from the definitions. It shares no code with the
 * product, not even its framing. */
#ifndef BFLY_TESTS_UNIT_KERNELS_REFERENCE_H
#define BFLY_TESTS_UNIT_KERNELS_REFERENCE_H

#include "core/base/checkpoint.h"
#include "core/frontend/framing.h"

typedef struct reference_result {
    int64_t frame_count;
    size_t value_count;
    double *frames; /* laid out as a task's */
    double *psd;
} reference_result;

/* `model` may be NULL. `clip` is whole. */
reference_result reference_compute(const bfly_settings *settings, const bfly_checkpoint *model,
                                   const bfly_signal *clip);

void reference_free(reference_result *result);

double reference_mel_weight(const bfly_settings *settings, int row, int bin);

/* In place on n interleaved (re, im) pairs: the model's transform, mask and denoiser, or the DFT
 * if it is NULL. A negative `gate_threshold` is the model's own. */
void reference_transform(const bfly_checkpoint *model, double gate_threshold, bool inverse,
                         int size, double *values);

#endif
