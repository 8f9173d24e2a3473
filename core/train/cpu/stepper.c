/* The CPU behind the step interface: memory, and the choice of instruction set. */
#include "core/train/cpu/stepper.h"

#include <stdlib.h>
#include <string.h>

#include "core/cpu/cpu.h"
#include "core/cpu/denormals.h"
#include "core/fftw/rows.h"
#include "core/plan/network.h"

extern const bfly_step_kernels bfly_step_kernels_baseline, bfly_step_kernels_avx2,
    bfly_step_kernels_avx512;

typedef struct cpu_device {
    bfly_step_device base;
    const bfly_step_kernels *kernels;
} cpu_device;

void bfly_exact_twiddles(int32_t n_fft, float *twiddles)
{
    bfly_complex *row = (bfly_complex *)twiddles;
    for (int32_t span = 1; span < n_fft; span *= 2, row += n_fft / 2)
        for (int32_t i = 0; i < n_fft / 2; i++)
            row[i] = i < span ? bfly_unit_root(i, 2 * (int64_t)span) : row[i - span];
}

static const bfly_step_kernels *kernels_of(const bfly_stepper *stepper)
{
    return ((const cpu_device *)stepper->device)->kernels;
}

static void destroy(bfly_stepper *base)
{
    if (base)
        bfly_arena_clear(&((bfly_cpu_stepper *)base)->arena);
    free(base);
}

/* Sets `*failed` if there is no memory, so that a run of these needs one check. */
static void *allocate(bfly_cpu_stepper *stepper, size_t count, size_t item_size, bool *failed)
{
    void *array = bfly_arena_array(&stepper->arena, count, item_size);
    *failed |= !array;
    return array;
}

/* A pass streams through positions a power of two apart, in two buffers. If both began at the same
 * place in a page, all those streams would compete for one set of the cache. */
static void *allocate_buffer(bfly_cpu_stepper *stepper, int32_t index, bool *failed)
{
    size_t offset = (size_t)index * 11 * BFLY_CACHE_LINE;
    size_t size = (size_t)stepper->base.shape.n_fft * BFLY_STEP_GROUP * sizeof(bfly_complex);
    char *buffer = allocate(stepper, offset + size, 1, failed);
    return buffer ? buffer + offset : NULL;
}

static bool allocate_all(bfly_cpu_stepper *stepper)
{
    const bfly_step_shape *shape = &stepper->base.shape;
    size_t n = (size_t)shape->n_fft;
    bool failed = false;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!(shape->parameters >> tensor & 1))
            continue;
        size_t length = bfly_tensor_length(tensor, shape->n_fft);
        stepper->values[tensor] = allocate(stepper, length, sizeof(float), &failed);
        stepper->gradients[tensor] = allocate(stepper, length, sizeof(float), &failed);
    }
    stepper->exact = allocate(stepper, n * (size_t)stepper->stage_count, sizeof(float), &failed);
    stepper->reversed = allocate(stepper, n, sizeof *stepper->reversed, &failed);

    /* A pass takes two stages, unless they have gates. */
    int32_t pass_count =
        shape->parameters & BFLY_STEP_GATES ? stepper->stage_count : (stepper->stage_count + 1) / 2;
    for (int32_t i = 0; i <= pass_count; i++) {
        if (shape->parameters != BFLY_STEP_DECODER)
            stepper->encoder.buffers[i] = allocate_buffer(stepper, i, &failed);
        if (shape->parameters & BFLY_STEP_DECODER)
            stepper->decoder.buffers[i] = allocate_buffer(stepper, i, &failed);
    }
    stepper->target = allocate_buffer(stepper, pass_count + 1, &failed);
    return !failed;
}

static bfly_status create(bfly_step_device *device, const bfly_step_shape *shape,
                          bfly_stepper **created, bfly_error *error)
{
    bfly_cpu_stepper *stepper = calloc(1, sizeof *stepper);
    if (!stepper)
        return BFLY_FAIL_MEMORY(error);
    stepper->base = (bfly_stepper){device, *shape};
    if (shape->parameters & (BFLY_STEP_ENCODER | BFLY_STEP_DECODER))
        stepper->stage_count = bfly_stage_count(shape->n_fft);
    if (!allocate_all(stepper)) {
        destroy(&stepper->base);
        return BFLY_FAIL_MEMORY(error);
    }
    if (stepper->stage_count)
        bfly_exact_twiddles(shape->n_fft, stepper->exact);
    for (int32_t i = 0; i < shape->n_fft; i++)
        stepper->reversed[i] = bfly_bit_reverse((uint32_t)i, stepper->stage_count);
    *created = &stepper->base;
    return BFLY_OK;
}

