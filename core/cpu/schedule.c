#include "core/cpu/schedule.h"

#include "core/plan/network.h"

enum {
    /* Blocks of up to 2^this positions fit in the L1 cache, and are finished one at a time. */
    CACHED_STAGES = 8
};

typedef struct builder {
    const bfly_plan *plan;
    bfly_schedule *schedule;
    bfly_group *next_group;
    bfly_complex *next_twiddle;
} builder;

/* Appends a group, and tells whether it was worth keeping. */
static bool add_group(builder *build, int32_t first_stage, int32_t depth, size_t first)
{
    const bfly_plan *plan = build->plan;
    size_t width = (size_t)plan->settings.n_fft / 2;
    bool keep = first_stage == 0; /* the first groups also make real input complex */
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
    if (keep) {
        *build->next_group++ = (bfly_group){(uint32_t)first, open};
        build->next_twiddle += count;
    }
    return keep;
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

    bfly_sweep sweep = {.stage = stage, .depth = depth};
    for (size_t start = first; start < first + length; start += stride << depth)
        for (size_t i = 0; i < stride; i++)
            sweep.group_count += add_group(build, stage, depth, start + i);
    build->schedule->sweeps[build->schedule->sweep_count++] = sweep;
}

bool bfly_schedule_build(bfly_schedule *schedule, const bfly_plan *plan, bfly_arena *arena)
{
    size_t size = (size_t)plan->settings.n_fft;
    size_t butterflies = (size_t)plan->stage_count * size / 2;
    size_t most_sweeps = (size_t)plan->stage_count * (1 + (size >> (CACHED_STAGES - 1)));
    *schedule = (bfly_schedule){
        .sweeps = bfly_arena_array(arena, most_sweeps, sizeof *schedule->sweeps),
        .groups = bfly_arena_array(arena, butterflies / 4, sizeof *schedule->groups),
        .twiddles = bfly_arena_array(arena, butterflies, sizeof *schedule->twiddles),
        .places = bfly_arena_array(arena, size, sizeof *schedule->places),
    };
    if (!schedule->sweeps || !schedule->groups || !schedule->twiddles || !schedule->places)
        return false;

    for (uint32_t sample = 0; sample < size; sample++)
        schedule->places[sample] = 2 * bfly_bit_reverse(sample, plan->stage_count);
    builder build = {plan, schedule, schedule->groups, schedule->twiddles};
    add_stages(&build, plan->stage_count, 0, size);
    return true;
}
