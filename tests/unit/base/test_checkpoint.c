#include "core/base/checkpoint.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/safetensors.h"
#include "tests/unit/runner.h"

#define HAS(tensor) (1U << BFLY_TENSOR_##tensor)

enum {
    ALL_TENSORS = (1 << BFLY_TENSOR_COUNT) - 1
};

static bfly_checkpoint random_checkpoint(int32_t n_fft, unsigned tensors, uint64_t seed)
{
    bfly_checkpoint checkpoint = {.n_fft = n_fft, .gate_threshold = 0.5};
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        if (!(tensors >> tensor & 1))
            continue;
        size_t length = bfly_tensor_length(tensor, n_fft);
        float *values = checkpoint.tensors[tensor] = malloc(length * sizeof *values);
        for (size_t i = 0; i < length; i++) {
            values[i] = test_noise(&seed);
            if (tensor == BFLY_TENSOR_GATES)
                values[i] = fabsf(values[i]);
            if (tensor == BFLY_TENSOR_GATE_MODES)
                values[i] = roundf(values[i]);
        }
    }
    return checkpoint;
}

static void assert_same_values(const float *left, const float *right, size_t length)
{
    ck_assert(!left == !right);
    if (left && right)
        ck_assert_mem_eq(left, right, length * sizeof *left);
}

static void assert_round_trip(const bfly_checkpoint *original, bfly_layout layout)
{
    void *bytes;
    size_t size;
    bfly_checkpoint copy;
    ASSERT_OK(bfly_checkpoint_encode(original, layout, &bytes, &size, &test_error));
    ASSERT_OK(bfly_checkpoint_decode(bytes, size, SIZE_MAX, &copy, &test_error));
    ck_assert_int_eq(copy.n_fft, original->n_fft);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        assert_same_values(copy.tensors[tensor], original->tensors[tensor],
                           bfly_tensor_length(tensor, copy.n_fft));
    ck_assert_double_eq(copy.gate_threshold, original->gate_threshold);
    ck_assert_str_eq(copy.front_end, original->front_end);
    ck_assert_str_eq(copy.purpose, original->purpose);
    ck_assert_pstr_eq(copy.training, original->training);
    bfly_checkpoint_clear(&copy);
    free(bytes);
}

START_TEST(every_set_of_tensors_reads_back_in_both_layouts)
{
    for (unsigned tensors = 1; tensors <= ALL_TENSORS; tensors++) {
        bfly_checkpoint checkpoint = random_checkpoint(4 << tensors % 3, tensors, tensors);
        assert_round_trip(&checkpoint, BFLY_LAYOUT_PACKED);
        assert_round_trip(&checkpoint, BFLY_LAYOUT_SCALAR);
        bfly_checkpoint_clear(&checkpoint);
    }
}

START_TEST(metadata_reads_back_at_a_size_that_is_no_power_of_two)
{
    bfly_checkpoint checkpoint = random_checkpoint(400, HAS(FREQ_MASK), 1);
    bfly_settings settings;
    bfly_settings_request request = {.outputs = BFLY_MEL, .preset = "whisper"};
    ASSERT_OK(bfly_settings_resolve(&request, &settings, &test_error));
    bfly_settings_format(&settings, checkpoint.front_end);
    checkpoint.gate_threshold = 1.0 / 3;
    bfly_text_copy(checkpoint.purpose, sizeof checkpoint.purpose, "calibrate");
    checkpoint.training = strdup("{\"input\": \"café\",\n \"steps\": 500}");
    assert_round_trip(&checkpoint, BFLY_LAYOUT_PACKED);

    checkpoint.n_fft = 256;
    ASSERT_FAILS(bfly_checkpoint_check(&checkpoint, &test_error), BFLY_INVALID, "n-fft 400");
    bfly_checkpoint_clear(&checkpoint);
}