static bfly_status write_values(bfly_stepper *base, bfly_tensor tensor, size_t first, size_t count,
                                const float *values, bfly_error *error)
{
    (void)error;
    memcpy(((bfly_cpu_stepper *)base)->values[tensor] + first, values, count * sizeof *values);
    return BFLY_OK;
}

static bfly_status read_gradient(bfly_stepper *base, bfly_tensor tensor, size_t first, size_t count,
                                 float *values, bfly_error *error)
{
    (void)error;
    memcpy(values, ((bfly_cpu_stepper *)base)->gradients[tensor] + first, count * sizeof *values);
    return BFLY_OK;
}

static double run_groups(bfly_cpu_stepper *stepper, const bfly_step *step, float weight)
{
    double loss = 0;
    for (int32_t first = 0; first < stepper->base.shape.batch; first += BFLY_STEP_GROUP)
        loss += kernels_of(&stepper->base)->step(stepper, step, weight, first);
    return loss;
}

static bfly_status run_step(bfly_stepper *base, const bfly_step *step, double *loss,
                            bfly_error *error)
{
    (void)error;
    bfly_cpu_stepper *stepper = (bfly_cpu_stepper *)base;
    size_t n = (size_t)base->shape.n_fft;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (step->wanted >> tensor & 1)
            memset(stepper->gradients[tensor] + (size_t)step->first_stage * n, 0,
                   (size_t)(step->end_stage - step->first_stage) * n * sizeof(float));

    uint64_t mode = bfly_denormals_flush();
    bfly_step pass = *step;
    bool apart =
        step->objective == BFLY_OBJECTIVE_ROUND_TRIP && !step->fused && step->spectrum_weight > 0;
    if (apart)
        pass.spectrum_weight = 0;
    *loss = run_groups(stepper, &pass, 1);
    if (apart) {
        pass.objective = BFLY_OBJECTIVE_FORWARD;
        *loss += run_groups(stepper, &pass, step->spectrum_weight);
    }
    bfly_denormals_restore(mode);
    return BFLY_OK;
}

static bfly_status forward(bfly_stepper *base, const float *rows, bfly_complex *spectra,
                           bfly_error *error)
{
    (void)error;
    uint64_t mode = bfly_denormals_flush();
    for (int32_t first = 0; first < base->shape.batch; first += BFLY_STEP_GROUP)
        kernels_of(base)->forward((bfly_cpu_stepper *)base, rows, spectra, first);
    bfly_denormals_restore(mode);
    return BFLY_OK;
}

static bfly_status backward(bfly_stepper *base, const float *rows,
                            const bfly_complex *spectra_gradient, bfly_error *error)
{
    (void)error;
    bfly_cpu_stepper *stepper = (bfly_cpu_stepper *)base;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (stepper->gradients[tensor])
            memset(stepper->gradients[tensor], 0,
                   bfly_tensor_length(tensor, base->shape.n_fft) * sizeof(float));

    uint64_t mode = bfly_denormals_flush();
    for (int32_t first = 0; first < base->shape.batch; first += BFLY_STEP_GROUP)
        kernels_of(base)->backward(stepper, rows, spectra_gradient, first);
    bfly_denormals_restore(mode);
    return BFLY_OK;
}

static void close_device(bfly_step_device *device)
{
    free(device);
}

static const bfly_step_kernels *kernels_named(const char *isa)
{
#ifdef __x86_64__
    if (strcmp(isa, "avx512") == 0)
        return &bfly_step_kernels_avx512;
    if (strcmp(isa, "avx2") == 0)
        return &bfly_step_kernels_avx2;
#endif
    (void)isa;
    return &bfly_step_kernels_baseline;
}

bfly_status bfly_step_open_cpu(const char *isa, bfly_step_device **device, bfly_error *error)
{
    static const bfly_step_backend backend = {
        .create = create,
        .destroy = destroy,
        .write = write_values,
        .read_gradient = read_gradient,
        .step = run_step,
        .forward = forward,
        .backward = backward,
        .close = close_device,
    };
    /* Training uses the instruction set that serving would. */
    bfly_device *serving = NULL;
    BFLY_TRY(bfly_cpu_open(isa, &bfly_fftw_rows, &serving, error));
    cpu_device *opened = malloc(sizeof *opened);
    if (opened) {
        *opened = (cpu_device){{&backend, "cpu", ""}, kernels_named(serving->detail)};
        bfly_text_copy(opened->base.detail, sizeof opened->base.detail, serving->detail);
        *device = &opened->base;
    }
    serving->backend->close(serving);
    return opened ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}
