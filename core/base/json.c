#include "core/base/json.h"

#include <stdlib.h>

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