/* Hashes name models across machines and releases. */
START_TEST(the_packed_encoding_is_fixed)
{
    float mask[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    bfly_checkpoint checkpoint = {
        .n_fft = 4, .tensors[BFLY_TENSOR_FREQ_MASK] = mask, .gate_threshold = 0.3};
    const char header[] =
        "\x80\0\0\0\0\0\0\0"
        "{\"__metadata__\":{\"bfly.format\":\"1\",\"bfly.gate_threshold\":\"0.3\"},"
        "\"freq_mask\":{\"dtype\":\"F32\",\"shape\":[8],\"data_offsets\":[0,32]}}  ";
    void *bytes;
    size_t size;
    ASSERT_OK(bfly_checkpoint_encode(&checkpoint, BFLY_LAYOUT_PACKED, &bytes, &size, &test_error));
    ck_assert_uint_eq(size, sizeof header - 1 + sizeof mask);
    ck_assert_mem_eq(bytes, header, sizeof header - 1);
    ck_assert_mem_eq((char *)bytes + sizeof header - 1, mask, sizeof mask);
    free(bytes);
}

START_TEST(the_largest_size_is_packed_only)
{
    bfly_checkpoint checkpoint = random_checkpoint(BFLY_MAX_N_FFT, HAS(TWIDDLES), 1);
    assert_round_trip(&checkpoint, BFLY_LAYOUT_PACKED);
    void *bytes;
    size_t size;
    ASSERT_FAILS(
        bfly_checkpoint_encode(&checkpoint, BFLY_LAYOUT_SCALAR, &bytes, &size, &test_error),
        BFLY_TOO_LARGE, "use the packed layout");
    bfly_checkpoint_clear(&checkpoint);
}

static bfly_status decode_entries(const bfly_safetensor *entries, size_t count,
                                  bfly_metadatum metadatum, bfly_checkpoint *checkpoint)
{
    void *bytes;
    size_t size;
    ASSERT_OK(bfly_safetensors_write(entries, count, &metadatum, metadatum.key != NULL, &bytes,
                                     &size, &test_error));
    bfly_status status = bfly_checkpoint_decode(bytes, size, SIZE_MAX, checkpoint, &test_error);
    free(bytes);
    return status;
}

static const float zeros[64];
static const float odd_values[] = {0, 1, 0.5F, 2, 0, 0, 0, INFINITY};

/* clang-format off */
#define TENSOR(name, values, rank, ...) {name, BFLY_DTYPE_F32, {rank, {__VA_ARGS__}}, values}
#define SCALAR(name) TENSOR(name, zeros, 1, 1)
#define MASK TENSOR("freq_mask", zeros, 1, 8)

static const struct {
    const char *message;
    bfly_safetensor entries[2];
    bfly_metadatum metadatum;
} bad_checkpoints[] = {
    {"no tensors", .entries = {{0}}},
    {"unknown tensor \"twiddles\"", .entries = {SCALAR("twiddles")}},
    {"unknown tensor \"gate.01.0\"", .entries = {SCALAR("gate.01.0")}},
    {"unknown tensor \"twiddle.s0.b0\"", .entries = {SCALAR("twiddle.s0.b0")}},
    {"\"gate.17.0\" lies outside", .entries = {SCALAR("gate.17.0")}},
    {"\"gate.0.65536\" lies outside", .entries = {SCALAR("gate.0.65536")}},
    {"\"gate.0.1\" is missing", .entries = {SCALAR("gate.0.0")}},
    {"\"gate.0.0\" has shape [2]", .entries = {TENSOR("gate.0.0", zeros, 1, 2)}},
    {"\"gate.0.0\" is inf", .entries = {TENSOR("gate.0.0", odd_values + 7, 1, 1)}},
    {"\"gates\" has shape [3,2]", .entries = {TENSOR("gates", zeros, 2, 3, 2)}},
    {"\"gates\" has shape [2,3]", .entries = {TENSOR("gates", zeros, 2, 2, 3)}},
    {"\"gates\" has shape [1,1]", .entries = {TENSOR("gates", zeros, 2, 1, 1)}},
    {"\"twiddle.packed\" has shape [8]", .entries = {TENSOR("twiddle.packed", zeros, 1, 8)}},
    {"\"freq_mask\" has shape [9]", .entries = {TENSOR("freq_mask", zeros, 1, 9)}},
    {"\"freq_mask\" has dtype I8", .entries = {{"freq_mask", BFLY_DTYPE_I8, {1, {8}}, zeros}}},
    {"\"gates\" is for size 8, but \"freq_mask\" is for size 4",
     .entries = {MASK, TENSOR("gates", zeros, 2, 3, 4)}},
    {"\"gate.2.0\" needs a power of two from 8", .entries = {MASK, SCALAR("gate.2.0")}},
    {"is for size 5", .entries = {TENSOR("freq_mask", zeros, 1, 10), SCALAR("gate.0.0")}},
    {"keep one layout", .entries = {TENSOR("gates", zeros, 2, 2, 2), SCALAR("gate.0.0")}},
    {"\"gates\" has 2 at index 3", .entries = {TENSOR("gates", odd_values, 2, 2, 2)}},
    {"\"gate_modes\" has 0.5 at index 2", .entries = {TENSOR("gate_modes", odd_values, 2, 2, 2)}},
    {"\"twiddle.packed\" has inf at index 7 (twiddle.s1.b1.im)",
     .entries = {TENSOR("twiddle.packed", odd_values, 3, 2, 2, 2)}},
    {"bfly.gate_threshold", {MASK}, {"bfly.gate_threshold", "0,5"}},
    {"bfly.gate_threshold", {MASK}, {"bfly.gate_threshold", "1.5"}},
    {"bfly.front_end", {MASK}, {"bfly.front_end", "colour=blue"}},
    {"bfly.purpose", {MASK}, {"bfly.purpose", "two\nlines"}},
    {"bfly.purpose", {MASK}, {"bfly.purpose", "0123456789012345678901234567890123456789"}},
    {"bfly.training", {MASK}, {"bfly.training", "{"}},
};
/* clang-format on */

START_TEST(names_the_fault_in_a_bad_checkpoint)
{
    const bfly_safetensor *entries = bad_checkpoints[_i].entries;
    size_t count = (entries[0].name != NULL) + (entries[1].name != NULL);
    bfly_checkpoint checkpoint;
    ASSERT_FAILS(decode_entries(entries, count, bad_checkpoints[_i].metadatum, &checkpoint),
                 BFLY_INVALID, bad_checkpoints[_i].message);
    ck_assert_int_eq(checkpoint.n_fft, 0);
}

START_TEST(refuses_a_newer_format_and_ignores_foreign_metadata)
{
    const bfly_safetensor entries[] = {MASK, SCALAR("novelty")};
    bfly_checkpoint checkpoint;
    ASSERT_FAILS(decode_entries(entries, 2, (bfly_metadatum){"bfly.format", "3"}, &checkpoint),
                 BFLY_UNSUPPORTED, "format 3");
    ASSERT_OK(decode_entries(entries, 1, (bfly_metadatum){"format", "pt"}, &checkpoint));
    ck_assert_double_eq(checkpoint.gate_threshold, 0.5);
    bfly_checkpoint_clear(&checkpoint);
}

START_TEST(only_skipped_butterflies_may_lack_twiddles)
{
    int64_t modes[] = {0, 0, -1, 0};
    const bfly_safetensor entries[] = {
        {"gate_modes", BFLY_DTYPE_I64, {2, {2, 2}}, modes},
        TENSOR("twiddle.s1.b0.re", odd_values + 2, 1, 1),
        TENSOR("twiddle.s1.b0.im", odd_values + 3, 1, 1),
        SCALAR("decoder.twiddle.s1.b0.re"),
    };
    const bfly_metadatum none = {0};
    bfly_checkpoint checkpoint;
    ASSERT_OK(decode_entries(entries, 3, none, &checkpoint));
    const float expected[] = {1, 0, 1, 0, 0.5F, 2, 0, -1};
    for (size_t i = 0; i < BFLY_COUNT(expected); i++)
        ck_assert_float_eq_tol(checkpoint.tensors[BFLY_TENSOR_TWIDDLES][i], expected[i], 1e-9F);
    ck_assert_float_eq(checkpoint.tensors[BFLY_TENSOR_GATE_MODES][2], -1);
    bfly_checkpoint_clear(&checkpoint);

    ASSERT_FAILS(decode_entries(entries, 4, none, &checkpoint), BFLY_INVALID,
                 "\"decoder.twiddle.s0.b0.re\" is missing");
    modes[3] = 1;
    ASSERT_FAILS(decode_entries(entries, 3, none, &checkpoint), BFLY_INVALID,
                 "\"twiddle.s1.b1.re\" is missing");
}

START_TEST(damage_is_refused_or_leaves_a_valid_checkpoint)
{
    bfly_checkpoint checkpoint = random_checkpoint(4, ALL_TENSORS, 1);
    void *bytes;
    size_t size;
    ASSERT_OK(bfly_checkpoint_encode(&checkpoint, _i, &bytes, &size, &test_error));
    bfly_checkpoint_clear(&checkpoint);
    uint64_t seed = 7;
    int refusals = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char flip = 1 << test_random(&seed) % 8;
        ((unsigned char *)bytes)[i] ^= flip;
        if (bfly_checkpoint_decode(bytes, size, SIZE_MAX, &checkpoint, NULL) == BFLY_OK)
            assert_round_trip(&checkpoint, BFLY_LAYOUT_PACKED);
        else
            refusals++;
        bfly_checkpoint_clear(&checkpoint);
        ((unsigned char *)bytes)[i] ^= flip;
    }
    ck_assert_int_gt(refusals, size / 2);
    free(bytes);
}

