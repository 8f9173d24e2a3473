#include "client/cli/load/generator.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/input/pcm.h"

#define NANOSECONDS INT64_C(1000000000)
#define GRACE (NANOSECONDS / 4)    /* after the end, to send what was due before it */
#define DRAIN (10 * NANOSECONDS)   /* after that, for the last replies */
#define RESTART (10 * NANOSECONDS) /* for a daemon that has stopped to be back */

enum {
    FLAT_OUT_DEPTH = 4, /* messages in flight for each sender */
    EVENTS = 64,
    SLOT_ALIGNMENT = 64,
    RESTART_PAUSE_MS = 10,
};

/* What sends one message at its turn: a connection's clips, or streams that share a push. */
typedef struct sender {
    bfly_client *client;
    bfly_chunk *chunks;
    size_t chunk_count;
    bfly_buffer *slots; /* for shared clips: FLAT_OUT_DEPTH clips, then as many results */
    int64_t slot_due[FLAT_OUT_DEPTH]; /* of the clip that the daemon has in each; else 0 */
} sender;

/* Of a stream, as its chunk's context. */
typedef enum call_state {
    CALL_OPEN,
    CALL_UNDER_WAY,
    CALL_TURNED_AWAY, /* its first chunk was refused as overloaded, so it is to hang up */
} call_state;

typedef struct connection_state {
    size_t owed; /* messages */
    uint32_t reconnections;
    int64_t left_at; /* clips that were due before this may have met a daemon's end */
} connection_state;

typedef struct generator {
    const load_plan *plan;
    load_outcome *outcome;
    void *samples;
    size_t size;
    bfly_chunk *chunks; /* one for each stream */
    call_state *calls;  /* the same */
    sender *senders;
    size_t sender_count;
    int watcher;
    int64_t start, end;
    connection_state *connections;
    size_t total_owed;
    bool stopping; /* the daemon has said so since the streams were opened */
} generator;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NANOSECONDS + now.tv_nsec;
}

/* Noise, 18 dB below full scale where the format is linear. */
static void make_noise(void *samples, size_t count, bfly_format format)
{
    uint32_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        int32_t value = (int32_t)state / 8;
        if (format == BFLY_S16)
            ((int16_t *)samples)[i] = (int16_t)(value / 65536);
        else if (format == BFLY_S32)
            ((int32_t *)samples)[i] = value;
        else if (format == BFLY_F32)
            ((float *)samples)[i] = (float)value * 0x1p-31F;
        else
            ((uint8_t *)samples)[i] = (uint8_t)(state >> 24);
    }
}

static size_t aligned(size_t size)
{
    return (size + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
}

static uint8_t *clip_slot(const generator *load, const sender *from, size_t slot)
{
    return (uint8_t *)bfly_buffer_bytes(from->slots) + slot * aligned(load->size);
}

static bfly_status share_slots(const generator *load, sender *from, bfly_error *error)
{
    size_t size = FLAT_OUT_DEPTH * (aligned(load->size) + aligned(load->plan->result_size));
    BFLY_TRY(bfly_buffer_create(from->client, size, &from->slots, error));
    if (!bfly_buffer_is_shared(from->slots))
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "--shared needs a Unix socket, and room within the daemon's memory_limit");
    for (size_t slot = 0; slot < FLAT_OUT_DEPTH; slot++)
        memcpy(clip_slot(load, from, slot), load->samples, load->size);
    return BFLY_OK;
}

/* Whether to try again something that began at `since`. If so, it has paused. */
static bool awaits_restart(const bfly_client *client, bfly_status status, int64_t since)
{
    if (status != BFLY_UNAVAILABLE || !bfly_server_of(client)->going_away ||
        now_ns() > since + RESTART)
        return false;
    poll(NULL, 0, RESTART_PAUSE_MS);
    return true;
}

static bfly_status open_streams(const generator *load, const sender *from, bfly_error *error)
{
    for (bfly_chunk *chunk = from->chunks; chunk < from->chunks + from->chunk_count; chunk++) {
        call_state *state = &load->calls[chunk - load->chunks];
        *state = CALL_OPEN;
        *chunk = (bfly_chunk){.samples = load->samples, .size = load->size, .context = state};
        int64_t since = now_ns();
        bfly_status status = BFLY_OK;
        do
            status = bfly_stream_open(from->client, &load->plan->request, &chunk->stream, error);
        while (awaits_restart(from->client, status, since));
        BFLY_TRY(status);
    }
    return BFLY_OK;
}

