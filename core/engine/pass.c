#include "core/engine/pass.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/repeat.h"
#include "core/engine/energy.h"
#include "core/frontend/overlap.h"
#include "core/plan/welch.h"
#include "core/stages/finisher.h"

static const bfly_chain *chain_of(const bfly_pass *pass)
{
    return &pass->extractor->plan->chain;
}

/* Whether each clip has a flow of its own. */
static bool flows_by_clip(const bfly_pass *pass)
{
    return pass->extent.whole && !bfly_chain_is_in_place(chain_of(pass));
}

double bfly_pass_stage_memory(const bfly_chain *chain, double clip_count, double frame_count)
{
    if (bfly_chain_is_in_place(chain))
        return 0;
    /* Clips that flow at once, on several threads, are each within one slice. */
    return clip_count * frame_count * chain->input_width * sizeof(float) +
           bfly_flow_size(chain, BFLY_SPAN_HOLDS, frame_count, false);
}

bfly_status bfly_pass_set_extent(bfly_pass *pass, const bfly_extent *extent, bfly_error *error)
{
    const bfly_settings *settings = &pass->extractor->plan->settings;
    const bfly_chain *chain = chain_of(pass);
    pass->extent = *extent;
    pass->frame_span = pass->extractor->plan->synthesis.decoder ? settings->hop : 1;
    pass->clip_frames = bfly_extent_distinct_frames(settings, extent, 0);
    int64_t last = extent->clip_count - 1;
    if (last >= 0)
        pass->frame_count =
            last * pass->clip_frames + bfly_extent_distinct_frames(settings, extent, last);
    pass->stage_cost =
        (int64_t)bfly_chain_cost(chain, (double)extent->frame_count, (double)pass->result_frames);

    if (flows_by_clip(pass)) {
        size_t floats = (size_t)bfly_extent_frames(extent) * (size_t)chain->input_width;
        pass->stage_cost += (int64_t)bfly_chain_clip_cost(chain, (double)extent->frame_count);
        pass->leaves_padding = false;
        pass->bands = malloc(floats * sizeof(float) + 1);
        if (!pass->bands)
            return BFLY_FAIL_MEMORY(error);
    } else if (!pass->flow) {
        pass->bands = pass->frames;
    }
    pass->prepared = true;
    return BFLY_OK;
}

void bfly_pass_clear(bfly_pass *pass)
{
    if (!pass->extent.whole)
        return;
    bfly_flow_destroy(pass->flow);
    if (pass->bands != pass->frames)
        free(pass->bands);
}

static int64_t computed_frames(const bfly_pass *pass, int64_t clip)
{
    return BFLY_MIN(pass->clip_frames, pass->frame_count - clip * pass->clip_frames);
}

int64_t bfly_pass_written_frames(const bfly_pass *pass, int64_t clip)
{
    return pass->leaves_padding ? computed_frames(pass, clip) : pass->result_frames;
}

/* Of each clip; the last may have more. */
static int64_t frames_to_fill(const bfly_pass *pass)
{
    return pass->leaves_padding ? 0 : pass->extent.frame_count - pass->clip_frames;
}

/* Otherwise each clip is completed in the batch that computes it. */
static bool fills_late(const bfly_pass *pass)
{
    return pass->extent.whole && pass->bands &&
           (pass->is_cut || pass->clip_frames == 0 || pass->stage_cost > BFLY_STEP_COST ||
            frames_to_fill(pass) * chain_of(pass)->input_width > BFLY_STEP_FLOATS);
}

static int64_t late_frames_left(const bfly_pass *pass)
{
    return fills_late(pass) && !pass->not_finite
               ? bfly_extent_frames(&pass->extent) - pass->next_filled
               : 0;
}

/* Clips, or the one chunk, that have yet to flow through the stages after the last slice. */
static int64_t late_flows_left(const bfly_pass *pass)
{
    bool is_late =
        flows_by_clip(pass) ? fills_late(pass) && pass->result_frames > 0 : pass->flow != NULL;
    return is_late && !pass->not_finite ? pass->extent.clip_count - pass->next_staged : 0;
}

static int64_t late_stage_cost(const bfly_pass *pass)
{
    return BFLY_MAX(late_flows_left(pass) * pass->stage_cost - pass->staged_cost, 0);
}

/* What each clip adds to its batch, beyond its frames. */
static int64_t completion_cost(const bfly_pass *pass)
{
    const bfly_plan *plan = pass->extractor->plan;
    if (plan->synthesis.decoder)
        return (int64_t)bfly_overlap_transforms(&plan->settings, 1);
    return frames_to_fill(pass) / BFLY_FILLED_PER_FRAME + pass->stage_cost;
}

