/* The faults of daemon/compute/faults.h, for a job's device. A signal counts as a frame, and a hang
 * fails at once, since only the backend's own timeout would end it. A freeze spins for good, as a
 * driver does. */
#include "daemon/jobs/child/child.h"

#include <sched.h>
#include <stdlib.h>

#include "core/train/step.h"
#include "daemon/compute/faults.h"

/* It stands in for the device's own backend. */
typedef struct faulty_backend {
    bfly_step_backend base;
    const bfly_step_backend *inner;
    fault fault;
    long long threshold, signals;
} faulty_backend;

static faulty_backend *backend_of(const bfly_step_device *device)
{
    return (faulty_backend *)device->backend;
}

static bfly_status admit_batch(const bfly_stepper *stepper, bfly_error *error)
{
    faulty_backend *self = backend_of(stepper->device);
    self->signals += stepper->shape.batch;
    if (self->fault == FAULT_MEMORY && stepper->shape.batch > self->threshold)
        return BFLY_FAIL(error, BFLY_OVERLOADED, "an injected fault leaves it no memory");
    while (self->fault == FAULT_FREEZE && self->signals > self->threshold)
        sched_yield();
    if (self->fault >= FAULT_LOST && self->signals > self->threshold)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "an injected fault ended it");
    return BFLY_OK;
}

static bfly_status run_step(bfly_stepper *stepper, const bfly_step *step, double *loss,
                            bfly_error *error)
{
    BFLY_TRY(admit_batch(stepper, error));
    return backend_of(stepper->device)->inner->step(stepper, step, loss, error);
}

static bfly_status backward(bfly_stepper *stepper, const float *rows,
                            const bfly_complex *spectra_gradient, bfly_error *error)
{
    BFLY_TRY(admit_batch(stepper, error));
    return backend_of(stepper->device)->inner->backward(stepper, rows, spectra_gradient, error);
}

static void close_device(bfly_step_device *device)
{
    faulty_backend *self = backend_of(device);
    self->inner->close(device);
    free(self);
}

static bfly_status wrap(const char *text, bfly_step_device *device, bfly_error *error)
{
    faulty_backend made = {.base = *device->backend, .inner = device->backend};
    made.base.step = run_step;
    made.base.backward = backward;
    made.base.close = close_device;
    BFLY_TRY(faults_parse(text, &made.fault, &made.threshold, error));
    if (made.fault == FAULT_COMPILE)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED, "an injected fault stops it compiling");

    faulty_backend *kept = malloc(sizeof *kept);
    if (!kept)
        return BFLY_FAIL_MEMORY(error);
    *kept = made;
    device->backend = &kept->base;
    return BFLY_OK;
}

bfly_status child_inject_fault(const char *text, bfly_step_device **device, bfly_error *error)
{
    bfly_status status = wrap(text, *device, error);
    if (status != BFLY_OK) {
        (*device)->backend->close(*device);
        *device = NULL;
    }
    return status;
}