static void free_streams(const generator *load)
{
    for (size_t i = 0; load->chunks && i < load->plan->stream_count; i++) {
        bfly_stream_free(load->chunks[i].stream);
        load->chunks[i].stream = NULL;
    }
}

/* Sender i is on connection i % client_count, and the streams are shared out evenly. */
static bfly_status open_senders(generator *load, bfly_error *error)
{
    const load_plan *plan = load->plan;
    for (size_t i = 0; i < load->sender_count; i++) {
        size_t first = i * plan->stream_count / load->sender_count;
        size_t last = (i + 1) * plan->stream_count / load->sender_count;
        bfly_client *client = plan->clients[i % plan->client_count];
        load->senders[i] = (sender){client, load->chunks + first, .chunk_count = last - first};
        if (plan->shared)
            BFLY_TRY(share_slots(load, &load->senders[i], error));
        BFLY_TRY(open_streams(load, &load->senders[i], error));
    }
    return BFLY_OK;
}

static bfly_status prepare(generator *load, bfly_error *error)
{
    const load_plan *plan = load->plan;
    size_t per_round = plan->client_count * plan->per_push;
    size_t rounds = BFLY_MAX(1, (plan->stream_count + per_round - 1) / per_round);
    load->sender_count = rounds * plan->client_count;
    if (plan->stream_count > 0)
        load->sender_count = BFLY_MIN(load->sender_count, plan->stream_count);
    load->size = plan->sample_count * bfly_format_size(plan->request.format);
    load->samples = malloc(load->size);
    load->chunks = calloc(plan->stream_count + 1, sizeof *load->chunks);
    load->calls = calloc(plan->stream_count + 1, sizeof *load->calls);
    load->senders = calloc(load->sender_count, sizeof *load->senders);
    load->connections = calloc(plan->client_count, sizeof *load->connections);
    if (!load->samples || !load->chunks || !load->calls || !load->senders || !load->connections)
        return BFLY_FAIL_MEMORY(error);
    make_noise(load->samples, plan->sample_count, plan->request.format);

    load->watcher = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < plan->client_count; i++) {
        struct epoll_event event = {.events = EPOLLIN, .data.u64 = i};
        if (epoll_ctl(load->watcher, EPOLL_CTL_ADD, bfly_descriptor(plan->clients[i]), &event) != 0)
            return BFLY_FAIL_ERRNO(error, "cannot watch the connections");
    }
    return open_senders(load, error);
}

/* Returns 1 for a success. */
static uint64_t count_answer(load_outcome *outcome, bfly_status status, const char *message)
{
    outcome->answered[(unsigned)status < BFLY_STATUS_COUNT ? status : BFLY_PROTOCOL]++;
    if (status != BFLY_OK && outcome->first_refusal.status == BFLY_OK)
        bfly_error_set(&outcome->first_refusal, status, "%s", message);
    return status == BFLY_OK;
}

static void count_reply(generator *load, const bfly_reply *reply)
{
    load_outcome *outcome = load->outcome;
    uint64_t good = 0;
    for (size_t i = 0; i < reply->chunk_count; i++) {
        const bfly_frames *frames = bfly_reply_frames(reply, i);
        call_state *state = frames->context;
        if (*state == CALL_TURNED_AWAY) { /* It was sent before that was known. */
            outcome->sent--;
            continue;
        }
        if (*state == CALL_OPEN && frames->status == BFLY_OVERLOADED) {
            *state = CALL_TURNED_AWAY;
            outcome->turned_away++;
        } else if (frames->status == BFLY_OK) {
            *state = CALL_UNDER_WAY;
        }
        good += count_answer(outcome, frames->status, frames->message);
        outcome->frames += frames->count;
    }
    if (reply->chunk_count == 0) {
        const bfly_array *mel = bfly_reply_array(reply, BFLY_MEL);
        good = count_answer(outcome, reply->status, reply->message);
        if (mel && mel->size > 0)
            outcome->frames += mel->size / sizeof(float) / mel->shape[mel->rank - 1];
    }
    int64_t now = now_ns();
    outcome->seconds = (double)(now - load->start) / NANOSECONDS;
    if (good == 0)
        return;
    uint64_t latency = (uint64_t)now - reply->tag;
    int64_t quarter = (load->end - load->start) / 4;
    histogram_add(&outcome->latency, latency, good);
    if (now < load->start + quarter)
        histogram_add(&outcome->early, latency, good);
    else if (now >= load->end - quarter)
        histogram_add(&outcome->late, latency, good);
}

