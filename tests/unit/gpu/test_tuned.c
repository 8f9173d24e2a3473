/* Each tuned kernel matches the reference, through each of its ways in and out. */
#include "tests/unit/kernels/rig.h"

START_TEST(matches_the_reference_at_every_tuned_size)
{
    static const int sizes[] = {256, 400, 512, 1024, 2048};
    static const char *const overrides[] = {
        "edges=reflect clamp-range=1",
        "hop=33 edges=zeros n-mels=1024 log=none clamp=none",
        "win=201 detrend=mean preemphasis=0.9 window=hamming edges=mirror clamp=clip clamp-range=1",
        "win=255 align=left preemphasis=0.5 preemphasis-span=clip kind=magnitude n-mels=131",
    };
    test_rig rig = rig_open(0);
    for (size_t i = 0; i < 2 * BFLY_COUNT(sizes); i++) {
        bfly_checkpoint model = {.n_fft = sizes[i / 2], .gate_threshold = 0.5};
        if (i % 2)
            rig_randomize(&rig, &model, BFLY_TENSOR_DENOISE_BIAS);
        if (i % 2 && model.n_fft != 400) {
            rig_randomize(&rig, &model, BFLY_TENSOR_TWIDDLES);
            rig_randomize(&rig, &model, BFLY_TENSOR_GATES);
        }
        for (size_t j = 0; j < BFLY_COUNT(overrides); j++) {
            rig_compile(&rig, BFLY_MEL, "rlx", &model, "n-fft=%d %s", model.n_fft, overrides[j]);
            rig_check(
                &rig,
                rig_noise(&rig, j % 2 ? BFLY_S16 : BFLY_F32, model.n_fft + 70L * rig.settings.hop),
                1e-5);
        }
    }
    rig_close(&rig);
}

TEST_SUITE(tuned)
{
    tcase_add_test(tests, matches_the_reference_at_every_tuned_size);
}
