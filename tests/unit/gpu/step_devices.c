/* In place of tests/unit/train/devices.c, this gives the gradient tests the first GPU. */
#include "gpu/cuda.h"
#include "tests/unit/train/devices.h"

int step_device_count(void)
{
    return 1;
}

bfly_step_device *step_device_open(int index)
{
    bfly_step_device *device = NULL;
    ASSERT_OK(bfly_step_open_cuda((size_t)index, &device, &test_error));
    return device;
}
