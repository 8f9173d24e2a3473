#include "core/cpu/schedule.h"

#include "core/plan/network.h"

enum {
    /* Blocks of up to 2^this positions fit in the L1 cache, and are finished one at a time. */
    CACHED_STAGES = 8
};

typedef struct builder {
    const bfly_plan *plan;
    bfly_schedule *schedule;
    bfly_group_span *next_span;
    bfly_complex *next_twiddle;
} builder;

static void add_to_spans(builder *build, bfly_sweep *sweep, bfly_group_span group)
{
    if (sweep->span_count > 0) {
        bfly_group_span *last = build->next_span - 1;
        if (last->first + last->count == group.first && last->open == group.open &&
            last->lower_half == group.lower_half) {
            last->count++;
            return;
        }
    }
    *build->next_span++ = group;
    sweep->span_count++;
}

/* Appends the group that starts at position `first`, if an output depends on it. */
static void add_group(builder *build, bfly_sweep *sweep, size_t first)
{
    int32_t first_stage = sweep->stage;
    int32_t depth = sweep->depth;
    const bfly_plan *plan = build->plan;
    size_t width = (size_t)plan->settings.n_fft / 2;
    bool keep = first_stage == 0; /* the first groups also read the input */
    uint32_t open = 0;
    uint32_t count = 0;
    for (int32_t level = 0; level < depth; level++) {
        int32_t stage = first_stage + level;
        for (size_t i = 0; i < (size_t)1 << (depth - 1); i++, count++) {
            size_t top = first + (bfly_butterfly_top(level, i) << first_stage);
            size_t index = (size_t)stage * width + bfly_butterfly_at(stage, top);
            build->next_twiddle[count] = plan->twiddles[index];
            open |= (uint32_t)(plan->gates[index] != BFLY_GATE_CLOSED) << count;
            keep |= plan->gates[index] == BFLY_GATE_LIVE;
        }
    }
    build->schedule->hides_samples |= open != (1U << count) - 1;
    if (!keep)
        return;
    bool lower_half =
        first_stage + depth == plan->stage_count && first + width >= (size_t)plan->bin_count;
    add_to_spans(build, sweep, (bfly_group_span){(uint32_t)first, 1, (uint16_t)open, lower_half});
    build->next_twiddle += count;
}

/* Schedules the first `stage_count` stages over `length` positions from `first`. Stages go in
 * pairs, after three together if their number is odd. */
static void add_stages(builder *build, int32_t stage_count, size_t first, size_t length)
{
    int32_t depth = stage_count == 3 ? 3 : 2;
    int32_t stage = stage_count - depth;
    size_t stride = (size_t)1 << stage;
    size_t block = stage_count > CACHED_STAGES ? stride : length;
    for (size_t start = first; stage > 0 && start < first + length; start += block)
        add_stages(build, stage, start, block);

    bfly_sweep sweep = {stage, depth, 0, build->next_span, build->next_twiddle};
    for (size_t start = first; start < first + length; start += stride << depth)
        for (size_t i = 0; i < stride; i++)
            add_group(build, &sweep, start + i);
    build->schedule->sweeps[build->schedule->sweep_count++] = sweep;
}

bool bfly_schedule_build(bfly_schedule *schedule, const bfly_plan *plan, int32_t lanes,
                         bfly_arena *arena)
{
    size_t size = (size_t)plan->settings.n_fft;
    size_t butterflies = (size_t)plan->stage_count * size / 2;
    size_t most_sweeps = (size_t)plan->stage_count * (1 + (size >> (CACHED_STAGES - 1)));
    *schedule = (bfly_schedule){
        .sweeps = bfly_arena_array(arena, most_sweeps, sizeof *schedule->sweeps),
        .hides_samples = plan->live_butterflies == 0,
        .places = bfly_arena_array(arena, size, sizeof *schedule->places),
    };
    builder build = {
        .plan = plan,
        .schedule = schedule,
        .next_span = bfly_arena_array(arena, butterflies / 4, sizeof *build.next_span),
        .next_twiddle = bfly_arena_array(arena, butterflies, sizeof *build.next_twiddle),
    };
    if (!schedule->sweeps || !build.next_span || !build.next_twiddle || !schedule->places)
        return false;

    for (uint32_t sample = 0; sample < size; sample++)
        schedule->places[sample] = (uint32_t)lanes * bfly_bit_reverse(sample, plan->stage_count);
    add_stages(&build, plan->stage_count, 0, size);
    return true;
}
