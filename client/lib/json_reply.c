#include "client/lib/json_reply.h"

json_t *bfly_text_json(char *text)
{
    bfly_text_clean(text);
    return json_string(text);
}

bfly_status bfly_reply_give_json(bfly_call *call, json_t *json, bfly_reply **reply,
                                 bfly_error *error)
{
    call->reply.json = call->json = json ? json_dumps(json, JSON_COMPACT) : NULL;
    json_decref(json);
    if (!call->json) {
        bfly_call_free(call);
        return BFLY_FAIL_MEMORY(error);
    }
    bfly_call_give(call, reply);
    return BFLY_OK;
}
