/* How far a model's transform is from the DFT. Any thread may call it. */
#ifndef BFLY_CORE_FFTW_ACCURACY_H
#define BFLY_CORE_FFTW_ACCURACY_H

#include "core/backend.h"

/* Writes the model's transform of `count` values, which are whole rows. `finite` is as for
 * bfly_runner_compute(). */
bfly_status bfly_model_transform(bfly_device *device, const bfly_checkpoint *checkpoint,
                                 bfly_output direction, const bfly_complex *in, size_t count,
                                 bfly_complex *out, bool *finite, bfly_error *error);

/* Runs the model on `device`, and gives |output - reference| / |reference| against FFTW on seeded
 * noise: real for BFLY_FFT, complex for BFLY_INVERSE_FFT. It is infinite if the model overflows. */
bfly_status bfly_model_error(bfly_device *device, const bfly_checkpoint *checkpoint,
                             bfly_output direction, double *relative_error, bfly_error *error);

#endif
