/* Models are named by the hash of their packed form, so what this writes for a given checkpoint
 * must never change: not the order of tensors, nor a space in the header. */
#include "core/base/checkpoint.h"

#include <stdlib.h>

#include "core/base/limits.h"

enum {
    SMALLEST_SCALAR_ENTRY = 60 /* bytes of header, for "gate.0.0" at offset 0 */
};

/* The tensors to write, with room for the names of scalars. */
typedef struct listing {
    bfly_safetensor *entries;
    char (*names)[BFLY_SCALAR_NAME_SIZE];
    size_t count;
} listing;

static bool goes_as_scalars(bfly_tensor tensor, bfly_layout layout)
{
    return layout == BFLY_LAYOUT_SCALAR && bfly_tensor_has_scalar_form(tensor);
}

static size_t count_entries(const bfly_checkpoint *checkpoint, bfly_layout layout)
{
    size_t count = 0;
    for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
        if (checkpoint->tensors[tensor])
            count +=
                goes_as_scalars(tensor, layout) ? bfly_tensor_length(tensor, checkpoint->n_fft) : 1;
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++)
        count += checkpoint->tables.values[table] != NULL;
    return count;
}

static void list_tensor(listing *list, const bfly_checkpoint *checkpoint, bfly_tensor tensor,
                        bfly_layout layout)
{
    const float *values = checkpoint->tensors[tensor];
    int32_t n_fft = checkpoint->n_fft;
    if (!goes_as_scalars(tensor, layout)) {
        list->entries[list->count++] = (bfly_safetensor){bfly_tensor_name(tensor), BFLY_DTYPE_F32,
                                                         bfly_tensor_shape(tensor, n_fft), values};
        return;
    }
    size_t length = bfly_tensor_length(tensor, n_fft);
    for (size_t i = 0; i < length; i++, list->count++) {
        const char *name =
            bfly_scalar_format(bfly_scalar_at(tensor, i, n_fft), list->names[list->count]);
        list->entries[list->count] = (bfly_safetensor){name, BFLY_DTYPE_F32, {1, {1}}, &values[i]};
    }
}

static void list_tables(listing *list, const bfly_tables *tables)
{
    for (bfly_table table = 0; table < BFLY_TABLE_COUNT; table++)
        if (tables->values[table])
            list->entries[list->count++] =
                (bfly_safetensor){bfly_table_name(table), BFLY_DTYPE_F32,
                                  bfly_table_shape(&tables->sizes, table), tables->values[table]};
}

static bfly_status write_entries(const bfly_checkpoint *checkpoint, bfly_layout layout,
                                 size_t count, void **bytes, size_t *size, bfly_error *error)
{
    bfly_checkpoint_metadata metadata;
    BFLY_TRY(bfly_checkpoint_list_metadata(checkpoint, &metadata, error));
    listing list = {
        .entries = calloc(count, sizeof *list.entries),
        .names = calloc(count, sizeof *list.names),
    };
    bfly_status status = list.entries && list.names ? BFLY_OK : BFLY_FAIL_MEMORY(error);
    if (status == BFLY_OK) {
        for (bfly_tensor tensor = 0; tensor < BFLY_TENSOR_COUNT; tensor++)
            if (checkpoint->tensors[tensor])
                list_tensor(&list, checkpoint, tensor, layout);
        list_tables(&list, &checkpoint->tables);
        status = bfly_safetensors_write(list.entries, list.count, metadata.entries, metadata.count,
                                        bytes, size, error);
    }
    free(list.entries);
    free(list.names);
    return status;
}

bfly_status bfly_checkpoint_encode(const bfly_checkpoint *checkpoint, bfly_layout layout,
                                   void **bytes, size_t *size, bfly_error *error)
{
    BFLY_TRY(bfly_checkpoint_check(checkpoint, error));
    size_t count = count_entries(checkpoint, layout);
    bfly_status status = count > BFLY_MAX_SAFETENSORS_HEADER / SMALLEST_SCALAR_ENTRY
                             ? BFLY_TOO_LARGE
                             : write_entries(checkpoint, layout, count, bytes, size, error);
    if (status == BFLY_TOO_LARGE)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "at size %d the scalar layout has %zu tensors, which pass the safetensors "
                         "header limit of %d bytes; use the packed layout",
                         checkpoint->n_fft, count, BFLY_MAX_SAFETENSORS_HEADER);
    return status;
}

bfly_status bfly_checkpoint_hash(const bfly_checkpoint *checkpoint, char hash[BFLY_HASH_TEXT_SIZE],
                                 size_t *size, bfly_error *error)
{
    void *packed = NULL;
    BFLY_TRY(bfly_checkpoint_encode(checkpoint, BFLY_LAYOUT_PACKED, &packed, size, error));
    bfly_hash(packed, *size, hash);
    free(packed);
    return BFLY_OK;
}