/* The last, if none has that clip. */
static size_t slot_of(const sender *from, int64_t due)
{
    size_t slot = 0;
    while (slot < FLAT_OUT_DEPTH - 1 && from->slot_due[slot] != due)
        slot++;
    return slot;
}

static bfly_status send_clip(const generator *load, sender *from, int64_t due, bfly_error *error)
{
    bfly_request request = load->plan->request;
    const void *samples = load->samples;
    if (from->slots) {
        size_t slot = slot_of(from, 0);
        from->slot_due[slot] = due;
        samples = clip_slot(load, from, slot);
        request.result_size = aligned(load->plan->result_size);
        request.result = clip_slot(load, from, FLAT_OUT_DEPTH) + slot * request.result_size;
    }
    int64_t since = now_ns();
    bfly_status status = BFLY_OK;
    do
        status = bfly_submit(from->client, &request, samples, load->size, due, error);
    while (awaits_restart(from->client, status, since));
    return status;
}

static bfly_status take_replies(generator *load, size_t connection, bfly_error *error)
{
    bfly_client *client = load->plan->clients[connection];
    const bfly_server *server = bfly_server_of(client);
    connection_state *state = &load->connections[connection];
    for (;;) {
        bfly_reply *reply = NULL;
        bfly_status status = bfly_receive(client, 0, &reply, error);
        if (server->going_away || server->reconnections != state->reconnections)
            state->left_at = now_ns();
        state->reconnections = server->reconnections;
        load->stopping |= server->going_away;
        if (!reply)
            return server->going_away ? BFLY_OK : status;

        int64_t due = (int64_t)reply->tag;
        bool again = reply->status == BFLY_UNAVAILABLE && reply->chunk_count == 0 &&
                     due <= state->left_at && now_ns() < state->left_at + RESTART;
        if (!again)
            count_reply(load, reply);
        bfly_reply_free(reply);
        if (load->plan->shared) { /* Clips have one sender for each connection. */
            sender *from = &load->senders[connection];
            from->slot_due[slot_of(from, due)] = 0;
        }
        if (again) {
            BFLY_TRY(send_clip(load, &load->senders[connection], due, error));
            continue;
        }
        state->owed--;
        load->total_owed--;
    }
}

static bfly_status wait_until(generator *load, int64_t deadline, bfly_error *error)
{
    /* epoll_wait() counts whole milliseconds, and ppoll() on its descriptor does not. */
    int64_t left = deadline - now_ns();
    struct timespec timeout = {left / NANOSECONDS, left % NANOSECONDS};
    struct pollfd watched = {.fd = load->watcher, .events = POLLIN};
    if (left > 0 && ppoll(&watched, 1, &timeout, NULL) <= 0)
        return BFLY_OK;
    struct epoll_event events[EVENTS];
    int count = epoll_wait(load->watcher, events, EVENTS, 0);
    for (int i = 0; i < count; i++)
        BFLY_TRY(take_replies(load, events[i].data.u64, error));
    return BFLY_OK;
}

static uint64_t items_of(const sender *from)
{
    return BFLY_MAX(1, from->chunk_count);
}

/* A stopping daemon waits for its streams, so they all end before any is opened again. */
static bfly_status reopen_streams(generator *load, bfly_error *error)
{
    for (int64_t deadline = now_ns() + DRAIN; load->total_owed > 0 && now_ns() < deadline;)
        BFLY_TRY(wait_until(load, deadline, error));
    free_streams(load);
    for (size_t i = 0; i < load->sender_count; i++)
        BFLY_TRY(open_streams(load, &load->senders[i], error));
    load->stopping = false;
    return BFLY_OK;
}

static void hang_up_refused(sender *from)
{
    for (size_t i = from->chunk_count; i-- > 0;) {
        if (*(call_state *)from->chunks[i].context != CALL_TURNED_AWAY)
            continue;
        bfly_stream_free(from->chunks[i].stream);
        from->chunks[i] = from->chunks[--from->chunk_count];
        from->chunks[from->chunk_count].stream = NULL;
    }
}

