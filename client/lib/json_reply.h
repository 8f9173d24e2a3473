/* Replies that are given as JSON, so that they can grow without a change to the interface. */
#ifndef BFLY_CLIENT_LIB_JSON_REPLY_H
#define BFLY_CLIENT_LIB_JSON_REPLY_H

#include <jansson.h>

#include "client/lib/call.h"

/* Cleans the daemon's text in place, and makes a string of it. */
json_t *bfly_text_json(char *text);

/* As bfly_call_give(). It takes `json`, which is NULL if there was no memory for it. */
bfly_status bfly_reply_give_json(bfly_call *call, json_t *json, bfly_reply **reply,
                                 bfly_error *error);

/* For the start of a call whose `reply` may be NULL. */
static inline void bfly_reply_clear(bfly_reply **reply)
{
    if (reply)
        *reply = NULL;
}

#endif
