#include "daemon/compute/batch.h"

#include <string.h>

#include "core/base/finish.h"
#include "core/plan/welch.h"

static float *offset_or_null(float *values, int64_t offset)
{
    return values ? values + offset : NULL;
}

static bfly_task make_task(const work *item, int64_t clip, int64_t frame, int64_t frame_count)
{
    const bfly_settings *settings = &item->program->plan->settings;
    const bfly_extent *extent = &item->extent;
    int64_t frames_before = clip * extent->frame_count + frame;
    return (bfly_task){
        .signal = bfly_extent_clip(extent, clip),
        .first_frame = extent->first_frame + frame,
        .frame_count = frame_count,
        .whole = extent->whole && frame_count == extent->frame_count,
        .frames =
            offset_or_null(item->frames, frames_before * bfly_settings_frame_floats(settings)),
        .psd = offset_or_null(item->psd, clip * bfly_settings_bin_count(settings)),
        .peaks = offset_or_null(item->peaks, clip * 2 * settings->peak_count),
        .power_sums = item->power_sums,
    };
}

/* A Welch row that was cut into slices ends when its last one has been added. False if its PSD
 * overflows. */
static bool finish_cut_row(const work *item, const bfly_task *task)
{
    const bfly_plan *plan = item->program->plan;
    int64_t segment_count = item->extent.frame_count;
    if (!item->power_sums || !item->extent.whole || task->whole ||
        task->first_frame + task->frame_count < segment_count)
        return true;
    if (!bfly_welch_is_finite(plan, item->power_sums, segment_count))
        return false;
    bfly_welch_finish(plan, item->power_sums, segment_count, task->psd, task->peaks);
    memset(item->power_sums, 0, (size_t)bfly_settings_bin_count(&plan->settings) * sizeof(double));
    return true;
}

static void take_outcome(claim *held, const bfly_task *task, bfly_status status)
{
    held->failed |= status != BFLY_OK;
    if (status != BFLY_OK)
        return;
    held->bytes_read_back += task->bytes_read_back;
    if (task->not_finite || !finish_cut_row(held->work, task))
        held->not_finite = true;
}

/* A device that is short of memory gets half as many tasks at a time, down to one. */
static void run_tasks(batch *self, bfly_executor *executor)
{
    const bfly_backend *backend = self->program->device->backend;
    size_t most = self->task_count;
    for (size_t done = 0; done < self->task_count;) {
        size_t count = BFLY_MIN(most, self->task_count - done);
        bfly_status status =
            self->error.status == BFLY_UNAVAILABLE
                ? BFLY_UNAVAILABLE
                : backend->run(executor, self->program, self->tasks + done, count, &self->error);
        if (status == BFLY_OVERLOADED && count > 1) {
            most = count / 2;
            continue;
        }
        for (size_t end = done + count; done < end; done++)
            take_outcome(self->task_claims[done], &self->tasks[done], status);
    }
    self->task_count = 0;
}

static void add_tasks(batch *self, claim *held, bfly_executor *executor)
{
    int64_t clip_frames = held->work->extent.frame_count;
    for (int64_t done = 0; done < held->count;) {
        int64_t position = held->first + done;
        int64_t frame = position % clip_frames;
        int64_t count = BFLY_MIN(clip_frames - frame, held->count - done);
        if (self->task_count == BATCH_MAX_TASKS)
            run_tasks(self, executor);
        self->task_claims[self->task_count] = held;
        self->tasks[self->task_count++] =
            make_task(held->work, position / clip_frames, frame, count);
        done += count;
    }
}

static void prepare(claim *held)
{
    work *item = held->work;
    if (item->kind->prepare(item, &item->error) != BFLY_OK || !item->prepared)
        return;
    int64_t frames = bfly_extent_frames(&item->extent);
    held->count = frames <= item->slice_frames ? frames : 0;
}

void batch_run(batch *self, bfly_executor *executor)
{
    self->error.status = BFLY_OK;
    for (size_t i = 0; i < self->claim_count; i++) {
        claim *held = &self->claims[i];
        if (!held->work->prepared)
            prepare(held);
        add_tasks(self, held, executor);
    }
    run_tasks(self, executor);
}

void batch_finish_work(work *item)
{
    if (item->error.status != BFLY_OK)
        return;
    const bfly_settings *settings = &item->program->plan->settings;
    const bfly_extent *extent = &item->extent;
    if (item->sliced && extent->whole && !item->not_finite && bfly_settings_clip_wide(settings))
        for (int64_t clip = 0; clip < extent->clip_count; clip++)
            bfly_finish_clip(settings, item->frames + clip * extent->frame_count * settings->n_mels,
                             extent->frame_count);
    item->kind->finish(item, &item->error);
}
