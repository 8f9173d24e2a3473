#include "core/engine/pass.h"

#include <string.h>

#include "core/base/repeat.h"
#include "core/plan/welch.h"

void bfly_pass_set_extent(bfly_pass *pass, const bfly_extent *extent)
{
    const bfly_settings *settings = &pass->extractor->plan->settings;
    pass->extent = *extent;
    pass->clip_frames = bfly_extent_distinct_frames(settings, extent, 0);
    int64_t last = extent->clip_count - 1;
    if (last >= 0)
        pass->frame_count =
            last * pass->clip_frames + bfly_extent_distinct_frames(settings, extent, last);
    pass->prepared = true;
}

int64_t bfly_pass_computed_frames(const bfly_pass *pass, int64_t clip)
{
    return BFLY_MIN(pass->clip_frames, pass->frame_count - clip * pass->clip_frames);
}

bfly_slice bfly_pass_slice(bfly_pass *pass, int64_t most)
{
    int64_t left = bfly_pass_frames_left(pass);
    bfly_slice slice = {pass, pass->next_frame, .count = left};
    pass->is_cut |= left > most && pass->clip_frames > most;
    if (pass->is_cut)
        most = BFLY_MIN(most, pass->clip_frames - slice.first % pass->clip_frames);
    else if (left > most)
        most -= most % pass->clip_frames;
    slice.count = BFLY_MIN(left, most);
    slice.is_part = pass->is_cut;
    pass->next_frame += slice.count;
    return slice;
}

void bfly_pass_return(const bfly_slice *slice)
{
    bfly_pass *pass = slice->pass;
    pass->not_finite |= slice->not_finite;
    pass->bytes_read_back += slice->bytes_read_back;
    if (slice->failed)
        pass->next_frame = slice->first;
}

static void clear_sums(const bfly_pass *pass)
{
    size_t bin_count = (size_t)bfly_settings_bin_count(&pass->extractor->plan->settings);
    memset(pass->power_sums, 0, bin_count * sizeof *pass->power_sums);
}

void bfly_pass_move(bfly_pass *pass, const bfly_extractor *extractor)
{
    pass->extractor = extractor;
    /* A stream's Welch sums cannot be taken back, so it goes on from the slice that failed. */
    if (pass->power_sums && !pass->extent.whole)
        return;
    pass->next_frame = 0;
    pass->is_cut = false;
    if (pass->power_sums)
        clear_sums(pass);
}

static float *offset_or_null(float *values, int64_t offset)
{
    return values ? values + offset : NULL;
}

static float *frames_of(const bfly_pass *pass, int64_t clip, int64_t frame)
{
    return offset_or_null(pass->frames, (clip * pass->extent.frame_count + frame) *
                                            pass->extractor->frame_floats);
}

bfly_task bfly_slice_task(const bfly_slice *slice, int64_t offset)
{
    const bfly_pass *pass = slice->pass;
    const bfly_settings *settings = &pass->extractor->plan->settings;
    const bfly_extent *extent = &pass->extent;
    int64_t position = slice->first + offset;
    int64_t clip = position < pass->clip_frames ? 0 : position / pass->clip_frames;
    int64_t frame = position - clip * pass->clip_frames;
    int64_t frame_count = BFLY_MIN(pass->clip_frames - frame, slice->count - offset);
    bool whole = extent->whole && !slice->is_part;
    return (bfly_task){
        .signal = bfly_extent_clip(extent, clip),
        .first_frame = extent->first_frame + frame,
        .frame_count = frame_count,
        .whole = whole,
        .padding_count = whole ? extent->frame_count - frame_count : 0,
        .frames = frames_of(pass, clip, frame),
        .psd = offset_or_null(pass->psd, clip * pass->extractor->plan->bin_count),
        .peaks = offset_or_null(pass->peaks, clip * 2 * settings->peak_count),
        .power_sums = pass->power_sums,
    };
}

/* The one place where a clip's computed frames become its result. */
static void complete_clip(const bfly_pass *pass, float *frames, int64_t count, bool fused_stages)
{
    const bfly_extractor *extractor = pass->extractor;
    int64_t padding_count = pass->extent.frame_count - count;
    if (extractor->plan->chain.spans_clip && !fused_stages)
        bfly_chain_run_clip(&extractor->plan->settings, frames, count, padding_count);
    if (padding_count > 0 && !pass->leaves_padding)
        bfly_repeat(frames + (count - 1) * extractor->frame_floats,
                    (size_t)extractor->frame_floats * sizeof *frames, (size_t)padding_count);
}

/* A Welch row that was cut ends when its last part has been added. False if its PSD overflows. */
static bool complete_cut_row(const bfly_pass *pass, const bfly_task *task)
{
    const bfly_plan *plan = pass->extractor->plan;
    int64_t segment_count = pass->extent.frame_count;
    if (task->first_frame + task->frame_count < segment_count)
        return true;
    if (!bfly_welch_is_finite(plan, pass->power_sums, segment_count))
        return false;
    bfly_welch_finish(plan, pass->power_sums, segment_count, task->psd, task->peaks);
    clear_sums(pass);
    return true;
}

void bfly_slice_complete(bfly_slice *slice, const bfly_task *task)
{
    const bfly_pass *pass = slice->pass;
    slice->bytes_read_back += task->bytes_read_back;
    if (task->not_finite)
        slice->not_finite = true;
    else if (task->whole)
        complete_clip(pass, task->frames, task->frame_count, task->fused_stages);
    else if (pass->extent.whole && pass->power_sums)
        slice->not_finite |= !complete_cut_row(pass, task);
}

bfly_status bfly_pass_finish(bfly_pass *pass, bfly_error *error)
{
    if (pass->is_cut && pass->extent.whole && !pass->not_finite)
        for (int64_t clip = 0; clip < pass->extent.clip_count; clip++)
            complete_clip(pass, frames_of(pass, clip, 0), bfly_pass_computed_frames(pass, clip),
                          false);
    return pass->kind->finish(pass, error);
}
