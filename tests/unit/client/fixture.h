/* What the library's tests share. Each runs in a process of its own. */
#ifndef BFLY_TESTS_UNIT_CLIENT_FIXTURE_H
#define BFLY_TESTS_UNIT_CLIENT_FIXTURE_H

#include <bfly/bfly.h>

#include "tests/unit/runner.h"

/* A client of a new private daemon. */
bfly_client *connect_privately(void);

/* Log-mel of s16 at 16 kHz. */
bfly_request mel_request(const char *preset);

/* Seeded noise that swells, so that its statistics change along it. The caller frees it. */
int16_t *make_samples(size_t count);

#endif
