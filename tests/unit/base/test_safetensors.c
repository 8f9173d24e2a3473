#include "core/base/safetensors.h"

#include <math.h>
#include <stdlib.h>

#include "tests/unit/runner.h"

#define ENTRY(name, dtype, shape, start, end)                                                      \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":[" #start "," #end \
    "]}"

typedef struct image {
    char bytes[512];
    size_t size;
} image;

/* `data` may be NULL, for zeros. */
static image make_image(const char *header, const void *data, size_t data_size)
{
    uint64_t length = strlen(header);
    image file = {.size = sizeof length + length + data_size};
    memcpy(file.bytes, &length, sizeof length);
    memcpy(file.bytes + sizeof length, header, length);
    if (data)
        memcpy(file.bytes + sizeof length + length, data, data_size);
    return file;
}

static bfly_status read_image(const image *source, bfly_safetensors *file)
{
    return bfly_safetensors_read(source->bytes, source->size, SIZE_MAX, file, &test_error);
}

START_TEST(writes_the_documented_bytes)
{
    const float values[] = {1, -2, 3.5F};
    const bfly_safetensor tensors[] = {
        {"a\"b", BFLY_DTYPE_F32, {2, {1, 2}}, values},
        {"none", BFLY_DTYPE_F32, {2, {0, 80}}, NULL},
        {"c", BFLY_DTYPE_F32, {0, {0}}, values + 2},
    };
    const bfly_metadatum metadata[] = {{"clé", "two\nlines"}};
    image expected =
        make_image("{\"__metadata__\":{\"clé\":\"two\\nlines\"},"
                   "\"a\\\"b\":{\"dtype\":\"F32\",\"shape\":[1,2],\"data_offsets\":[0,8]},"
                   "\"none\":{\"dtype\":\"F32\",\"shape\":[0,80],\"data_offsets\":[8,8]},"
                   "\"c\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[8,12]}}",
                   values, sizeof values);
    void *bytes;
    size_t size;
    ASSERT_OK(bfly_safetensors_write(tensors, 3, metadata, 1, &bytes, &size, &test_error));
    ck_assert_uint_eq(size, expected.size);
    ck_assert_mem_eq(bytes, expected.bytes, size);
    free(bytes);

    bfly_safetensors file;
    ASSERT_OK(read_image(&expected, &file));
    ck_assert_uint_eq(file.count, 3);
    ck_assert_str_eq(file.tensors[0].name, "a\"b");
    ck_assert_str_eq(bfly_safetensors_metadata(&file, "clé"), "two\nlines");
    ck_assert_ptr_null(bfly_safetensors_metadata(&file, "other"));
    bfly_safetensors_clear(&file);
}

START_TEST(refuses_to_write_text_that_is_not_utf8)
{
    const bfly_metadatum metadata = {"key", "caf\xe9"};
    void *bytes;
    size_t size;
    ASSERT_FAILS(bfly_safetensors_write(NULL, 0, &metadata, 1, &bytes, &size, &test_error),
                 BFLY_INVALID, "UTF-8");
}

START_TEST(reads_unaligned_tensors_in_any_order)
{
    const unsigned char data[] = {0xff, 0, 0, 0x20, 0x40, 0xfe, 0xff};
    image source =
        make_image("{" ENTRY("last", "I16", "[1]", 5, 7) "," ENTRY(
                       "middle", "F32", "[1]", 1, 5) "," ENTRY("first", "I8", "[1]", 0, 1) "}",
                   data, sizeof data);
    bfly_safetensors file;
    ASSERT_OK(read_image(&source, &file));
    const float expected[] = {-1, 2.5F, -2};
    for (size_t i = 0; i < BFLY_COUNT(expected); i++) {
        float value;
        bfly_safetensor_to_floats(&file.tensors[i], &value);
        ck_assert_float_eq(value, expected[i]);
    }
    bfly_safetensors_clear(&file);
}

START_TEST(converts_half_precision)
{
    const uint16_t halves[] = {0x3c00, 0xc000, 0x7bff, 0x0001, 0x03ff,
                               0x0400, 0x3555, 0xfc00, 0x8000, 0x7e00};
    const float expected[] = {1,        -2,          65504,     0x1p-24F, 0x1.ff8p-15F,
                              0x1p-14F, 0x1.554p-2F, -INFINITY, -0.0F};
    bfly_safetensor tensor = {"", BFLY_DTYPE_F16, {1, {BFLY_COUNT(halves)}}, halves};
    float values[BFLY_COUNT(halves)];
    bfly_safetensor_to_floats(&tensor, values);
    ck_assert_mem_eq(values, expected, sizeof expected);
    ck_assert_float_nan(values[9]);
}