START_TEST(merging_takes_one_direction_from_each)
{
    bfly_checkpoint encoder =
        random_checkpoint(8, HAS(TWIDDLES) | HAS(DECODER_TWIDDLES) | HAS(GATES), 1);
    bfly_checkpoint decoder = random_checkpoint(8, HAS(TWIDDLES) | HAS(FREQ_MASK), 2);
    bfly_checkpoint merged;
    ASSERT_OK(bfly_checkpoint_merge(&encoder, &decoder, &merged, &test_error));
    const float *expected[BFLY_TENSOR_COUNT] = {
        [BFLY_TENSOR_ENCODER_TWIDDLES] = encoder.tensors[BFLY_TENSOR_TWIDDLES],
        [BFLY_TENSOR_DECODER_TWIDDLES] = decoder.tensors[BFLY_TENSOR_TWIDDLES],
        [BFLY_TENSOR_GATES] = encoder.tensors[BFLY_TENSOR_GATES],
    };
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        assert_same_values(merged.tensors[tensor], expected[tensor], bfly_tensor_length(tensor, 8));
    bfly_checkpoint_clear(&merged);

    decoder.n_fft = 4;
    ASSERT_FAILS(bfly_checkpoint_merge(&encoder, &decoder, &merged, &test_error), BFLY_INVALID,
                 "size 8, but the decoder has size 4");
    bfly_checkpoint_clear(&encoder);
    bfly_checkpoint_clear(&decoder);
}

TEST_SUITE(checkpoint)
{
    tcase_add_test(tests, every_set_of_tensors_reads_back_in_both_layouts);
    tcase_add_test(tests, metadata_reads_back_at_a_size_that_is_no_power_of_two);
    tcase_add_test(tests, the_packed_encoding_is_fixed);
    tcase_add_test(tests, the_largest_size_is_packed_only);
    tcase_add_loop_test(tests, names_the_fault_in_a_bad_checkpoint, 0, BFLY_COUNT(bad_checkpoints));
    tcase_add_test(tests, refuses_a_newer_format_and_ignores_foreign_metadata);
    tcase_add_test(tests, only_skipped_butterflies_may_lack_twiddles);
    tcase_add_loop_test(tests, damage_is_refused_or_leaves_a_valid_checkpoint, BFLY_LAYOUT_PACKED,
                        BFLY_LAYOUT_SCALAR + 1);
    tcase_add_test(tests, merging_takes_one_direction_from_each);
}
