/* The budget for what requests, replies, streams and plans hold. Memory is reserved here before it
 * is allocated. For the loop thread.
 *
 * No account may hold more than half. The last eighth is kept for accounts that are within their
 * small allowance, so that a light client is served while heavy ones wait. */
#ifndef BFLY_DAEMON_BASE_MEMORY_H
#define BFLY_DAEMON_BASE_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/list.h"

typedef struct memory_budget {
    uint64_t limit, used, peak; /* bytes */
    list claims;                /* memory_claims that wait */
} memory_budget;

/* What one connection holds, or the cache of plans and models. */
typedef struct memory_account {
    memory_budget *budget;
    bool is_cache;
    uint64_t used;
    uint64_t lasting; /* the part of `used` that outlives a request, such as streams */
} memory_account;

typedef struct memory_claim {
    waiter waiter;
    memory_account *account;
    uint64_t size;
    bool lasting;
} memory_claim;

void memory_init(memory_budget *budget, uint64_t limit);
void memory_set_limit(memory_budget *budget, uint64_t limit);

uint64_t memory_account_limit(const memory_account *account);
uint64_t memory_allowance(const memory_account *account);

/* False, with nothing reserved, if there is no room now. */
bool memory_reserve(const memory_claim *claim);

/* Reserves it even if there is no room. */
void memory_force(const memory_claim *claim);

/* Whether what the account holds for good leaves no room, so that waiting cannot help. */
bool memory_is_blocked(const memory_claim *claim);

/* Wakes the claim once there is room, which it must then reserve. list_remove() ends the wait. */
void memory_wait(memory_claim *claim);

/* Gives back a claim that was reserved, and empties it. Accepts an empty one. */
void memory_release(memory_claim *claim);

/* Takes `size` bytes out of a reserved claim, as a claim of their own. */
memory_claim memory_split(memory_claim *claim, uint64_t size);

/* Charges a reserved claim to another account of the same budget, whatever that holds. */
void memory_transfer(memory_claim *claim, memory_account *account);

#endif
