#include "daemon/jobs/draft.h"

#include <stdlib.h>
#include <unistd.h>

bfly_status draft_create(job_queue *queue, const bfly_v1_DraftJob *spec, job_draft **created,
                         bfly_error *error)
{
    if (queue->draft_count == BFLY_MAX_DRAFTS)
        return BFLY_FAIL(error, BFLY_OVERLOADED,
                         "%d jobs are being uploaded or checked already; retry after a pause",
                         BFLY_MAX_DRAFTS);
    *created = malloc(sizeof **created);
    if (!*created)
        return BFLY_FAIL_MEMORY(error);
    **created = (job_draft){.queue = queue, .spec = *spec, .spool.descriptor = -1};
    queue->draft_count++;
    return BFLY_OK;
}

static void remove_file(errand *chore)
{
    job_draft *self = CONTAINER_OF(chore, job_draft, errand);
    if (self->path[0])
        unlink(self->path);
    if (self->spool.descriptor >= 0)
        close(self->spool.descriptor);
}

static void free_draft(errand *chore)
{
    free(CONTAINER_OF(chore, job_draft, errand));
}

void draft_discard(job_draft *self)
{
    if (!self)
        return;
    self->queue->draft_count--;
    self->errand = (errand){.run = remove_file, .end = free_draft};
    errands_add(&self->queue->context.errands, &self->errand);
}
