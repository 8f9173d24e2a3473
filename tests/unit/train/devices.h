/* The devices that the training tests run on: every one that this machine has. */
#ifndef BFLY_TESTS_UNIT_TRAIN_DEVICES_H
#define BFLY_TESTS_UNIT_TRAIN_DEVICES_H

#include "core/train/step.h"
#include "tests/unit/runner.h"

/* Runs `test` once for each device, whose index is Check's `_i`. */
#define ADD_STEP_DEVICE_TEST(tests, test) tcase_add_loop_test(tests, test, 0, step_device_count())

int step_device_count(void);
bfly_step_device *step_device_open(int index);

#endif
