/* Trying again: which requests may be repeated, after which failures, and how soon.
 *
 *     bfly_retry retry = bfly_retry_begin(client, deadline_ms);
 *     do
 *         status = attempt(...);
 *     while (bfly_retry_again(&retry, status, error)); */
#ifndef BFLY_CLIENT_LIB_RETRY_H
#define BFLY_CLIENT_LIB_RETRY_H

#include "client/lib/client.h"

typedef struct bfly_retry {
    bfly_client *client;
    uint32_t failures;
    int64_t deadline; /* bfly_now_ms(), or BFLY_NEVER */
} bfly_retry;

/* `deadline_ms` is the request's own, which covers all its attempts; 0 is none. */
bfly_retry bfly_retry_begin(bfly_client *client, uint32_t deadline_ms);

/* What is left of that deadline, for the next attempt to carry. */
uint32_t bfly_retry_deadline_ms(const bfly_retry *retry);

/* If `status` calls for another attempt and one is left, it pauses and gives true. */
bool bfly_retry_again(bfly_retry *retry, bfly_status status, bfly_error *error);

/* The same, for a failure that is known to call for one. */
bool bfly_retry_pause(bfly_retry *retry, bfly_error *error);

#endif
