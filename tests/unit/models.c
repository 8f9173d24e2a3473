#include "tests/unit/models.h"

#include "core/base/checkpoint.h"
#include "tests/unit/runner.h"

static void *encoded(bfly_checkpoint *model, size_t *size)
{
    void *bytes = NULL;
    model->gate_threshold = 0.5;
    ASSERT_OK(bfly_checkpoint_encode(model, BFLY_LAYOUT_PACKED, &bytes, size, &test_error));
    return bytes;
}

void *halving_model(size_t *size)
{
    float mask[2 * MODEL_N_FFT];
    for (size_t i = 0; i < BFLY_COUNT(mask); i++)
        mask[i] = 0.5F;
    return encoded(&(bfly_checkpoint){MODEL_N_FFT, .tensors[BFLY_TENSOR_FREQ_MASK] = mask}, size);
}

void *brightening_model(size_t *size)
{
    float table[BFLY_EQUALIZER_ROWS][MODEL_BANDS] = {0};
    for (int band = MODEL_BANDS / 3; band < MODEL_BANDS; band++) {
        table[BFLY_EQUALIZER_LEVEL][band] = table[BFLY_EQUALIZER_MEAN][band] = 200;
        table[BFLY_EQUALIZER_MOST_GAIN][band] = MODEL_GAIN;
    }
    bfly_tables tables = {.sizes.equalizer = MODEL_BANDS, .values[BFLY_TABLE_EQUALIZER] = *table};
    return encoded(&(bfly_checkpoint){.tables = tables}, size);
}
