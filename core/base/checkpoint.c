/* Checking, merging, bypassing and freeing checkpoints in memory. */
#include "core/base/checkpoint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"

static inline bool value_fits(bfly_tensor tensor, float value)
{
    if (tensor == BFLY_TENSOR_GATES)
        return (value >= 0) & (value <= 1);
    if (tensor == BFLY_TENSOR_GATE_MODES)
        return (value == 0) | (fabsf(value) == 1);
    return isfinite(value);
}

static const char *expected_value(bfly_tensor tensor)
{
    if (tensor == BFLY_TENSOR_GATES)
        return "from 0 to 1";
    return tensor == BFLY_TENSOR_GATE_MODES ? "-1, 0 or 1" : "finite";
}

static bfly_status check_values(bfly_tensor tensor, const float *values, int32_t n_fft,
                                bfly_error *error)
{
    /* With no early exit this loop is vectorised. The culprit is located only on failure. */
    size_t length = bfly_tensor_length(tensor, n_fft);
    int misfits = 0;
    for (size_t i = 0; i < length; i++)
        misfits += !value_fits(tensor, values[i]);
    if (!misfits)
        return BFLY_OK;

    size_t index = 0;
    while (value_fits(tensor, values[index]))
        index++;
    if (!bfly_tensor_has_scalar_form(tensor))
        return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" has %g at index %zu; it must be %s",
                         bfly_tensor_name(tensor), values[index], index, expected_value(tensor));
    char scalar[BFLY_SCALAR_NAME_SIZE];
    return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" has %g at index %zu (%s); it must be %s",
                     bfly_tensor_name(tensor), values[index], index,
                     bfly_scalar_format(bfly_scalar_at(tensor, index, n_fft), scalar),
                     expected_value(tensor));
}

static bool has_tensors(const bfly_checkpoint *checkpoint)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (checkpoint->tensors[tensor])
            return true;
    return false;
}

bfly_status bfly_checkpoint_check(const bfly_checkpoint *checkpoint, bfly_error *error)
{
    int32_t n_fft = checkpoint->n_fft;
    if (!has_tensors(checkpoint) && !bfly_has_tables(&checkpoint->tables.sizes))
        return BFLY_FAIL(error, BFLY_INVALID, "the checkpoint is empty: it has no tensors");
    if (has_tensors(checkpoint) && (n_fft < BFLY_MIN_N_FFT || n_fft > BFLY_MAX_N_FFT))
        return BFLY_FAIL(error, BFLY_INVALID, "a model's size is from %d to %d, not %d",
                         BFLY_MIN_N_FFT, BFLY_MAX_N_FFT, n_fft);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!checkpoint->tensors[tensor])
            continue;
        if (bfly_tensor_is_staged(tensor) && (n_fft & (n_fft - 1)))
            return BFLY_FAIL(error, BFLY_INVALID, "tensor \"%s\" needs a power of two, not size %d",
                             bfly_tensor_name(tensor), n_fft);
        BFLY_TRY(check_values(tensor, checkpoint->tensors[tensor], n_fft, error));
    }
    BFLY_TRY(bfly_tables_check(&checkpoint->tables, error));
    return bfly_checkpoint_check_metadata(checkpoint, error);
}

/* What `checkpoint` uses as `tensor`, where the shared twiddles stand in for either direction's. */
static const float *effective_tensor(const bfly_checkpoint *checkpoint, bfly_tensor tensor)
{
    bool directed =
        tensor == BFLY_TENSOR_ENCODER_TWIDDLES || tensor == BFLY_TENSOR_DECODER_TWIDDLES;
    if (directed && !checkpoint->tensors[tensor])
        return checkpoint->tensors[BFLY_TENSOR_TWIDDLES];
    return checkpoint->tensors[tensor];
}