static bfly_status send_from(generator *load, size_t index, int64_t due, bfly_error *error)
{
    if (load->stopping && load->plan->stream_count > 0)
        BFLY_TRY(reopen_streams(load, error));
    sender *from = &load->senders[index];
    size_t connection = index % load->plan->client_count;
    while (from->slots && load->connections[connection].owed == FLAT_OUT_DEPTH) {
        if (now_ns() > load->end + DRAIN)
            return BFLY_FAIL(error, BFLY_DEADLINE, "the daemon has stopped answering");
        BFLY_TRY(wait_until(load, load->end + DRAIN, error));
    }
    hang_up_refused(from);
    if (load->plan->stream_count > 0 && from->chunk_count == 0)
        return BFLY_OK;
    if (from->chunk_count > 0)
        BFLY_TRY(bfly_submit_push(from->client, from->chunks, from->chunk_count, due, error));
    else
        BFLY_TRY(send_clip(load, from, due, error));
    load->outcome->sent += items_of(from);
    load->connections[connection].owed++;
    load->total_owed++;
    return take_replies(load, connection, error); /* Sending may have read some. */
}

static bfly_status run_on_schedule(generator *load, bfly_error *error)
{
    const load_plan *plan = load->plan;
    double period = (double)plan->sample_count / plan->request.rate;
    double interval = NANOSECONDS * (plan->stream_count ? period / (double)load->sender_count
                                                        : 1 / plan->clips_per_second);
    uint64_t total = (uint64_t)ceil((double)(load->end - load->start) / interval - 1e-6);
    for (uint64_t turn = 0; turn < total; turn++) {
        int64_t due = load->start + (int64_t)((double)turn * interval);
        size_t index = turn % load->sender_count;
        if (now_ns() > load->end + GRACE) {
            double each =
                (double)(plan->stream_count ? plan->stream_count - load->outcome->turned_away
                                            : load->sender_count);
            load->outcome->unsent =
                (uint64_t)ceil((double)(total - turn) * each / (double)load->sender_count);
            break;
        }
        do
            BFLY_TRY(wait_until(load, due, error));
        while (now_ns() < due);
        BFLY_TRY(send_from(load, index, due, error));
    }
    return BFLY_OK;
}

static bfly_status run_flat_out(generator *load, bfly_error *error)
{
    size_t connections = BFLY_MIN(load->plan->client_count, load->sender_count);
    size_t rounds = (load->sender_count + connections - 1) / connections;
    for (size_t round = 0; now_ns() < load->end;) {
        bool sent = false;
        for (size_t i = 0; i < connections; i++) {
            size_t index = round % rounds * connections + i;
            if (load->connections[i].owed >= FLAT_OUT_DEPTH * rounds)
                continue;
            BFLY_TRY(send_from(load, index < load->sender_count ? index : i, now_ns(), error));
            sent |= load->outcome->turned_away < BFLY_MAX(load->plan->stream_count, 1);
        }
        round += sent;
        BFLY_TRY(wait_until(load, sent ? 0 : load->end, error));
    }
    return BFLY_OK;
}

static bfly_status run(generator *load, bfly_error *error)
{
    load_outcome *outcome = load->outcome;
    prctl(PR_SET_TIMERSLACK, 1); /* The default of 50 us would count as the daemon's latency. */
    load->start = now_ns();
    load->end = load->start + (int64_t)(load->plan->seconds * NANOSECONDS);
    BFLY_TRY(load->plan->flat_out ? run_flat_out(load, error) : run_on_schedule(load, error));
    for (int64_t deadline = now_ns() + DRAIN; load->total_owed > 0 && now_ns() < deadline;)
        BFLY_TRY(wait_until(load, deadline, error));

    outcome->seconds = fmax(outcome->seconds, load->plan->seconds);
    outcome->unanswered = outcome->sent;
    for (size_t status = 0; status < BFLY_STATUS_COUNT; status++)
        outcome->unanswered -= outcome->answered[status];
    return BFLY_OK;
}

bfly_status load_generate(const load_plan *plan, load_outcome *outcome, bfly_error *error)
{
    generator load = {.plan = plan, .outcome = outcome, .watcher = -1};
    bfly_status status = prepare(&load, error);
    if (status == BFLY_OK)
        status = run(&load, error);
    free_streams(&load);
    for (size_t i = 0; load.senders && i < load.sender_count; i++)
        bfly_buffer_free(load.senders[i].slots);
    if (load.watcher >= 0)
        close(load.watcher);
    free(load.connections);
    free(load.senders);
    free(load.chunks);
    free(load.calls);
    free(load.samples);
    return status;
}
