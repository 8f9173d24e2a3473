#include "tests/unit/client/fixture.h"

#include <stdlib.h>

bfly_client *connect_privately(void)
{
    bfly_options options = {.struct_size = sizeof options, .private_daemon = BFLY_PRIVATE_ALWAYS};
    bfly_client *client = NULL;
    ASSERT_OK(bfly_connect(&options, &client, &test_error));
    return client;
}

bfly_request mel_request(const char *preset)
{
    return (bfly_request){.struct_size = sizeof(bfly_request),
                          .outputs = BFLY_MEL,
                          .preset = preset,
                          .format = BFLY_S16,
                          .rate = 16000};
}

int16_t *make_samples(size_t count)
{
    int16_t *samples = calloc(count, sizeof *samples);
    ck_assert_ptr_nonnull(samples);
    uint64_t state = 7;
    for (size_t i = count / 10; i < count; i++)
        samples[i] = (int16_t)(test_noise(&state) * 30000 * (float)i / (float)count);
    return samples;
}
