/* Safetensors files and the checkpoints in them. An input is a file, or, if it starts with '{', a
 * header, a zero byte and the data: then the header's length stays right as it is mutated. */
#include <stdlib.h>
#include <string.h>

#include "core/base/checkpoint.h"
#include "core/base/limits.h"
#include "core/base/safetensors.h"
#include "tests/fuzz/fuzz.h"

enum {
    LARGEST_SCALAR_SIZE = 8 /* larger ones only take longer */
};

static const bfly_safetensor *find_tensor(const bfly_safetensors *file, const char *name)
{
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    return NULL;
}

static void check_container(const bfly_safetensors *file, fuzz_bytes bytes)
{
    const uint8_t *end = bytes.data + bytes.size;
    for (size_t i = file->count; i-- > 0;) {
        end -= bfly_safetensor_size(&file->tensors[i]);
        REQUIRE(file->tensors[i].data == end);
    }
    uint64_t header_size = 0;
    memcpy(&header_size, bytes.data, sizeof header_size);
    REQUIRE(end == bytes.data + sizeof header_size + header_size);

    void *written = NULL;
    size_t size = 0;
    bfly_safetensors again;
    REQUIRE(ACCEPTS(
        bfly_safetensors_write(file->tensors, file->count, NULL, 0, &written, &size, &fuzz_error)));
    REQUIRE(ACCEPTS(bfly_safetensors_read(written, size, SIZE_MAX, &again, &fuzz_error)));
    REQUIRE(again.count == file->count);
    for (size_t i = 0; i < file->count; i++) {
        const bfly_safetensor *tensor = &file->tensors[i];
        const bfly_safetensor *copy = find_tensor(&again, tensor->name);
        REQUIRE(copy && copy->dtype == tensor->dtype && copy->shape.rank == tensor->shape.rank);
        REQUIRE(memcmp(copy->shape.sizes, tensor->shape.sizes, sizeof copy->shape.sizes) == 0);
        REQUIRE(memcmp(copy->data, tensor->data, bfly_safetensor_size(tensor)) == 0);
    }
    bfly_safetensors_clear(&again);
    free(written);
}

static void check_round_trip(const bfly_checkpoint *checkpoint, bfly_layout layout)
{
    void *written = NULL;
    size_t size = 0;
    bfly_checkpoint copy;
    REQUIRE(ACCEPTS(bfly_checkpoint_encode(checkpoint, layout, &written, &size, &fuzz_error)));
    REQUIRE(ACCEPTS(bfly_checkpoint_decode(written, size, SIZE_MAX, &copy, &fuzz_error)));
    REQUIRE(copy.n_fft == checkpoint->n_fft && copy.gate_threshold == checkpoint->gate_threshold);
    REQUIRE(strcmp(copy.front_end, checkpoint->front_end) == 0);
    REQUIRE(strcmp(copy.purpose, checkpoint->purpose) == 0);
    REQUIRE(!copy.training == !checkpoint->training);
    REQUIRE(!copy.training || strcmp(copy.training, checkpoint->training) == 0);
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++) {
        const float *values = checkpoint->tensors[tensor];
        REQUIRE(!copy.tensors[tensor] == !values);
        for (size_t i = 0; values && i < bfly_tensor_length(tensor, copy.n_fft); i++)
            REQUIRE(copy.tensors[tensor][i] == values[i]);
    }
    REQUIRE(memcmp(&copy.tables.sizes, &checkpoint->tables.sizes, sizeof copy.tables.sizes) == 0);
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++)
        for (size_t i = 0; i < bfly_table_length(&copy.tables.sizes, table); i++)
            REQUIRE(copy.tables.values[table][i] == checkpoint->tables.values[table][i]);
    bfly_checkpoint_clear(&copy);
    free(written);
}

static void check_file(fuzz_bytes bytes)
{
    bfly_safetensors file;
    if (!ACCEPTS(bfly_safetensors_read(bytes.data, bytes.size, BFLY_MAX_CHECKPOINT_HEADER, &file,
                                       &fuzz_error)))
        return;
    check_container(&file, bytes);
    bfly_safetensors_clear(&file);

    bfly_checkpoint checkpoint;
    if (!ACCEPTS(bfly_checkpoint_decode(bytes.data, bytes.size, BFLY_MAX_CHECKPOINT_HEADER,
                                        &checkpoint, &fuzz_error)))
        return;
    check_round_trip(&checkpoint, BFLY_LAYOUT_PACKED);
    if (checkpoint.n_fft <= LARGEST_SCALAR_SIZE)
        check_round_trip(&checkpoint, BFLY_LAYOUT_SCALAR);
    bfly_checkpoint merged;
    REQUIRE(ACCEPTS(bfly_checkpoint_merge(&checkpoint, &checkpoint, &merged, &fuzz_error)));
    REQUIRE(ACCEPTS(bfly_checkpoint_check(&merged, &fuzz_error)));
    bfly_checkpoint_clear(&merged);
    bfly_checkpoint_clear(&checkpoint);
}

void fuzz_one(fuzz_bytes input)
{
    if (input.size == 0 || input.data[0] != '{') {
        check_file(input);
        return;
    }
    fuzz_bytes header = fuzz_take_until(&input, '\0');
    uint64_t header_size = header.size;
    size_t size = sizeof header_size + header.size + input.size;
    uint8_t *file = malloc(size);
    REQUIRE(file);
    void *data = mempcpy(mempcpy(file, &header_size, sizeof header_size), header.data, header.size);
    memcpy(data, input.data, input.size);
    check_file((fuzz_bytes){file, size});
    free(file);
}
