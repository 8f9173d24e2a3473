#include "daemon/compute/run_queue.h"

#include "core/fftw/rows.h"

enum {
    MEDIUM_BATCHES = 32,  /* work of more batches than this is large */
    THIN_SLICES = 4,      /* to a batch */
    MAX_LOOKED_AT = 1024, /* items, in filling one batch */
    MAX_MISFITS = 8,      /* small lanes whose work is too large for what is left of a batch */
};

void flow_init(flow *self)
{
    *self = (flow){0};
    for (int i = 0; i < LANE_COUNT; i++)
        list_init(&self->lanes[i].waiting);
    self->lanes[0].is_small = true;
}

void run_queue_init(run_queue *queue)
{
    *queue = (run_queue){.max_batch_frames = 1};
    list_init(&queue->ring);
}

static int64_t in_vectors(int64_t frames, int64_t most)
{
    return BFLY_MIN(BFLY_MAX(frames - frames % BFLY_VECTOR_FRAMES, BFLY_VECTOR_FRAMES), most);
}

/* Larger transforms get fewer frames a batch, so as to take about the same time. */
static int64_t frame_limit(const run_queue *queue, const bfly_extractor *extractor)
{
    int64_t most = queue->max_batch_frames;
    int32_t n_fft = extractor->plan->settings.n_fft;
    int64_t frames = most * BFLY_USUAL_N_FFT / n_fft;
    if (queue->device != DEVICE_CPU || !bfly_fftw_takes(n_fft))
        return in_vectors(frames, most);
    /* FFTW takes one frame at a time, so a vector of them would gain nothing. */
    return BFLY_MIN(BFLY_MAX((int64_t)((double)frames / bfly_fftw_slowdown(n_fft)), 1), most);
}

static int64_t remaining_cost(const work *item)
{
    return BFLY_MAX(item->pass->prepared ? bfly_pass_cost_left(item->pass) : item->cost, 1);
}

/* Of work with no open claim. */
static bool only_finish_is_left(const work *item)
{
    return bfly_pass_is_handed_out(item->pass) && !bfly_pass_needs_fill(item->pass);
}

static void count_cost(run_queue *queue, work *item, int64_t cost)
{
    int64_t change = cost - item->queued_cost;
    queue->cost += change;
    queue->small_cost += item->lane->is_small ? change : 0;
    item->queued_cost = cost;
}

/* Unless it has left the ring. */
static void go_last(list *ring, list *link)
{
    if (!list_is_linked(link))
        return;
    list_remove(link);
    list_append(ring, link);
}

/* `at_front` is for work that comes back from a turn, so its tenant is no newcomer to the ring. */
static void enqueue(run_queue *queue, work *item, bool at_front)
{
    (at_front ? list_prepend : list_append)(&item->lane->waiting, &item->link);
    turn_group *group = item->lane->group;
    bool returns = at_front && !list_is_linked(&group->link);
    if (!list_is_linked(&item->lane->turn))
        turns_add(&queue->ring, group, &item->lane->turn);
    if (returns)
        go_last(&queue->ring, &group->link);
    count_cost(queue, item, remaining_cost(item));
}

static void dequeue(run_queue *queue, work *item)
{
    list_remove(&item->link);
    if (list_is_empty(&item->lane->waiting))
        turns_remove(item->lane->group, &item->lane->turn);
    count_cost(queue, item, 0);
}

void run_queue_add(run_queue *queue, flow *from, work *item, bool beside_calls)
{
    int64_t limit = frame_limit(queue, item->pass->extractor);
    item->slice_frames = limit;
    if (beside_calls && item->cost > limit)
        item->slice_frames = in_vectors(limit / THIN_SLICES, limit);
    item->lane = &from->lanes[(item->cost > limit) + (item->cost > limit * MEDIUM_BATCHES)];
    item->lane->group =
        from->owner ? &(*from->owner)->pool_turns[queue->device] : &queue->ownerless;
    enqueue(queue, item, false);
}

/* Ends work that has no open claim. */
static void retire(run_queue *queue, work *item, list *retired)
{
    dequeue(queue, item);
    item->retired = true;
    if (item->error.status == BFLY_OK && !only_finish_is_left(item))
        work_explain_stop(item, item->aborted);
    list_append(retired, &item->link);
}

void run_queue_abort(run_queue *queue, work *item, bfly_status why, bool force, list *retired)
{
    if (item->retired || item->aborted || !work_may_stop(item, force))
        return;
    item->aborted = why;
    dequeue(queue, item);
    if (item->open_claims == 0)
        retire(queue, item, retired);
}

