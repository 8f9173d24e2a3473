/* Each tuned kernel matches the reference, through each of its ways in and out. */
#include "gpu/backend/program.h"
#include "tests/unit/kernels/rig.h"

static const int sizes[] = {256, 400, 512, 1024, 2048};

/* Even indexes are exact, and odd ones have corrections and, where the size allows, a network. */
static bfly_checkpoint model_of(test_rig *rig, size_t index)
{
    bfly_checkpoint model = {.n_fft = sizes[index / 2], .gate_threshold = 0.5};
    if (index % 2)
        rig_randomize(rig, &model, BFLY_TENSOR_DENOISE_BIAS);
    if (index % 2 && model.n_fft != 400) {
        rig_randomize(rig, &model, BFLY_TENSOR_TWIDDLES);
        rig_randomize(rig, &model, BFLY_TENSOR_GATES);
    }
    return model;
}

START_TEST(matches_the_reference_at_every_tuned_size)
{
    static const char *const overrides[] = {
        "edges=reflect clamp-range=1",
        "hop=128 window=hann-symmetric",
        "hop=256 window=hamming n-mels=1 clamp=none",
        "hop=33 edges=zeros n-mels=1024 log=none clamp=none",
        "win=201 detrend=mean preemphasis=0.9 window=hamming edges=mirror clamp=clip clamp-range=1",
        "win=255 align=left preemphasis=0.5 preemphasis-span=clip kind=magnitude n-mels=131",
    };
    test_rig rig = rig_open(0);
    for (size_t i = 0; i < 2 * BFLY_COUNT(sizes); i++) {
        bfly_checkpoint model = model_of(&rig, i);
        for (size_t j = 0; j < BFLY_COUNT(overrides); j++) {
            rig_compile(&rig, BFLY_MEL, "rlx", &model, "n-fft=%d %s", model.n_fft, overrides[j]);
            int64_t length = model.n_fft + 70L * rig.settings.hop;
            rig_check(&rig, rig_noise(&rig, BFLY_S16, length), 1e-5);
            rig_check(&rig, rig_noise(&rig, BFLY_F32, length), 1e-5);
        }
    }
    rig_close(&rig);
}

/* A large GPU gives each block one tile of such a batch. One that seems to run a single block at
 * a time has to give each as many as it can take. */
static void assert_same_bits_in_few_blocks(test_rig *rig)
{
    enum {
        CLIPS = 12
    };
    bfly_task spread[CLIPS];
    bfly_task packed[CLIPS];
    for (int i = 0; i < CLIPS; i++) {
        int64_t length = rig->settings.n_fft + (int64_t)i * i * rig->settings.hop;
        spread[i] = rig_task(rig, rig_noise(rig, i % 3 ? BFLY_S16 : BFLY_F32, length));
        packed[i] = rig_task(rig, spread[i].signal);
    }
    rig_run(rig, spread, CLIPS);
    bfly_cuda_program *program = (bfly_cuda_program *)rig->program;
    ck_assert_ptr_nonnull(program->tuned);
    program->resident_blocks = 1;
    rig_run(rig, packed, CLIPS);
    for (int i = 0; i < CLIPS; i++)
        rig_assert_same_bits(rig, &spread[i], &packed[i]);
}

START_TEST(ignores_how_tiles_are_dealt_to_blocks)
{
    test_rig rig = rig_open(0);
    for (size_t i = 0; i < 2 * BFLY_COUNT(sizes); i++) {
        bfly_checkpoint model = model_of(&rig, i);
        rig_compile(&rig, BFLY_MEL, "rlx", &model, "n-fft=%d edges=reflect", model.n_fft);
        assert_same_bits_in_few_blocks(&rig);
        rig_compile(&rig, BFLY_SPECTRUM | BFLY_PSD, NULL, &model, "n-fft=%d", model.n_fft);
        assert_same_bits_in_few_blocks(&rig);
    }
    rig_close(&rig);
}

TEST_SUITE(tuned)
{
    tcase_add_test(tests, matches_the_reference_at_every_tuned_size);
    tcase_add_test(tests, ignores_how_tiles_are_dealt_to_blocks);
}
