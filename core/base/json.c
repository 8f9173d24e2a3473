#include "core/base/json.h"

#include <stdint.h>
#include <stdlib.h>

/* Bytes that jansson takes with glibc's malloc, rounded up */
enum {
    NODE_COST = 256, /* an object, an array, or a key */
    ITEM_COST = 112, /* a string or a number, and its place in an array */
    TEXT_COST = 4,   /* a byte, in the growing buffer for tokens and in its string */
    MOST_COST = 96,  /* a byte of "{},{},", which swells the most */
    FIXED_COST = 1024,
    BLOCK_SIZE = 128,
};

static _Thread_local bool watching, starved;

static void *allocate(size_t size)
{
    void *block = starved ? NULL : malloc(size);
    starved = watching && !block;
    return block;
}

void bfly_json_enable_watches(void)
{
    json_set_alloc_funcs(allocate, free);
}

void bfly_json_begin_watch(void)
{
    watching = true;
}

bool bfly_json_end_watch(void)
{
    bool sufficed = !starved;
    watching = starved = false;
    return sufficed;
}

bfly_status bfly_json_parse(const char *text, size_t size, size_t flags, json_t **value,
                            json_error_t *cause, bfly_error *error)
{
    bfly_json_begin_watch();
    *value = json_loadb(text, size, flags, cause);
    bool sufficed = bfly_json_end_watch();
    if (sufficed &&
        (*value || (cause->text[0] && json_error_code(cause) != json_error_out_of_memory)))
        return BFLY_OK;
    json_decref(*value);
    *value = NULL;
    return BFLY_FAIL_MEMORY(error);
}

static inline size_t punctuation_cost(const char *text, size_t size)
{
    uint8_t nodes = 0, items = 0;
    for (size_t i = 0; i < size; i++) {
        nodes += (text[i] == '{') + (text[i] == '[') + (text[i] == ':');
        items += (text[i] == ',') + (text[i] == '\\'); /* an escape may hide any of these */
    }
    return (size_t)nodes * NODE_COST + (size_t)items * ITEM_COST;
}

size_t bfly_json_parse_cost(const char *text, size_t size)
{
    /* Blocks of a fixed size, with narrow counts, let the compiler use vectors. */
    size_t cost = size * TEXT_COST, done = 0;
    for (; size - done >= BLOCK_SIZE; done += BLOCK_SIZE)
        cost += punctuation_cost(text + done, BLOCK_SIZE);
    cost += punctuation_cost(text + done, size - done);
    return FIXED_COST + BFLY_MIN(cost, size * MOST_COST);
}
