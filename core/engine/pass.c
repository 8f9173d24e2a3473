#include "core/engine/pass.h"

#include <stdlib.h>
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

/* Of each clip; the last may have more. */
static int64_t frames_to_fill(const bfly_pass *pass)
{
    return pass->leaves_padding ? 0 : pass->extent.frame_count - pass->clip_frames;
}

/* Otherwise each clip is completed in the batch that computes it. */
static bool fills_late(const bfly_pass *pass)
{
    return pass->extent.whole && pass->frames &&
           (pass->is_cut ||
            frames_to_fill(pass) * pass->extractor->frame_floats > BFLY_STEP_FLOATS);
}

static int64_t late_frames_left(const bfly_pass *pass)
{
    return fills_late(pass) && !pass->not_finite
               ? bfly_extent_frames(&pass->extent) - pass->next_filled
               : 0;
}

int64_t bfly_pass_cost_left(const bfly_pass *pass)
{
    int64_t left = bfly_pass_frames_left(pass);
    if (frames_to_fill(pass) == 0 || pass->clip_frames == 0)
        return left;
    int64_t filled =
        fills_late(pass) ? late_frames_left(pass) : left / pass->clip_frames * frames_to_fill(pass);
    return left + filled / BFLY_FILLED_PER_FRAME;
}

bfly_slice bfly_pass_slice(bfly_pass *pass, int64_t most)
{
    int64_t left = bfly_pass_frames_left(pass);
    bfly_slice slice = {pass, pass->next_frame, .count = left};
    if (slice.first == 0) /* later, other slices' threads may be reading it */
        pass->is_cut = left > most && pass->clip_frames > most;
    if (pass->is_cut) {
        most = BFLY_MIN(most, pass->clip_frames - slice.first % pass->clip_frames);
    } else if (left > pass->clip_frames) {
        int64_t clip_cost = pass->clip_frames + frames_to_fill(pass) / BFLY_FILLED_PER_FRAME;
        most = BFLY_MAX(most / clip_cost, 1) * pass->clip_frames;
    }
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
    pass->energy.channels += slice->energy.channels;
    pass->energy.mix += slice->energy.mix;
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
    pass->next_frame = pass->next_filled = 0;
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

/* Narrows the task's signal to the samples that its frames read, and makes those. */
static float *convert_for(bfly_slice *slice, int64_t clip, bfly_task *task)
{
    const bfly_pass *pass = slice->pass;
    const bfly_settings *settings = &pass->extractor->plan->settings;
    bfly_signal *signal = &task->signal;
    int64_t last_end =
        bfly_frame_start(settings, task->first_frame + task->frame_count - 1) + settings->win;
    int64_t reflected_end = 1 - bfly_frame_start(settings, task->first_frame);
    int64_t end = BFLY_MIN(BFLY_MAX(last_end, reflected_end), signal->count);
    signal->first =
        BFLY_MIN(bfly_first_sample_needed(settings, task->first_frame, signal->length), end);
    signal->count = end - signal->first;

    float *samples = malloc((size_t)signal->count * sizeof *samples + 1);
    if (samples && signal->count > 0)
        pass->kind->convert(pass, clip * pass->extent.clip_stride + signal->first, signal->count,
                            samples, &slice->energy);
    signal->samples = samples;
    return samples;
}

bfly_status bfly_slice_task(bfly_slice *slice, int64_t offset, bfly_task *task, float **converted,
                            bfly_error *error)
{
    const bfly_pass *pass = slice->pass;
    const bfly_settings *settings = &pass->extractor->plan->settings;
    const bfly_extent *extent = &pass->extent;
    int64_t position = slice->first + offset;
    int64_t clip = position < pass->clip_frames ? 0 : position / pass->clip_frames;
    int64_t frame = position - clip * pass->clip_frames;
    int64_t frame_count = BFLY_MIN(pass->clip_frames - frame, slice->count - offset);
    bool whole = extent->whole && !slice->is_part;
    *task = (bfly_task){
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
    *converted = pass->converts_late ? convert_for(slice, clip, task) : NULL;
    return *converted || !pass->converts_late ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

static void run_stages(const bfly_pass *pass, float *frames, int64_t count)
{
    const bfly_plan *plan = pass->extractor->plan;
    if (plan->chain.spanning)
        bfly_chain_run_clip(&plan->settings, frames, count, pass->extent.frame_count - count);
}

/* Follows the first `held` of a clip's frames with `count` more like the last of them. */
static void fill_padding(const bfly_pass *pass, float *frames, int64_t held, int64_t count)
{
    int32_t width = pass->extractor->frame_floats;
    if (count > 0 && !pass->leaves_padding)
        bfly_repeat(frames + (held - 1) * width, (size_t)width * sizeof *frames, (size_t)count);
}

static void complete_clip(const bfly_pass *pass, const bfly_task *task)
{
    if (!task->fused_stages)
        run_stages(pass, task->frames, task->frame_count);
    if (task->padding_count > 0 && !fills_late(pass))
        fill_padding(pass, task->frames, task->frame_count, task->padding_count);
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
        complete_clip(pass, task);
    else if (pass->extent.whole && pass->power_sums)
        slice->not_finite |= !complete_cut_row(pass, task);
}

bool bfly_pass_needs_fill(const bfly_pass *pass)
{
    return !pass->leaves_padding && bfly_extent_frames(&pass->extent) > pass->frame_count &&
           late_frames_left(pass) * pass->extractor->frame_floats > BFLY_STEP_FLOATS;
}

void bfly_pass_fill(bfly_pass *pass)
{
    int64_t length = pass->extent.frame_count;
    int64_t budget = BFLY_MAX(BFLY_STEP_FLOATS / pass->extractor->frame_floats, 1);
    while (budget > 0 && late_frames_left(pass) > 0) {
        int64_t clip = pass->next_filled / length;
        int64_t held = pass->next_filled % length;
        float *frames = frames_of(pass, clip, 0);
        if (held == 0) {
            held = bfly_pass_computed_frames(pass, clip);
            if (pass->is_cut)
                run_stages(pass, frames, held);
        }
        int64_t count = BFLY_MIN(budget, length - held);
        fill_padding(pass, frames, held, count);
        budget -= clip * length + held + count - pass->next_filled;
        pass->next_filled = clip * length + held + count;
    }
}

bfly_status bfly_pass_finish(bfly_pass *pass, bfly_error *error)
{
    while (late_frames_left(pass) > 0)
        bfly_pass_fill(pass);
    return pass->kind->finish(pass, error);
}
