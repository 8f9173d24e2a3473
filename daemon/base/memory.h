/* The budget for what requests, replies, streams, plans and connections' buffers hold. Any thread
 * may use the budget and its accounts, and a claim belongs to one.
 *
 * Three small parts of the limit are set aside: for admins, for the cache, and as a margin for
 * buffers. Tenants share the rest, as tenant_room() says, and no account may hold more than half
 * the limit. The last sixteenth of a tenant's room is not for heavy work, so that a light client is
 * served while heavy ones wait. Those that wait may fill half of it with what they have sent. */
#ifndef BFLY_DAEMON_BASE_MEMORY_H
#define BFLY_DAEMON_BASE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/list.h"
#include "daemon/base/tenant.h"

typedef enum memory_pool {
    MEMORY_SHARED, /* among tenants, and with the cache */
    MEMORY_FOR_ADMINS,
    MEMORY_MARGIN, /* for buffers that cannot be dropped without ending their connection */
    MEMORY_POOL_COUNT,
} memory_pool;

typedef struct memory_budget {
    _Atomic uint64_t limit, used, peak;        /* bytes */
    _Atomic uint64_t aside[MEMORY_POOL_COUNT]; /* what of `used` is in the pools but the first */
    atomic_bool wanted;                        /* by a claim that waits */
    /* There may be room now, so every list of claims is due a memory_wake(). From any thread. */
    void (*on_freed)(void *context);
    void *context;
} memory_budget;

/* What one session holds, or the cache of plans and models. */
typedef struct memory_account {
    memory_budget *budget;
    tenant *tenant; /* or NULL; it is set while the account holds nothing */
    bool is_cache;
    _Atomic uint64_t used;    /* by work, in the shared pool */
    _Atomic uint64_t lasting; /* the part of `used` that outlives a request, such as streams */
} memory_account;

/* Buffers count for the tenant but not in the account's half, so a full account is still read. */
typedef enum memory_use {
    MEMORY_WORK,
    MEMORY_PENDING_BUFFER,  /* of a message that has not been admitted */
    MEMORY_ADMITTED_BUFFER, /* of one that has, or of a reply */
} memory_use;

typedef struct memory_claim {
    waiter waiter;
    memory_account *account;
    uint64_t size;
    bool lasting;
    memory_use use;
    memory_pool pool;
} memory_claim;

void memory_set_limit(memory_budget *budget, uint64_t limit);

uint64_t memory_account_limit(const memory_account *account);
uint64_t memory_allowance(const memory_account *account);

/* False, with nothing reserved, if there is no room now. */
bool memory_reserve(const memory_claim *claim);

/* Whether memory_reserve() would succeed now. */
bool memory_has_room(const memory_claim *claim);

/* Whether a tenant that keeps `pinned` bytes of the cache in use may add `size`, which the cache
 * has reserved already. They must leave others a part of the cache, and fit in the tenant's room
 * beside what it holds. One that pins little always may, so that its light requests go on. */
bool memory_may_pin(const memory_account *cache, const tenant *owner, uint64_t pinned,
                    uint64_t size);

/* Reserves it even if there is no room. */
void memory_force(const memory_claim *claim);

/* Changes the size of a claim that is reserved or empty. False, with nothing changed, if there is
 * no room for it to grow. */
bool memory_resize(memory_claim *claim, uint64_t size);

/* Whether what the account holds for good leaves no room, so that waiting cannot help. */
bool memory_is_blocked(const memory_claim *claim);

/* BFLY_TOO_LARGE if a session's claim would not fit even in an idle daemon. */
bfly_status memory_check_size(const memory_claim *claim, bfly_error *error);

/* Says why a session's claim has no room now. Both count and log the refusal as its tenant's. */
bfly_status memory_refuse(const memory_claim *claim, bfly_error *error);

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