static const struct {
    const char *header;
    size_t data_size;
    const char *message;
} bad_files[] = {
    /* clang-format off */
    {"", 1, "not valid JSON at offset 8"},
    {"{\"a\":", 0, "not valid JSON at offset 13"},
    {"{\"\xff\":1}", 0, "not valid JSON"},
    {"[]", 0, "not a JSON object"},
    {"{\"a\":1}", 0, "\"a\": it has no dtype"},
    {"{\"__metadata__\":3}", 0, "__metadata__ is not"},
    {"{\"__metadata__\":{\"steps\":3}}", 0, "\"steps\" is not a string"},
    {"{" ENTRY("a", "BF16", "[1]", 0, 2) "}", 2, "\"a\": dtype BF16"},
    {"{" ENTRY("a", "F32", "[-1]", 0, 4) "}", 4, "\"a\": its shape"},
    {"{" ENTRY("a", "F32", "[1.0]", 0, 4) "}", 4, "\"a\": its shape"},
    {"{" ENTRY("a", "F32", "[1,1,1,1,1]", 0, 4) "}", 4, "\"a\": its shape"},
    {"{" ENTRY("a", "F32", "[4294967296,4294967296]", 0, 0) "}", 0, "too large"},
    {"{" ENTRY("a", "F32", "[1]", 4, 0) "}", 4, "\"a\": its data_offsets"},
    {"{" ENTRY("a", "F32", "[2]", 0, 4) "}", 4, "F32 [2] needs 8 bytes"},
    {"{" ENTRY("a", "F32", "[2]", 0, 8) "}", 7, "truncated at data offset 7"},
    {"{" ENTRY("a", "F32", "[1]", 0, 4) "}", 6, "2 trailing bytes from data offset 4"},
    {"{" ENTRY("a", "F32", "[1]", 4, 8) "}", 8, "gap at data offset 0, before tensor \"a\""},
    {"{" ENTRY("a", "F32", "[1]", 0, 4) "," ENTRY("b", "F32", "[1]", 2, 6) "}", 6,
     "\"b\" overlaps \"a\" at data offset 2"},
    {"{" ENTRY("decoder.twiddle.packed", "F32", "[1]", 0, 4) ","
         ENTRY("decoder.twiddle.packed", "F32", "[1]", 4, 8) "}", 8,
     "duplicate key \"decoder.twiddle.packed\""},
    /* clang-format on */
};

START_TEST(names_the_fault_in_a_bad_header)
{
    image source = make_image(bad_files[_i].header, NULL, bad_files[_i].data_size);
    bfly_safetensors file;
    ASSERT_FAILS(read_image(&source, &file), BFLY_INVALID, bad_files[_i].message);
    ck_assert_ptr_null(file.tensors);
}

START_TEST(refuses_every_truncation)
{
    image source = make_image("{" ENTRY("a", "F32", "[2]", 0, 8) "}", NULL, 8);
    bfly_safetensors file;
    while (--source.size)
        ASSERT_FAILS(read_image(&source, &file), BFLY_INVALID, "truncated");
    ASSERT_FAILS(read_image(&source, &file), BFLY_INVALID, "empty");
}

START_TEST(recognises_other_kinds_of_file)
{
    const char text[] = "version https://git-lfs.github.com/spec/v1\n";
    bfly_safetensors file;
    ASSERT_FAILS(bfly_safetensors_read(text, sizeof text, SIZE_MAX, &file, &test_error),
                 BFLY_INVALID, "not a safetensors file");
}

START_TEST(bounds_the_header)
{
    image source = make_image("{}  ", NULL, 0);
    bfly_safetensors file;
    ASSERT_FAILS(bfly_safetensors_read(source.bytes, source.size, 3, &file, &test_error),
                 BFLY_TOO_LARGE, "limit of 3");
    ASSERT_OK(bfly_safetensors_read(source.bytes, source.size, 4, &file, &test_error));
    bfly_safetensors_clear(&file);
    memset(source.bytes, 0xff, sizeof(uint64_t));
    ASSERT_FAILS(read_image(&source, &file), BFLY_TOO_LARGE, "limit of 100000000");
}

TEST_SUITE(safetensors)
{
    tcase_add_test(tests, writes_the_documented_bytes);
    tcase_add_test(tests, refuses_to_write_text_that_is_not_utf8);
    tcase_add_test(tests, reads_unaligned_tensors_in_any_order);
    tcase_add_test(tests, converts_half_precision);
    tcase_add_loop_test(tests, names_the_fault_in_a_bad_header, 0, BFLY_COUNT(bad_files));
    tcase_add_test(tests, refuses_every_truncation);
    tcase_add_test(tests, recognises_other_kinds_of_file);
    tcase_add_test(tests, bounds_the_header);
}