int64_t bfly_pass_cost_left(const bfly_pass *pass)
{
    int64_t left = bfly_pass_frames_left(pass);
    if (pass->extent.whole && !fills_late(pass)) {
        int64_t clips_left =
            (pass->frame_count - pass->next_frame) / BFLY_MAX(pass->clip_frames, 1);
        return left + clips_left * completion_cost(pass);
    }
    int64_t filled = frames_to_fill(pass) ? late_frames_left(pass) : 0;
    return left + filled / BFLY_FILLED_PER_FRAME + late_stage_cost(pass);
}

bfly_slice bfly_pass_slice(bfly_pass *pass, int64_t most)
{
    int64_t left = pass->frame_count - pass->next_frame;
    most *= pass->frame_span;
    bfly_slice slice = {pass, pass->next_frame, .count = left};
    if (slice.first == 0) /* later, other slices' threads may be reading it */
        pass->is_cut = left > most && pass->clip_frames > most;
    if (pass->is_cut) {
        most = BFLY_MIN(most, pass->clip_frames - slice.first % pass->clip_frames);
    } else if (left > pass->clip_frames) {
        int64_t clip_cost = pass->clip_frames + completion_cost(pass) * pass->frame_span;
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
    pass->no_memory |= slice->no_memory;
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

static float *bands_of(const bfly_pass *pass, int64_t clip, int64_t frame)
{
    return offset_or_null(pass->bands,
                          (clip * pass->extent.frame_count + frame) * chain_of(pass)->input_width);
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
        .frames = bands_of(pass, clip, frame),
        .psd = offset_or_null(pass->psd, clip * pass->extractor->plan->bin_count),
        .peaks = offset_or_null(pass->peaks, clip * 2 * settings->peak_count),
        .power_sums = pass->power_sums,
    };
    *converted = pass->converts_late ? convert_for(slice, clip, task) : NULL;
    return *converted || !pass->converts_late ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

/* `frames` are `count` of a clip's or a stream's, from number `first` on. */
static void blank_padding(const bfly_pass *pass, float *frames, int64_t first, int64_t count)
{
    const bfly_settings *settings = &pass->extractor->plan->settings;
    if (settings->blank != BFLY_BLANK_PADDING || count == 0)
        return;
    int64_t width = chain_of(pass)->input_width;
    int64_t clip = (frames - pass->bands) / (pass->extent.frame_count * width);
    int64_t kept = BFLY_MAX(bfly_extent_valid_frames(settings, &pass->extent, clip) - first, 0);
    if (kept < count)
        memset(frames + kept * width, 0, (size_t)((count - kept) * width) * sizeof(float));
}

static void equalize_clip(const bfly_pass *pass, float *frames, int64_t count)
{
    const bfly_chain *chain = chain_of(pass);
    const bfly_settings *settings = &pass->extractor->plan->settings;
    if (!chain->equalizer.table || count == 0)
        return;
    int64_t clip = (frames - pass->bands) / (pass->extent.frame_count * chain->input_width);
    /* A last frame that stands for others is padding, even where a mask would count it. */
    int64_t audio_count = BFLY_MIN(bfly_extent_valid_frames(settings, &pass->extent, clip),
                                   count - (count < pass->extent.frame_count));
    bfly_equalize_clip(&chain->equalizer, frames, count, audio_count,
                       offset_or_null(pass->gains, clip * settings->n_mels));
    blank_padding(pass, frames, 0, count); /* It may have shifted those too, after a clamp. */
}

static void equalize_chunk(bfly_pass *pass)
{
    const bfly_equalizer *equalizer = &chain_of(pass)->equalizer;
    if (pass->estimate && !pass->not_finite) {
        bfly_equalize_stream(equalizer, pass->estimate, pass->bands, pass->extent.frame_count);
        blank_padding(pass, pass->bands, pass->extent.first_frame, pass->extent.frame_count);
    }
    pass->estimate = NULL;
}

static void finish_in_place(const bfly_pass *pass, float *frames, int64_t count)
{
    equalize_clip(pass, frames, count);
    bfly_finish_in_place(chain_of(pass), frames, count, pass->extent.frame_count - count);
}

static bfly_flow *flow_of_clip(const bfly_pass *pass, int64_t clip)
{
    const bfly_chain *chain = chain_of(pass);
    return bfly_flow_of_clip(
        chain, bands_of(pass, clip, 0), pass->extent.frame_count,
        offset_or_null(pass->frames, clip * pass->result_frames * chain->width));
}

/* Follows the first `held` of a clip's frames with `count` more like the last of them. */
static void fill_padding(const bfly_pass *pass, float *frames, int64_t held, int64_t count)
{
    int32_t width = chain_of(pass)->input_width;
    if (count > 0 && !pass->leaves_padding)
        bfly_repeat(frames + (held - 1) * width, (size_t)width * sizeof *frames, (size_t)count);
}

static void complete_clip(bfly_slice *slice, const bfly_task *task)
{
    const bfly_pass *pass = slice->pass;
    if (!task->fused_stages)
        finish_in_place(pass, task->frames, task->frame_count);
    if (fills_late(pass) || !pass->bands)
        return;
    fill_padding(pass, task->frames, task->frame_count, task->padding_count);
    if (!flows_by_clip(pass))
        return;

    const bfly_chain *chain = chain_of(pass);
    int64_t clip = (task->frames - pass->bands) / (pass->extent.frame_count * chain->input_width);
    bfly_flow *flow = flow_of_clip(pass, clip);
    if (flow)
        bfly_flow_run(flow, chain, INT64_MAX);
    slice->no_memory |= !flow;
    slice->not_finite |= !flow || !bfly_flow_is_finite(flow);
    bfly_flow_destroy(flow);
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
    const bfly_plan *plan = pass->extractor->plan;
    bfly_status status = task->not_finite        ? BFLY_INVALID
                         : plan->settings.energy ? bfly_energy_insert(plan, task)
                                                 : BFLY_OK;
    slice->no_memory |= status == BFLY_SYSTEM;
    blank_padding(pass, task->frames, task->first_frame, task->frame_count);
    if (status != BFLY_OK)
        slice->not_finite = true;
    else if (task->whole)
        complete_clip(slice, task);
    else if (pass->extent.whole && pass->power_sums)
        slice->not_finite |= !complete_cut_row(pass, task);
}

bool bfly_pass_needs_fill(const bfly_pass *pass)
{
    bool pads = !pass->leaves_padding && bfly_extent_frames(&pass->extent) > pass->frame_count;
    return (pads && late_frames_left(pass) * chain_of(pass)->input_width > BFLY_STEP_FLOATS) ||
           late_stage_cost(pass) > BFLY_STEP_COST;
}

static void fill_some_padding(bfly_pass *pass)
{
    int64_t length = pass->extent.frame_count;
    int64_t budget = BFLY_MAX(BFLY_STEP_FLOATS / chain_of(pass)->input_width, 1);
    while (budget > 0 && late_frames_left(pass) > 0) {
        int64_t clip = pass->next_filled / length;
        int64_t held = pass->next_filled % length;
        float *frames = bands_of(pass, clip, 0);
        if (held == 0) {
            held = computed_frames(pass, clip);
            if (pass->is_cut)
                finish_in_place(pass, frames, held);
        }
        int64_t count = BFLY_MIN(budget, length - held);
        fill_padding(pass, frames, held, count);
        budget -= clip * length + held + count - pass->next_filled;
        pass->next_filled = clip * length + held + count;
    }
}

static void run_some_stages(bfly_pass *pass)
{
    if (!pass->flow && !(pass->flow = flow_of_clip(pass, pass->next_staged))) {
        pass->not_finite = pass->no_memory = true;
        return;
    }
    pass->staged_cost += BFLY_STEP_COST;
    if (bfly_flow_run(pass->flow, chain_of(pass), BFLY_STEP_COST))
        return;
    pass->not_finite = !bfly_flow_is_finite(pass->flow);
    pass->next_staged++;
    pass->staged_cost = 0;
    if (pass->extent.whole)
        bfly_flow_destroy(pass->flow);
    pass->flow = NULL;
}

void bfly_pass_fill(bfly_pass *pass)
{
    equalize_chunk(pass);
    if (late_frames_left(pass) > 0)
        fill_some_padding(pass);
    else if (late_flows_left(pass) > 0)
        run_some_stages(pass);
}

bfly_status bfly_pass_finish(bfly_pass *pass, bfly_error *error)
{
    equalize_chunk(pass);
    while (late_frames_left(pass) > 0 || late_flows_left(pass) > 0)
        bfly_pass_fill(pass);
    return pass->no_memory ? BFLY_FAIL_MEMORY(error) : pass->kind->finish(pass, error);
}
