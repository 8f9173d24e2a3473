#include "daemon/models/plan_cache.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(plan_key) == sizeof(bfly_settings) + sizeof(void *) + 2 * sizeof(int32_t),
               "a key has no padding");

/* Both point to keys, with which the entries start. */
static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(plan_key));
}

void plan_cache_init(plan_cache *cache, uv_loop_t *loop, device_set *devices, memory_budget *budget)
{
    *cache = (plan_cache){
        .loop = loop, .devices = devices, .account = {.budget = budget, .is_cache = true}};
    list_init(&cache->busy);
    list_init(&cache->idle);
}

/* After this, nobody else finds the entry. */
static void forget(cached_plan *entry)
{
    tdelete(entry, &entry->cache->tree, compare_keys);
    entry->cache->count--;
}

static uint64_t idle_size_of(const cached_plan *entry)
{
    return entry->memory.size + (entry->key.model ? entry->key.model->memory.size : 0);
}

static void close_extractors(uv_work_t *chore)
{
    cached_plan *entry = chore->data;
    bfly_extractor_close(&entry->gpu);
    bfly_extractor_close(&entry->cpu);
}

static void free_entry(uv_work_t *chore, int cancelled)
{
    (void)cancelled;
    free(chore->data);
}

/* Of an entry that has no reference. Its extractors can wait for a GPU, or for FFTW's planner. */
static void destroy(cached_plan *entry)
{
    entry->cache->idle_size -= idle_size_of(entry);
    list_remove(&entry->link);
    if (entry->error.status == BFLY_OK)
        forget(entry);
    memory_release(&entry->memory);
    model_release(entry->key.model);
    uv_queue_work(entry->cache->loop, &entry->chore, close_extractors, free_entry);
}

static bool evict_oldest(plan_cache *cache)
{
    list *oldest = list_pop(&cache->idle);
    if (oldest)
        destroy(CONTAINER_OF(oldest, cached_plan, link));
    return oldest != NULL;
}

/* Idle plans stay within the cache's allowance, so that they never keep a request waiting. */
static void trim(plan_cache *cache)
{
    while (cache->count > cache->capacity || cache->idle_size > memory_allowance(&cache->account))
        if (!evict_oldest(cache))
            break;
}

void plan_cache_set_capacity(plan_cache *cache, size_t capacity)
{
    cache->capacity = capacity;
    trim(cache);
}

bool plan_cache_is_crowded(const plan_cache *cache)
{
    return cache->account.used > memory_account_limit(&cache->account) / 2;
}

void plan_cache_evict(plan_cache *cache, const loaded_model *model)
{
    LIST_EACH (link, &cache->idle) {
        cached_plan *entry = CONTAINER_OF(link, cached_plan, link);
        if (!model || entry->key.model == model)
            destroy(entry);
    }
}

static bfly_status warm(const cached_plan *entry, size_t device, bfly_extractor *extractor,
                        bfly_error *error)
{
    bfly_status status = pool_warm(entry->cache->devices->pools[device], extractor, error);
    if (status != BFLY_OK)
        bfly_extractor_close(extractor);
    return status;
}

static bfly_status build(cached_plan *entry, bfly_error *error)
{
    const plan_key *key = &entry->key;
    pool *const *pools = entry->cache->devices->pools;
    BFLY_TRY(bfly_extractor_open(&entry->cpu, &key->settings, key->live_rate,
                                 key->model ? &key->model->checkpoint : NULL,
                                 pool_device(pools[DEVICE_CPU]), error));
    BFLY_TRY(warm(entry, DEVICE_CPU, &entry->cpu, error));
    if (key->device != DEVICE_CPU &&
        bfly_extractor_open_beside(&entry->gpu, &entry->cpu, pool_device(pools[key->device]),
                                   &entry->gpu_error) == BFLY_OK)
        warm(entry, key->device, &entry->gpu, &entry->gpu_error);
    return BFLY_OK;
}

static void compile(uv_work_t *chore)
{
    cached_plan *entry = chore->data;
    build(entry, &entry->error);
}

static void reserve_memory(cached_plan *entry)
{
    memory_claim memory = {
        .account = &entry->cache->account,
        .size = sizeof *entry + entry->cpu.memory + entry->gpu.memory,
        .lasting = true,
    };
    while (!memory_reserve(&memory)) {
        if (!evict_oldest(entry->cache)) {
            bfly_error_set(&entry->error, BFLY_OVERLOADED,
                           "there is no memory for a plan with these settings now");
            return;
        }
    }
    entry->memory = memory;
}

