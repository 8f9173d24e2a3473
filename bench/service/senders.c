/* A sender is a clip, or the streams that share a push. It has one message in flight, and sends the
 * next as soon as that is answered. Each thread goes round its own connections.
 *
 * Comparing every reply would cost a good part of what computing it does, so a sender's last reply
 * is compared, and every CHECK_PERIOD-th before it. */
#include <pthread.h>
#include <string.h>

#include "bench/service/drive.h"
#include "bench/timing.h"

enum {
    CHECK_PERIOD = 16,
    STARTS = 61, /* streams begin at one of this many chunks of the clip, so that they differ */
    SPARE_FRAMES = 4, /* that a chunk may complete beyond its share */
};

typedef struct sender {
    bfly_stream **streams;
    size_t first_stream, stream_count;
    const uint8_t *samples;
    uint8_t *results; /* shared room for the clip, or for each stream's chunk; else NULL */
    size_t turn;
    double sent_at;
} sender;

typedef struct connection {
    bfly_client *client;
    bfly_buffer *buffer;
    sender *senders;
    size_t sender_count;
    size_t owed;
} connection;

typedef struct worker {
    const workload *work;
    pthread_t thread;
    connection *connections;
    size_t connection_count;
    double *times; /* this thread's part of all the messages' */
    size_t answered, frames, checked;
} worker;

static size_t frame_size(const workload *work)
{
    return (size_t)bfly_settings_frame_floats(&work->settings) * sizeof(float);
}

static size_t frames_per_chunk(const workload *work)
{
    return work->chunk_samples / (size_t)work->settings.hop;
}

static size_t result_room(const workload *work)
{
    size_t size = work->stream_count ? (frames_per_chunk(work) + SPARE_FRAMES) * frame_size(work)
                                     : work->expected_size;
    return bfly_round_up(size, BFLY_CACHE_LINE);
}

static bool is_checked(const workload *work, const sender *from)
{
    /* A stream's first frames see its own edge, where the clip has earlier samples. */
    bool at_edge = work->stream_count && from->turn == 0;
    return (work->turns - 1 - from->turn) % CHECK_PERIOD == 0 && !at_edge;
}

/* Each clip in flight has samples of its own, while a connection's streams read one copy. */
static void share_memory(const workload *work, connection *link, size_t stream_count)
{
    size_t size = work->sample_count * work->sample_size;
    size_t clip_room = bfly_round_up(size, BFLY_CACHE_LINE);
    size_t copies = stream_count ? 1 : link->sender_count;
    size_t results = stream_count ? stream_count : link->sender_count;
    size_t total = copies * clip_room + results * result_room(work);
    bfly_error error;
    require(bfly_buffer_create(link->client, total, &link->buffer, &error), &error);
    if (!bfly_buffer_is_shared(link->buffer))
        errx(EXIT_FAILURE, "the daemon did not accept shared memory");
    uint8_t *bytes = memset(bfly_buffer_bytes(link->buffer), 0, total);
    uint8_t *room = bytes + copies * clip_room;
    for (size_t i = 0; i < link->sender_count; i++) {
        sender *from = &link->senders[i];
        from->samples = i < copies ? memcpy(bytes + i * clip_room, work->samples, size) : bytes;
        from->results = room;
        room += BFLY_MAX(1, from->stream_count) * result_room(work);
    }
}

static void open_connection(const workload *work, size_t index, connection *link)
{
    bfly_error error;
    bfly_options options = {.struct_size = sizeof options, .address = work->address, .attempts = 1};
    require(bfly_connect(&options, &link->client, &error), &error);
    size_t first = index * work->stream_count / work->connection_count;
    size_t count = (index + 1) * work->stream_count / work->connection_count - first;
    link->sender_count = count ? (count + work->per_push - 1) / work->per_push : work->in_flight;
    link->senders = allocate(link->sender_count, sizeof *link->senders);
    for (size_t i = 0; i < link->sender_count; i++) {
        sender *from = &link->senders[i];
        from->samples = work->samples;
        from->first_stream = first + i * count / link->sender_count;
        from->stream_count = first + (i + 1) * count / link->sender_count - from->first_stream;
        from->streams = allocate(from->stream_count, sizeof *from->streams);
        for (size_t k = 0; k < from->stream_count; k++)
            require(bfly_stream_open(link->client, &work->request, &from->streams[k], &error),
                    &error);
    }
    if (work->shared)
        share_memory(work, link, count);
}

static void close_connection(connection *link)
{
    bfly_disconnect(link->client);
    bfly_buffer_free(link->buffer);
    for (sender *from = link->senders; from < link->senders + link->sender_count; from++) {
        for (size_t k = 0; k < from->stream_count; k++)
            bfly_stream_free(from->streams[k]);
        free(from->streams);
    }
    free(link->senders);
}

