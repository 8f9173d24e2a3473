/* The budget for what requests, replies, streams and plans hold. Memory is reserved here before it
 * is allocated. Any thread may use the budget and its accounts, and a claim belongs to one.
 *
 * No account may hold more than half. The last eighth is kept for accounts that are within their
 * small allowance, so that a light client is served while heavy ones wait. */
#ifndef BFLY_DAEMON_BASE_MEMORY_H
#define BFLY_DAEMON_BASE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/list.h"
#include "daemon/base/tenant.h"

typedef struct memory_budget {
    _Atomic uint64_t limit, used, peak; /* bytes */
    atomic_bool wanted;                 /* by a claim that waits */
    /* There may be room now, so every list of claims is due a memory_wake(). From any thread. */
    void (*on_freed)(void *context);
    void *context;
} memory_budget;

/* What one session holds, or the cache of plans and models. */
typedef struct memory_account {
    memory_budget *budget;
    tenant *tenant; /* or NULL; it is set while the account holds nothing */
    bool is_cache;
    _Atomic uint64_t used;
    _Atomic uint64_t lasting; /* the part of `used` that outlives a request, such as streams */
} memory_account;

typedef struct memory_claim {
    waiter waiter;
    memory_account *account;
    uint64_t size;
    bool lasting;
} memory_claim;

void memory_set_limit(memory_budget *budget, uint64_t limit);

uint64_t memory_account_limit(const memory_account *account);
uint64_t memory_allowance(const memory_account *account);

/* False, with nothing reserved, if there is no room now. */
bool memory_reserve(const memory_claim *claim);

/* Reserves it even if there is no room. */
void memory_force(const memory_claim *claim);

/* Whether what the account holds for good leaves no room, so that waiting cannot help. */
bool memory_is_blocked(const memory_claim *claim);

/* Adds it to one thread's list of `claims`, from which list_remove() takes it. */
void memory_wait(memory_claim *claim, list *claims);

/* Wakes those for which there is room, which they must then reserve. */
void memory_wake(list *claims);

/* Gives back a claim that was reserved, and empties it. Accepts an empty one. */
void memory_release(memory_claim *claim);

/* Takes `size` bytes out of a reserved claim, as a claim of their own. */
memory_claim memory_split(memory_claim *claim, uint64_t size);

/* Charges a reserved claim to another account of the same budget, whatever that holds. */
void memory_transfer(memory_claim *claim, memory_account *account);

#endif