static void report_gpu_error(const cached_plan *entry)
{
    device_set *devices = entry->cache->devices;
    log_limited(&entry->cache->log, uv_now(entry->cache->loop), LOG_LEVEL_WARNING,
                "%s cannot run the plan %s, which falls back to the CPU: %s",
                pool_device(devices->pools[entry->key.device])->name, entry->cpu.settings_hash,
                entry->gpu_error.message);
    if (entry->gpu_error.status == BFLY_UNAVAILABLE)
        devices_retire(devices, entry->key.device, entry->gpu_error.message);
}

static void compiled(uv_work_t *chore, int cancelled)
{
    cached_plan *entry = chore->data;
    if (cancelled && entry->references > 1) {
        uv_queue_work(entry->cache->loop, chore, compile, compiled);
        return;
    }
    if (cancelled)
        bfly_error_set(&entry->error, BFLY_CANCELLED, "nobody wants this plan any more");
    entry->compiling = false;
    if (entry->gpu_error.status != BFLY_OK)
        report_gpu_error(entry);
    if (entry->error.status == BFLY_OK)
        reserve_memory(entry);
    if (entry->error.status != BFLY_OK)
        forget(entry);
    for (list *link; (link = list_pop(&entry->waiters));) {
        waiter *next = CONTAINER_OF(link, waiter, link);
        next->wake(next);
    }
    plan_release(entry);
}

bfly_status plan_acquire(plan_cache *cache, const plan_key *key, cached_plan **acquired,
                         bfly_error *error)
{
    cached_plan **found = tfind(key, &cache->tree, compare_keys);
    if (found) {
        *acquired = plan_retain(*found);
        return BFLY_OK;
    }

    cached_plan *entry = malloc(sizeof *entry);
    if (!entry)
        return BFLY_FAIL_MEMORY(error);
    /* One reference is the caller's, and one the compilation's. */
    *entry = (cached_plan){.key = *key, .compiling = true, .cache = cache, .references = 2};
    if (!tsearch(entry, &cache->tree, compare_keys)) {
        free(entry);
        return BFLY_FAIL_MEMORY(error);
    }
    cache->count++;
    model_retain(key->model);
    list_init(&entry->waiters);
    list_append(&cache->busy, &entry->link);
    entry->chore.data = entry;
    uv_queue_work(cache->loop, &entry->chore, compile, compiled);
    *acquired = entry;
    return BFLY_OK;
}

cached_plan *plan_retain(cached_plan *entry)
{
    if (entry->references++ == 0) {
        entry->cache->idle_size -= idle_size_of(entry);
        list_remove(&entry->link);
        list_append(&entry->cache->busy, &entry->link);
    }
    return entry;
}

void plan_release(cached_plan *entry)
{
    /* Or clients that ask and leave could queue compilations without end. */
    if (entry && entry->compiling && entry->references == 2)
        uv_cancel((uv_req_t *)&entry->chore);
    if (!entry || --entry->references > 0)
        return;
    entry->cache->idle_size += idle_size_of(entry);
    /* A GPU that had no memory for the plan is asked again the next time. */
    if (entry->error.status != BFLY_OK || entry->gpu_error.status == BFLY_OVERLOADED ||
        (entry->key.model && entry->key.model->retiring)) {
        destroy(entry);
        return;
    }
    list_remove(&entry->link);
    list_append(&entry->cache->idle, &entry->link);
    trim(entry->cache);
}

size_t plan_cache_keys(const plan_cache *cache, const loaded_model *model, plan_key *keys,
                       size_t capacity)
{
    const list *const lists[] = {&cache->busy, &cache->idle};
    size_t count = 0;
    for (size_t i = 0; i < BFLY_COUNT(lists); i++) {
        for (const list *link = lists[i]->previous; link != lists[i] && count < capacity;
             link = link->previous) {
            const cached_plan *entry = CONTAINER_OF(link, cached_plan, link);
            if (entry->key.model == model && !entry->compiling && entry->error.status == BFLY_OK)
                keys[count++] = entry->key;
        }
    }
    return count;
}

bfly_status plan_check(const cached_plan *entry, plan_route route, bfly_error *error)
{
    const bfly_error *cause = &entry->error;
    if (cause->status == BFLY_OK && route == ROUTE_KEY_ONLY)
        cause = &entry->gpu_error;
    if (cause->status != BFLY_OK && error)
        *error = *cause;
    return cause->status;
}

const bfly_extractor *plan_extractor(const cached_plan *entry, plan_route route)
{
    return entry->gpu.program && route != ROUTE_CPU ? &entry->gpu : &entry->cpu;
}

void plan_assign(const cached_plan *entry, plan_route route, work *item)
{
    bool on_gpu = plan_extractor(entry, route) == &entry->gpu;
    item->device = on_gpu ? entry->key.device : DEVICE_CPU;
    item->fallback = on_gpu && route == ROUTE_KEY ? &entry->cpu : NULL;
}
