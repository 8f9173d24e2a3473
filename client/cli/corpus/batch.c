#include "client/cli/corpus/batch.h"

#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/output/sync.h"
#include "client/lib/wait.h"

enum {
    /* So few are synced one by one, which does not wait for what other programs have written. */
    MOST_ALONE = 8,
    LEAST_COUNT = 32,
    USUAL_COUNT = 256,
    MOST_COUNT = 1024, /* that gather while the disk is busy with the batch before */
    LONGEST_WAIT_MS = 1000,
    /* A result holds a descriptor. Two batches share those that the rest of the run leaves. */
    OTHER_DESCRIPTORS = 64,
    DESCRIPTORS_PER_JOB = 12,
};

typedef struct pending_result {
    corpus_item *item;
    output_file *file;
} pending_result;

typedef struct file_system {
    dev_t device;
    int descriptor;
} file_system;

struct result_batch {
    corpus *work;
    size_t capacity;
    int due; /* an eventfd */

    pthread_mutex_t lock; /* guards the rest of this group */
    pthread_cond_t emptied;
    pending_result *gathering;
    size_t count;
    size_t to_come; /* at most */
    int64_t first_ms;

    /* The main thread's. Links may lead results to several file systems. */
    pending_result *committing;
    file_system *systems;
    size_t system_count;
    bfly_error failure;
};

static size_t find_capacity(size_t most, size_t jobs)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t others = OTHER_DESCRIPTORS + jobs * DESCRIPTORS_PER_JOB;
    rlim_t wanted = BFLY_MIN(limit.rlim_max, others + 2 * most);
    if (limit.rlim_cur < wanted &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){wanted, limit.rlim_max}) == 0)
        limit.rlim_cur = wanted;
    return limit.rlim_cur > others + 1 ? BFLY_MIN(most, (limit.rlim_cur - others) / 2) : 1;
}

/* Once there are threads, each growth of the kernel's table of descriptors takes milliseconds. */
static void reserve_descriptors(int any, size_t count)
{
    int last = fcntl(any, F_DUPFD_CLOEXEC, (int)count);
    if (last >= 0)
        close(last);
}

