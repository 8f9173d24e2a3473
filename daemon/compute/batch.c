#include "daemon/compute/batch.h"

static void prepare(claim *held)
{
    work *item = held->work;
    bfly_pass *pass = item->pass;
    if (bfly_pass_prepare(pass, &item->error) == BFLY_OK && pass->prepared &&
        bfly_pass_frames_left(pass) <= item->slice_frames)
        held->slice = bfly_pass_slice(pass, item->slice_frames);
}

void batch_run(batch *self, bfly_executor *executor)
{
    uint64_t began_ns = uv_hrtime();
    bfly_batch_begin(&self->tasks, self->extractor, executor);
    for (size_t i = 0; i < self->claim_count; i++) {
        claim *held = &self->claims[i];
        if (!held->work->pass->prepared)
            prepare(held);
        else if (held->slice.count == 0)
            bfly_pass_fill(held->work->pass);
        bfly_batch_add(&self->tasks, &held->slice);
    }
    bfly_batch_end(&self->tasks);
    self->spent_ns = uv_hrtime() - began_ns;
}

void batch_count(const batch *done, device_metrics *metrics)
{
    uint64_t frames = 0;
    size_t sources = 0;
    for (size_t i = 0; i < done->claim_count; i++) {
        const bfly_slice *slice = &done->claims[i].slice;
        if (slice->failed)
            continue;
        frames += (uint64_t)bfly_pass_transforms(slice->pass, slice->count);
        metrics->read_back_bytes += slice->bytes_read_back;
        sources += slice->count > 0;
    }
    if (frames == 0)
        return;
    metric_add(&metrics->frames, frames);
    metric_add(&metrics->batches, 1);
    metric_add(&metrics->shared_batches, sources > 1);
    histogram_observe(&metrics->batch_frames, frames);
}