/* Returns the cost that it added to the batch. */
static int64_t claim_work(run_queue *queue, work *item, uint64_t now_ns, batch *next)
{
    claim *made = &next->claims[next->claim_count++];
    bfly_pass *pass = item->pass;
    *made = (claim){.work = item, .slice.pass = pass};
    item->open_claims++;
    if (!item->begun_ns)
        item->begun_ns = now_ns;

    int64_t cost = item->queued_cost;
    made->exclusive = !pass->prepared || bfly_pass_is_handed_out(pass);
    if (!made->exclusive) {
        made->slice = bfly_pass_slice(pass, item->slice_frames);
        made->exclusive = pass->power_sums && pass->is_cut;
    }
    if (made->exclusive || bfly_pass_is_handed_out(pass))
        dequeue(queue, item);
    else
        count_cost(queue, item, remaining_cost(item));
    made->cost = cost - item->queued_cost;
    return made->cost;
}

/* Whether it was past its deadline, and has left its lane. */
static bool expire(run_queue *queue, work *item, uint64_t now_ns, list *retired)
{
    if (item->deadline_ns && now_ns >= item->deadline_ns)
        run_queue_abort(queue, item, BFLY_DEADLINE, false, retired);
    return item->aborted != BFLY_OK;
}

/* A batch that is being filled. */
typedef struct filling {
    batch *next;
    list *retired;
    bool only_small;
    uint64_t now_ns;
    int64_t room;
    int looked_at, misfits;
} filling;

/* Adds the lane's work that has the batch's extractor and fits whole. False once that is enough. */
static bool fill_from(run_queue *queue, lane *source, filling *state)
{
    if (state->only_small && !source->is_small)
        return true;
    LIST_EACH (link, &source->waiting) {
        if (state->room <= 0 || state->misfits == MAX_MISFITS ||
            state->next->claim_count == BATCH_MAX_CLAIMS || ++state->looked_at > MAX_LOOKED_AT)
            return false;
        work *item = CONTAINER_OF(link, work, link);
        if (item->pass->extractor != state->next->extractor)
            continue;
        if (remaining_cost(item) > state->room) {
            state->misfits += source->is_small;
            break; /* the lane stays in order */
        }
        if (!expire(queue, item, state->now_ns, state->retired))
            state->room -= claim_work(queue, item, state->now_ns, state->next);
    }
    return true;
}

static void fill(run_queue *queue, filling *state)
{
    LIST_EACH (group, &queue->ring)
        LIST_EACH (turn, &turn_group_at(group)->members)
            if (!fill_from(queue, CONTAINER_OF(turn, lane, turn), state))
                return;
}

static lane *next_lane(run_queue *queue, bool only_small)
{
    LIST_EACH (group, &queue->ring)
        LIST_EACH (turn, &turn_group_at(group)->members)
            if (!only_small || CONTAINER_OF(turn, lane, turn)->is_small)
                return CONTAINER_OF(turn, lane, turn);
    return NULL;
}

void run_queue_claim(run_queue *queue, bool only_small, uint64_t now_ns, batch *next, list *retired)
{
    next->claim_count = 0;
    next->is_bulk = false;
    for (lane *first; (first = next_lane(queue, only_small));) {
        work *lead = CONTAINER_OF(first->waiting.next, work, link);
        if (expire(queue, lead, now_ns, retired))
            continue;
        next->extractor = lead->pass->extractor;
        next->is_bulk = !first->is_small;
        int64_t room = lead->slice_frames - claim_work(queue, lead, now_ns, next);
        fill(queue, &(filling){next, retired, only_small, now_ns, .room = room});
        go_last(&first->group->members, &first->turn);
        go_last(&queue->ring, &first->group->link);
        return;
    }
}

static void blame_device(work *item, const bfly_error *error)
{
    item->error = *error;
    item->device_failed = true;
}

void run_queue_fail_all(run_queue *queue, const bfly_error *error, list *retired)
{
    while (!run_queue_is_empty(queue)) {
        lane *first = next_lane(queue, false);
        work *item = CONTAINER_OF(first->waiting.next, work, link);
        blame_device(item, error);
        dequeue(queue, item);
        if (item->open_claims == 0)
            retire(queue, item, retired);
    }
}

static double ns_per_frame(const batch *done)
{
    int64_t cost = 0;
    for (size_t i = 0; i < done->claim_count; i++)
        cost += done->claims[i].cost;
    return (double)done->spent_ns / (double)BFLY_MAX(cost, 1);
}

void run_queue_return(run_queue *queue, const batch *done, list *retired)
{
    double rate = ns_per_frame(done);
    for (size_t i = 0; i < done->claim_count; i++) {
        const claim *held = &done->claims[i];
        work *item = held->work;
        item->open_claims--;
        item->spent_ns += (uint64_t)(rate * (double)BFLY_MAX(held->cost, 0));
        bfly_pass_return(&held->slice);
        if (held->slice.failed)
            blame_device(item, &done->tasks.error);

        bool stopped = item->error.status != BFLY_OK || item->aborted;
        bool idle = item->open_claims == 0;
        if (idle && (stopped || only_finish_is_left(item)))
            retire(queue, item, retired);
        else if (!idle && (stopped || bfly_pass_is_handed_out(item->pass)))
            dequeue(queue, item);
        else if (idle && !list_is_linked(&item->link))
            enqueue(queue, item, true);
    }
}
