#include "daemon/base/memory.h"

#include "core/base/limits.h"
#include "core/base/status.h"

enum {
    KEPT_SHARE = 8,
    CACHE_SHARE = 16,
    CONNECTION_SHARE = 64,
};

void memory_init(memory_budget *budget, uint64_t limit)
{
    *budget = (memory_budget){.limit = limit};
    list_init(&budget->claims);
}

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

static bool fits(const memory_claim *claim)
{
    const memory_account *account = claim->account;
    const memory_budget *budget = account->budget;
    /* A connection's open streams do not make its pushes heavy, but they do its further streams. */
    uint64_t weight = account->used - (claim->lasting ? 0 : account->lasting);
    bool light = weight + claim->size <= memory_allowance(account);
    uint64_t limit = light ? budget->limit : budget->limit - budget->limit / KEPT_SHARE;
    return budget->used + claim->size <= limit && !memory_is_blocked(claim) &&
           account->used + claim->size <= memory_account_limit(account);
}

void memory_force(const memory_claim *claim)
{
    memory_account *account = claim->account;
    account->used += claim->size;
    account->lasting += claim->lasting ? claim->size : 0;
    account->budget->used += claim->size;
    account->budget->peak = BFLY_MAX(account->budget->peak, account->budget->used);
}

static void refund(const memory_claim *claim)
{
    memory_account *account = claim->account;
    account->used -= claim->size;
    account->lasting -= claim->lasting ? claim->size : 0;
    account->budget->used -= claim->size;
}

static void wake_those_that_fit(memory_budget *budget)
{
    LIST_EACH (link, &budget->claims) {
        memory_claim *claim = CONTAINER_OF(link, memory_claim, waiter.link);
        if (fits(claim)) {
            list_remove(link);
            claim->waiter.wake(&claim->waiter);
        }
    }
}

void memory_set_limit(memory_budget *budget, uint64_t limit)
{
    budget->limit = limit;
    wake_those_that_fit(budget);
}

bool memory_reserve(const memory_claim *claim)
{
    if (!fits(claim))
        return false;
    memory_force(claim);
    return true;
}

void memory_wait(memory_claim *claim)
{
    list_append(&claim->account->budget->claims, &claim->waiter.link);
}

void memory_release(memory_claim *claim)
{
    if (!claim->size)
        return;
    refund(claim);
    claim->size = 0;
    wake_those_that_fit(claim->account->budget);
}

void memory_transfer(memory_claim *claim, memory_account *account)
{
    refund(claim);
    claim->account = account;
    memory_force(claim);
}

memory_claim memory_split(memory_claim *claim, uint64_t size)
{
    claim->size -= size;
    return (memory_claim){.account = claim->account, .size = size, .lasting = claim->lasting};
}