static void send_next(const workload *work, connection *link, size_t index)
{
    sender *from = &link->senders[index];
    size_t room = from->results ? result_room(work) : 0;
    if (from->results && is_checked(work, from)) /* so that an earlier result cannot pass */
        memset(from->results, 0, BFLY_MAX(1, from->stream_count) * room);

    bfly_error error;
    from->sent_at = bench_nanoseconds(CLOCK_MONOTONIC);
    link->owed++;
    if (from->stream_count == 0) {
        bfly_request request = work->request;
        request.result = from->results;
        request.result_size = room;
        size_t size = work->sample_count * work->sample_size;
        require(bfly_submit(link->client, &request, from->samples, size, index, &error), &error);
        return;
    }
    bfly_chunk chunks[BFLY_CHUNKS_PER_PUSH];
    size_t size = work->chunk_samples * work->sample_size;
    for (size_t k = 0; k < from->stream_count; k++) {
        size_t position = (from->first_stream + k) % STARTS + from->turn;
        chunks[k] =
            (bfly_chunk){from->streams[k], from->samples + position * size, size,
                         .result = room ? from->results + k * room : NULL, .result_size = room};
    }
    require(bfly_submit_push(link->client, chunks, from->stream_count, index, &error), &error);
}

static void check(worker *self, const float *values, size_t offset, size_t size)
{
    const workload *work = self->work;
    if (size == 0 || offset + size > work->expected_size ||
        memcmp(values, (const uint8_t *)work->expected + offset, size) != 0)
        errx(EXIT_FAILURE, "a reply differs from what the kernel gives");
    self->checked++;
}

static void take_clip(worker *self, const sender *from, const bfly_reply *reply)
{
    const workload *work = self->work;
    const bfly_array *array = bfly_reply_array(reply, (bfly_output)work->request.outputs);
    if (!array || array->size != work->expected_size)
        errx(EXIT_FAILURE, "a reply has the wrong size");
    if (is_checked(work, from))
        check(self, array->values, 0, array->size);
    self->frames += work->frame_count;
}

static void take_chunks(worker *self, const sender *from, const bfly_reply *reply)
{
    const workload *work = self->work;
    for (size_t k = 0; k < from->stream_count; k++) {
        const bfly_frames *frames = bfly_reply_frames(reply, k);
        if (frames->status != BFLY_OK)
            errx(EXIT_FAILURE, "%s", frames->message);
        size_t first = (from->first_stream + k) % STARTS * frames_per_chunk(work) + frames->first;
        if (is_checked(work, from))
            check(self, frames->values, first * frame_size(work), frames->size);
        self->frames += frames->count;
    }
}

static void take_reply(worker *self, connection *link)
{
    bfly_error error;
    bfly_reply *reply = NULL;
    require(bfly_receive(link->client, -1, &reply, &error), &error);
    if (!reply || reply->status != BFLY_OK)
        errx(EXIT_FAILURE, "%s", reply ? reply->message : "the daemon is stopping");
    size_t index = reply->tag;
    sender *from = &link->senders[index];
    self->times[self->answered++] = bench_nanoseconds(CLOCK_MONOTONIC) - from->sent_at;
    if (from->stream_count)
        take_chunks(self, from, reply);
    else
        take_clip(self, from, reply);
    bfly_reply_free(reply);
    link->owed--;
    if (++from->turn < self->work->turns)
        send_next(self->work, link, index);
}

static void *run_worker(void *argument)
{
    worker *self = argument;
    connection *end = self->connections + self->connection_count;
    for (connection *link = self->connections; link < end; link++)
        for (size_t i = 0; i < link->sender_count; i++)
            send_next(self->work, link, i);
    for (size_t before = SIZE_MAX; self->answered != before;) {
        before = self->answered;
        for (connection *link = self->connections; link < end; link++)
            if (link->owed > 0)
                take_reply(self, link);
    }
    return NULL;
}

static void run_workers(const workload *work, connection *connections, double *times,
                        timings *result)
{
    worker *workers = allocate(work->thread_count, sizeof *workers);
    for (size_t i = 0; i < work->thread_count; i++) {
        size_t first = i * work->connection_count / work->thread_count;
        size_t end = (i + 1) * work->connection_count / work->thread_count;
        workers[i] = (worker){work, .connections = connections + first,
                              .connection_count = end - first, .times = times};
        for (size_t k = first; k < end; k++)
            times += connections[k].sender_count * work->turns;
        if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) != 0)
            errx(EXIT_FAILURE, "cannot start a thread");
    }
    for (size_t i = 0; i < work->thread_count; i++) {
        pthread_join(workers[i].thread, NULL);
        result->frames += workers[i].frames;
        result->checked += workers[i].checked;
    }
    free(workers);
}

timings drive_daemon(const workload *work)
{
    if (work->stream_count && (work->chunk_samples % (size_t)work->settings.hop != 0 ||
                               (STARTS + work->turns) * work->chunk_samples > work->sample_count))
        errx(EXIT_FAILURE, "chunks must be whole hops, and the audio %d chunks longer than --turns",
             STARTS);
    double start = bench_nanoseconds(CLOCK_MONOTONIC);
    connection *connections = allocate(work->connection_count, sizeof *connections);
    size_t message_count = 0;
    for (size_t i = 0; i < work->connection_count; i++) {
        open_connection(work, i, &connections[i]);
        message_count += connections[i].sender_count * work->turns;
    }
    double *times = allocate(message_count, sizeof *times);

    double ready = bench_nanoseconds(CLOCK_MONOTONIC);
    timings result = {.setup_ns = ready - start};
    run_workers(work, connections, times, &result);
    result.total_ns = bench_nanoseconds(CLOCK_MONOTONIC) - ready;
    result.median_ns = bench_median(times, message_count);

    for (size_t i = 0; i < work->connection_count; i++)
        close_connection(&connections[i]);
    free(connections);
    free(times);
    return result;
}
