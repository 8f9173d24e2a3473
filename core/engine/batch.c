#include "core/engine/batch.h"

#include <stdlib.h>

void bfly_batch_begin(bfly_batch *batch, const bfly_extractor *extractor, bfly_executor *executor)
{
    batch->program = extractor->program;
    batch->executor = executor;
    batch->error.status = BFLY_OK;
    batch->task_count = 0;
}

/* A device that is short of memory gets half as many tasks at a time, down to one. */
static void run_tasks(bfly_batch *batch)
{
    const bfly_backend *backend = batch->program->device->backend;
    size_t most = batch->task_count;
    for (size_t done = 0; done < batch->task_count;) {
        size_t count = BFLY_MIN(most, batch->task_count - done);
        bfly_status status = batch->error.status == BFLY_UNAVAILABLE
                                 ? BFLY_UNAVAILABLE
                                 : backend->run(batch->executor, batch->program,
                                                batch->tasks + done, count, &batch->error);
        if (status == BFLY_OVERLOADED && count > 1) {
            most = count / 2;
            continue;
        }
        for (size_t end = done + count; done < end; done++) {
            if (status == BFLY_OK)
                bfly_slice_complete(batch->slices[done], &batch->tasks[done]);
            else
                batch->slices[done]->failed = true;
            free(batch->converted[done]);
        }
    }
    batch->task_count = 0;
}

void bfly_batch_add(bfly_batch *batch, bfly_slice *slice)
{
    for (int64_t done = 0; done < slice->count;) {
        if (batch->task_count == BFLY_BATCH_TASKS)
            run_tasks(batch);
        size_t index = batch->task_count;
        bfly_error *error = batch->error.status == BFLY_UNAVAILABLE ? NULL : &batch->error;
        if (bfly_slice_task(slice, done, &batch->tasks[index], &batch->converted[index], error) !=
            BFLY_OK) {
            slice->failed = true;
            return;
        }
        batch->slices[batch->task_count++] = slice;
        done += batch->tasks[index].frame_count;
    }
}

void bfly_batch_end(bfly_batch *batch)
{
    run_tasks(batch);
}