static bfly_status merge_tensors(const bfly_checkpoint *encoder, const bfly_checkpoint *decoder,
                                 bfly_checkpoint *merged, bfly_error *error)
{
    if (encoder->n_fft && decoder->n_fft && encoder->n_fft != decoder->n_fft)
        return BFLY_FAIL(error, BFLY_INVALID,
                         "the encoder has size %d, but the decoder has size %d", encoder->n_fft,
                         decoder->n_fft);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        const float *values =
            effective_tensor(tensor == BFLY_TENSOR_DECODER_TWIDDLES ? decoder : encoder, tensor);
        if (!values || tensor == BFLY_TENSOR_TWIDDLES)
            continue;
        size_t size = bfly_tensor_length(tensor, merged->n_fft) * sizeof *values;
        merged->tensors[tensor] = malloc(size);
        if (!merged->tensors[tensor])
            return BFLY_FAIL_MEMORY(error);
        memcpy(merged->tensors[tensor], values, size);
    }
    BFLY_TRY(bfly_tables_copy(&merged->tables, &encoder->tables, error));
    if (!has_tensors(merged))
        merged->n_fft = 0;
    if (!bfly_checkpoint_exists(merged))
        return BFLY_FAIL(
            error, BFLY_INVALID,
            "the encoder has nothing for the forward direction and the decoder nothing "
            "for the inverse; are they swapped?");
    return BFLY_OK;
}

bfly_status bfly_checkpoint_merge(const bfly_checkpoint *encoder, const bfly_checkpoint *decoder,
                                  bfly_checkpoint *merged, bfly_error *error)
{
    *merged = (bfly_checkpoint){.n_fft = BFLY_MAX(encoder->n_fft, decoder->n_fft),
                                .gate_threshold = encoder->gate_threshold};
    bfly_text_copy(merged->front_end, sizeof merged->front_end, encoder->front_end);
    bfly_text_copy(merged->purpose, sizeof merged->purpose, encoder->purpose);
    bfly_status status = merge_tensors(encoder, decoder, merged, error);
    if (status != BFLY_OK)
        bfly_checkpoint_clear(merged);
    return status;
}

/* A checkpoint has a size only through its tensors, so a mask of ones stands in for them. */
static bfly_status make_transform_exact(bfly_checkpoint *checkpoint, bfly_error *error)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        free(checkpoint->tensors[tensor]);
        checkpoint->tensors[tensor] = NULL;
    }
    checkpoint->gate_threshold = 0.5;
    size_t length = bfly_tensor_length(BFLY_TENSOR_FREQ_MASK, checkpoint->n_fft);
    float *mask = checkpoint->tensors[BFLY_TENSOR_FREQ_MASK] = malloc(length * sizeof *mask);
    if (!mask)
        return BFLY_FAIL_MEMORY(error);
    for (size_t i = 0; i < length; i++)
        mask[i] = 1;
    return BFLY_OK;
}

bfly_status bfly_checkpoint_bypass(bfly_checkpoint *checkpoint, bfly_error *error)
{
    float *equalizer = checkpoint->tables.values[BFLY_TABLE_EQUALIZER];
    size_t band_count = (size_t)checkpoint->tables.sizes.equalizer;
    if (!has_tensors(checkpoint) && !equalizer)
        return BFLY_FAIL(error, BFLY_CONFLICT,
                         "the model has no correction to bypass: its window, bank or statistics "
                         "are part of its front end");
    if (has_tensors(checkpoint))
        BFLY_TRY(make_transform_exact(checkpoint, error));
    if (equalizer) /* It stays, so that streams keep their settings and their estimates. */
        memset(equalizer + BFLY_EQUALIZER_MOST_GAIN * band_count, 0, band_count * sizeof(float));
    free(checkpoint->training);
    checkpoint->training = strdup("{\"kind\":\"bypass\"}");
    return checkpoint->training ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

void bfly_checkpoint_clear(bfly_checkpoint *checkpoint)
{
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        free(checkpoint->tensors[tensor]);
    bfly_tables_clear(&checkpoint->tables);
    free(checkpoint->training);
    *checkpoint = (bfly_checkpoint){0};
}