bfly_status batch_create(corpus *work, size_t jobs, result_batch **batch, bfly_error *error)
{
    *batch = malloc(sizeof **batch);
    if (!*batch)
        return BFLY_FAIL_MEMORY(error);
    size_t capacity = find_capacity(BFLY_MIN(MOST_COUNT, work->list.count), jobs);
    **batch = (result_batch){.work = work,
                             .capacity = capacity,
                             .to_come = count_items(&work->list, ITEM_WAITING),
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .emptied = PTHREAD_COND_INITIALIZER,
                             .gathering = calloc(capacity, sizeof(pending_result)),
                             .committing = calloc(capacity, sizeof(pending_result)),
                             .due = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (!(*batch)->gathering || !(*batch)->committing || (*batch)->due < 0)
        return BFLY_FAIL_ERRNO(error, "cannot start the jobs");
    reserve_descriptors((*batch)->due, 2 * capacity);
    return BFLY_OK;
}

void batch_free(result_batch *batch)
{
    if (!batch)
        return;
    for (size_t i = 0; i < batch->system_count; i++)
        close(batch->systems[i].descriptor);
    if (batch->due >= 0)
        close(batch->due);
    free(batch->systems);
    free(batch->gathering);
    free(batch->committing);
    free(batch);
}

/* Batches shrink towards the end, since nothing else goes on while the last is synced. */
static bool is_large_enough(const result_batch *batch)
{
    size_t wanted = BFLY_MAX(LEAST_COUNT, BFLY_MIN(USUAL_COUNT, batch->to_come));
    return batch->count >= BFLY_MIN(wanted, batch->capacity);
}

bfly_status batch_add(result_batch *batch, corpus_item *item, output_file *file, bfly_error *error)
{
    output_file *taken = malloc(sizeof *taken);
    if (!taken)
        return BFLY_FAIL_MEMORY(error);
    *taken = *file;
    taken->name = taken->path;
    file->descriptor = -1;
    pthread_mutex_lock(&batch->lock);
    while (batch->count == batch->capacity)
        pthread_cond_wait(&batch->emptied, &batch->lock);
    if (batch->count == 0)
        batch->first_ms = bfly_now_ms();
    batch->gathering[batch->count++] = (pending_result){item, taken};
    batch->to_come--;
    if (is_large_enough(batch))
        eventfd_write(batch->due, 1);
    pthread_mutex_unlock(&batch->lock);
    return BFLY_OK;
}

int batch_descriptor(const result_batch *batch)
{
    return batch->due;
}

bfly_status commit_alone(const corpus *work, const corpus_item *item, output_file *file,
                         bfly_error *error)
{
    BFLY_TRY(output_commit(file, error));
    char path[PATH_MAX];
    BFLY_TRY(item_output(work, item, path, error));
    for (const char *slash = item->name; (slash = strchr(slash, '/')); slash++)
        BFLY_TRY(sync_parent(dirname(path), error));
    return BFLY_OK;
}

static bfly_status note_file_system(result_batch *batch, const output_file *file, bfly_error *error)
{
    struct stat details;
    if (fstat(file->descriptor, &details) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot sync %s to disk", file->name);
    for (size_t i = 0; i < batch->system_count; i++)
        if (batch->systems[i].device == details.st_dev)
            return BFLY_OK;
    file_system *systems = reallocarray(batch->systems, batch->system_count + 1, sizeof *systems);
    if (!systems)
        return BFLY_FAIL_MEMORY(error);
    batch->systems = systems;
    int descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0)
        return BFLY_FAIL_ERRNO(error, "cannot sync %s to disk", file->name);
    systems[batch->system_count++] = (file_system){details.st_dev, descriptor};
    return BFLY_OK;
}

/* Syncs the content of the first `count` that are being committed, and all the names so far. */
static bfly_status sync_together(result_batch *batch, size_t count, bfly_error *error)
{
    for (size_t i = 0; i < count; i++)
        BFLY_TRY(note_file_system(batch, batch->committing[i].file, error));
    for (size_t i = 0; i < batch->system_count; i++)
        BFLY_TRY(sync_file_system(batch->systems[i].descriptor, batch->work->directory, error));
    return BFLY_OK;
}

static size_t take_gathered(result_batch *batch)
{
    pthread_mutex_lock(&batch->lock);
    pending_result *gathered = batch->gathering;
    size_t count = batch->count;
    batch->gathering = batch->committing;
    batch->committing = gathered;
    batch->count = 0;
    eventfd_read(batch->due, &(eventfd_t){0});
    pthread_cond_broadcast(&batch->emptied);
    pthread_mutex_unlock(&batch->lock);
    return count;
}

static void name_result(const corpus *work, pending_result result, bool is_synced)
{
    bfly_error error;
    bfly_status status = is_synced ? output_give_name(result.file, &error)
                                   : commit_alone(work, result.item, result.file, &error);
    if (status == BFLY_OK)
        result.item->state = is_synced ? ITEM_NAMED : ITEM_WRITTEN;
    else
        item_fail(result.item, "%s", error.message);
}

static void commit(result_batch *batch, size_t most_alone)
{
    size_t count = take_gathered(batch);
    bool together = count > most_alone;
    if (together && batch->failure.status == BFLY_OK)
        sync_together(batch, count, &batch->failure);
    for (size_t i = 0; i < count; i++) {
        if (batch->failure.status == BFLY_OK)
            name_result(batch->work, batch->committing[i], together);
        output_close(batch->committing[i].file);
        free(batch->committing[i].file);
    }
}

static bfly_status verdict(const result_batch *batch, bfly_error *error)
{
    if (batch->failure.status != BFLY_OK)
        *error = batch->failure;
    return batch->failure.status;
}

bfly_status batch_commit_if_due(result_batch *batch, bfly_error *error)
{
    pthread_mutex_lock(&batch->lock);
    bool is_due = is_large_enough(batch) ||
                  (batch->count > 0 && bfly_now_ms() - batch->first_ms >= LONGEST_WAIT_MS);
    pthread_mutex_unlock(&batch->lock);
    if (is_due)
        commit(batch, MOST_ALONE);
    return verdict(batch, error);
}

bfly_status batch_finish(result_batch *batch, bfly_error *error)
{
    commit(batch, batch->system_count > 0 ? 0 : MOST_ALONE);
    if (batch->failure.status == BFLY_OK)
        sync_together(batch, 0, &batch->failure);
    item_list *list = &batch->work->list;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].state == ITEM_NAMED)
            list->items[i].state = batch->failure.status == BFLY_OK ? ITEM_WRITTEN : ITEM_WAITING;
    return verdict(batch, error);
}
