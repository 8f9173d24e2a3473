#include "tests/unit/train/devices.h"

/* A processor that has one of these has all before it. */
static const char *const instruction_sets[] = {"baseline", "avx2", "avx512"};

int step_device_count(void)
{
    int count = 0;
    bfly_step_device *device = NULL;
    while (count < (int)BFLY_COUNT(instruction_sets) &&
           bfly_step_open_cpu(instruction_sets[count], &device, NULL) == BFLY_OK) {
        device->backend->close(device);
        count++;
    }
    return count;
}

bfly_step_device *step_device_open(int index)
{
    bfly_step_device *device = NULL;
    ASSERT_OK(bfly_step_open_cpu(instruction_sets[index], &device, &test_error));
    return device;
}
