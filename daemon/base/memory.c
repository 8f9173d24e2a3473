#include "daemon/base/memory.h"

#include "core/base/limits.h"
#include "core/base/status.h"

enum {
    KEPT_SHARE = 8,
    CACHE_SHARE = 16,
    CONNECTION_SHARE = 64,
};

uint64_t memory_account_limit(const memory_account *account)
{
    return account->budget->limit / 2;
}

uint64_t memory_allowance(const memory_account *account)
{
    uint64_t limit = account->budget->limit;
    return account->is_cache ? limit / CACHE_SHARE : BFLY_MIN(limit / CONNECTION_SHARE, BFLY_MIB);
}

bool memory_is_blocked(const memory_claim *claim)
{
    /* Streams must leave their own connection room to push. */
    uint64_t limit = memory_account_limit(claim->account);
    return claim->account->lasting + claim->size >
           limit - (claim->lasting ? limit / KEPT_SHARE : 0);
}

/* While the budget holds `used`. */
static bool fits(const memory_claim *claim, uint64_t used)
{
    const memory_account *account = claim->account;
    uint64_t limit = account->budget->limit;
    /* A session's open streams do not make its pushes heavy, but they do its further streams. */
    uint64_t weight = account->used - (claim->lasting ? 0 : account->lasting);
    bool light = weight + claim->size <= memory_allowance(account);
    return used + claim->size <= (light ? limit : limit - limit / KEPT_SHARE) &&
           !memory_is_blocked(claim) &&
           account->used + claim->size <= memory_account_limit(account);
}

/* The budget has taken it on, and holds `used` with it. */
static void charge(const memory_claim *claim, uint64_t used)
{
    memory_account *account = claim->account;
    account->used += claim->size;
    if (claim->lasting)
        account->lasting += claim->size;
    uint64_t peak = account->budget->peak;
    while (peak < used && !atomic_compare_exchange_weak(&account->budget->peak, &peak, used))
        continue;
}

void memory_force(const memory_claim *claim)
{
    charge(claim, atomic_fetch_add(&claim->account->budget->used, claim->size) + claim->size);
}

static void refund(const memory_claim *claim)
{
    if (claim->lasting)
        claim->account->lasting -= claim->size;
    claim->account->used -= claim->size;
}

static void announce_room(memory_budget *budget)
{
    if (budget->wanted && atomic_exchange(&budget->wanted, false))
        budget->on_freed(budget->context);
}

void memory_set_limit(memory_budget *budget, uint64_t limit)
{
    budget->limit = limit;
    announce_room(budget);
}

bool memory_reserve(const memory_claim *claim)
{
    memory_budget *budget = claim->account->budget;
    for (uint64_t used = budget->used; fits(claim, used);) {
        if (atomic_compare_exchange_weak(&budget->used, &used, used + claim->size)) {
            charge(claim, used + claim->size);
            return true;
        }
    }
    return false;
}

/* It says that it wants memory before it looks, so that no release goes unnoticed. */
static bool can_stop_waiting(const memory_claim *claim)
{
    memory_budget *budget = claim->account->budget;
    budget->wanted = true;
    return fits(claim, budget->used);
}

void memory_wait(memory_claim *claim, list *claims)
{
    list_append(claims, &claim->waiter.link);
    if (can_stop_waiting(claim))
        announce_room(claim->account->budget);
}

void memory_wake(list *claims)
{
    LIST_EACH (link, claims) {
        memory_claim *claim = CONTAINER_OF(link, memory_claim, waiter.link);
        if (can_stop_waiting(claim)) {
            list_remove(link);
            claim->waiter.wake(&claim->waiter);
        }
    }
}

void memory_release(memory_claim *claim)
{
    if (!claim->size)
        return;
    memory_budget *budget = claim->account->budget;
    refund(claim);
    budget->used -= claim->size;
    claim->size = 0;
    announce_room(budget);
}

void memory_transfer(memory_claim *claim, memory_account *account)
{
    refund(claim);
    claim->account = account;
    charge(claim, 0);
}

memory_claim memory_split(memory_claim *claim, uint64_t size)
{
    claim->size -= size;
    return (memory_claim){.account = claim->account, .size = size, .lasting = claim->lasting};
}
