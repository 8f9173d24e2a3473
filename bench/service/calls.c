/* Live calls in real time, on several threads, for as little CPU time as a client can take.
 *
 * A sender is the calls that share a push, and the senders' phases are spread evenly over a chunk's
 * 20 ms. No thread waits on its sockets: it wakes at each tick, sends what is due and reads what
 * has come, so a message costs one send and one receive. Latency runs from when a chunk was due
 * until its reply is read, and so includes up to two ticks.
 *
 * A sender is turned away, and pushes no more, if the daemon refuses to open one of its streams or
 * to take one of their first chunks. Only the other senders' chunks are counted.
 *
 * Every call has the same audio, so at every CHECK_PERIOD-th turn all must get the same bits. */
#include <errno.h>
#include <getopt.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "bench/service/bare.h"
#include "bench/service/program.h"
#include "bench/service/secure.h"
#include "bench/timing.h"

static const char usage[] =
    "Usage: calls [OPTION]... SOCKET|tcp:HOST:PORT\n"
    "Pushes 20 ms chunks of 8 kHz mu-law in real time to the daemon at that path or address.\n"
    "Prints an empty line when the warm-up is over, and then the latencies as JSON.\n"
    "  --calls N          (100)\n"
    "  --per-push N       calls that share a message (1)\n"
    "  --connections N    at most; by default one for each push's calls\n"
    "  --threads N        that share the connections (1)\n"
    "  --key FILE         for the secure channel, over TCP\n"
    "  --ramp N           milliseconds over which the calls begin, before the warm-up (none)\n"
    "  --milliseconds N   to measure for (3000)\n";

enum { /* nanoseconds */
    MILLISECOND = 1000000,
    SECOND = 1000 * MILLISECOND,
    PERIOD = 20 * MILLISECOND,
    TICK = MILLISECOND / 4,
    DRAIN = 200 * MILLISECOND, /* after the end, for the last replies */
    BIN = MILLISECOND / 100,
};

enum {
    BINS = DRAIN / BIN + 1, /* the last holds all that is later, or lost */
    WARM_TURNS = 12,
    WINDOW =
        4, /* a sender's unanswered pushes; further ones wait here, with their clocks running */
    CHECK_PERIOD = 16,
    FRAMES_SIZE = sizeof(float[2][80]), /* that a chunk completes, once its stream is under way */
    EVENTS = 256,
    INPUT_REPLIES = 2, /* that one read has room for */
    OPENING_SECONDS = 30,
};

typedef struct connection {
    int socket;
    uint8_t *input, *output;
    size_t input_size, output_size;
    size_t sealed_size; /* after the input: a record that is not whole yet */
    secure_channel channel;
} connection;

typedef struct sender {
    connection *link;
    size_t first_call, call_count;
    size_t first_turn;
    size_t due, sent, answered; /* turns */
    bool turned_away;
    bool refused; /* so its audio is no longer the others' */
} sender;

typedef struct load {
    const char *target;
    struct sockaddr_storage address;
    socklen_t address_size;
    bool has_key;
    uint8_t key[SECURE_KEY_SIZE];
    size_t call_count, per_push, connection_count, thread_count, sender_count, turns;
    size_t ramp_turns, warm_turns; /* the second includes the first */
    size_t input_room, output_room;
    uint8_t *audio; /* a chunk for each turn */
    connection *connections;
    sender *senders;
    pthread_barrier_t barrier;
    int64_t start;
} load;

/* Counts of chunks, after the warm-up. */
typedef struct tally {
    size_t latency[BINS];
    size_t lateness[BINS]; /* of this program, in getting to a chunk that is due */
    size_t answered, checked;
} tally;

/* Sender i is on connection i % connection_count, and connection k on thread k % thread_count. */
typedef struct worker {
    load *load;
    size_t index;
    pthread_t thread;
    int watcher;
    size_t *senders; /* their indices, in the order of their phases */
    size_t sender_count;
    size_t owed;  /* pushes that have been due, and are unanswered */
    bool blocked; /* some connection has output left */
    struct {
        bool known;
        uint8_t frames[FRAMES_SIZE];
    } * expected; /* for each turn that is checked */
    tally tally;
} worker;

static int64_t now_ns(void)
{
    return (int64_t)bench_nanoseconds(CLOCK_MONOTONIC);
}

static void sleep_until(int64_t time)
{
    struct timespec until = {time / SECOND, time % SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
}

static int64_t due_at(const load *all, const sender *from, size_t turn)
{
    int64_t phase = (from - all->senders) * PERIOD / (int64_t)all->sender_count;
    return all->start + (int64_t)turn * PERIOD + phase;
}

static void record(size_t bins[BINS], int64_t time, size_t count)
{
    bins[BFLY_MIN(BFLY_MAX(time, 0) / BIN, BINS - 1)] += count;
}

static void flush(worker *self, connection *link, int flags)
{
    ssize_t count = send(link->socket, link->output, link->output_size, flags | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN)
        err(EXIT_FAILURE, "cannot write to the daemon");
    if (count > 0) {
        link->output_size -= (size_t)count;
        memmove(link->output, link->output + count, link->output_size);
    }
    self->blocked |= link->output_size > 0;
}

/* Where the next message is to be written. */
static uint8_t *next_output(const load *all, const connection *link)
{
    return link->output + link->output_size + (all->has_key ? SECURE_HEAD : 0);
}

static void add_output(const load *all, connection *link, size_t size)
{
    if (all->has_key)
        size = secure_seal(&link->channel, link->output + link->output_size, size);
    link->output_size += size;
}

static void add_input(const load *all, connection *link, size_t size)
{
    if (!all->has_key) {
        link->input_size += size;
        return;
    }
    uint8_t *record = link->input + link->input_size;
    link->sealed_size += size;
    for (size_t whole; (whole = secure_open(&link->channel, record, link->sealed_size));) {
        memmove(link->input + link->input_size, record + SECURE_HEAD, whole - SECURE_OVERHEAD);
        link->input_size += whole - SECURE_OVERHEAD;
        link->sealed_size -= whole;
        record += whole;
    }
    memmove(link->input + link->input_size, record, link->sealed_size);
}

/* Returns whether the socket may hold more. */
static bool fill(const load *all, connection *link, int flags)
{
    size_t held = link->input_size + link->sealed_size, room = all->input_room - held;
    if (room == 0)
        errx(EXIT_FAILURE, "a reply is too large");
    ssize_t count = recv(link->socket, link->input + held, room, flags);
    if (count == 0)
        errx(EXIT_FAILURE, "the daemon closed a connection");
    if (count < 0 && (errno != EAGAIN || !(flags & MSG_DONTWAIT)))
        err(EXIT_FAILURE, "cannot read from the daemon");
    add_input(all, link, (size_t)BFLY_MAX(count, 0));
    return count == (ssize_t)room;
}

static void consume(connection *link, size_t size)
{
    link->input_size -= size;
    memmove(link->input, link->input + size, link->input_size + link->sealed_size);
}

static void open_connection(const worker *self, connection *link)
{
    const load *all = self->load;
    link->input = allocate(all->input_room, 1);
    link->output = allocate(all->output_room, 1);
    link->socket = socket(all->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = {.tv_sec = OPENING_SECONDS};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};
    if (link->socket < 0 ||
        setsockopt(link->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0 ||
        connect(link->socket, (const struct sockaddr *)&all->address, all->address_size) != 0 ||
        epoll_ctl(self->watcher, EPOLL_CTL_ADD, link->socket, &event) != 0)
        err(EXIT_FAILURE, "cannot connect to %s", all->target);
    if (all->address.ss_family != AF_UNIX)
        setsockopt(link->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (all->has_key)
        secure_connect(&link->channel, link->socket, all->key);
}

static void open_streams(worker *self, sender *from)
{
    const load *all = self->load;
    connection *link = from->link;
    for (size_t i = 1; i <= from->call_count; i++)
        add_output(all, link, bare_open(next_output(all, link), i, from->first_call + i));
    while (link->output_size > 0)
        flush(self, link, 0);
    for (size_t opened = 0; opened < from->call_count;) {
        bare_reply reply;
        size_t size = bare_read(link->input, link->input_size, &reply);
        if (size == 0) {
            fill(all, link, 0);
            continue;
        }
        from->turned_away |= reply.overloaded;
        consume(link, size);
        opened++;
    }
}

static void open_calls(worker *self)
{
    load *all = self->load;
    self->watcher = epoll_create1(EPOLL_CLOEXEC);
    self->senders = allocate(all->sender_count, sizeof *self->senders);
    self->expected = allocate(all->turns / CHECK_PERIOD + 1, sizeof *self->expected);
    for (size_t i = 0; i < all->sender_count; i++) {
        if (i % all->connection_count % all->thread_count != self->index)
            continue;
        self->senders[self->sender_count++] = i;
        sender *from = &all->senders[i];
        from->link = &all->connections[i % all->connection_count];
        from->first_call = i * all->per_push;
        from->call_count = BFLY_MIN(all->per_push, all->call_count - from->first_call);
        from->first_turn = all->ramp_turns ? i % all->ramp_turns : 0;
        from->sent = from->answered = from->first_turn;
        if (i < all->connection_count)
            open_connection(self, from->link);
        open_streams(self, from);
    }
}

static void send_due(worker *self, sender *from)
{
    const load *all = self->load;
    connection *link = from->link;
    for (; !from->turned_away && from->sent < BFLY_MIN(from->due, from->answered + WINDOW);
         from->sent++) {
        uint64_t id = 1 + from->sent * all->sender_count + (size_t)(from - all->senders);
        const uint8_t *samples = all->audio + (from->sent - from->first_turn) * BARE_CHUNK_SIZE;
        add_output(
            all, link,
            bare_push(next_output(all, link), id, from->first_call + 1, from->call_count, samples));
        flush(self, link, MSG_DONTWAIT);
    }
}

static void send_blocked(worker *self)
{
    const load *all = self->load;
    self->blocked = false;
    for (size_t i = self->index; i < all->connection_count; i += all->thread_count)
        if (all->connections[i].output_size > 0)
            flush(self, &all->connections[i], MSG_DONTWAIT);
}

static void check(worker *self, const bare_reply *reply, size_t turn)
{
    uint8_t *expected = self->expected[turn / CHECK_PERIOD].frames;
    if (!self->expected[turn / CHECK_PERIOD].known)
        memcpy(expected, reply->payload, FRAMES_SIZE);
    self->expected[turn / CHECK_PERIOD].known = true;
    for (size_t i = 0; i < reply->chunk_count; i++)
        if (memcmp(reply->payload + i * FRAMES_SIZE, expected, FRAMES_SIZE) != 0)
            errx(EXIT_FAILURE, "two calls with the same audio got different frames");
    self->tally.checked += reply->chunk_count;
}

static void take_reply(worker *self, const connection *link, const bare_reply *reply, int64_t now)
{
    const load *all = self->load;
    sender *from = &all->senders[(reply->id - 1) % all->sender_count];
    size_t turn = (reply->id - 1) / all->sender_count;
    from->refused |= reply->overloaded;
    if (reply->overloaded && turn == from->first_turn && !from->turned_away) {
        from->turned_away = true;
        self->owed -= from->due - from->sent;
    }
    if (from->link != link || turn >= from->sent || (turn != from->answered && !from->refused))
        errx(EXIT_FAILURE, "a reply came out of turn");
    if (turn >= all->warm_turns && !from->refused) {
        if (reply->chunk_count != from->call_count ||
            reply->payload_size != from->call_count * FRAMES_SIZE)
            errx(EXIT_FAILURE, "a reply has the wrong size");
        if ((turn - from->first_turn) % CHECK_PERIOD == 0)
            check(self, reply, turn - from->first_turn);
        record(self->tally.latency, now - due_at(all, from, turn), from->call_count);
        self->tally.answered += from->call_count;
    }
    from->answered++;
    self->owed--;
    send_due(self, from);
}

static void take_replies(worker *self, connection *link)
{
    for (bool more = true; more;) {
        more = fill(self->load, link, MSG_DONTWAIT);
        int64_t now = now_ns();
        size_t taken = 0;
        bare_reply reply;
        for (size_t size; (size = bare_read(link->input + taken, link->input_size - taken, &reply));
             taken += size)
            take_reply(self, link, &reply, now);
        consume(link, taken);
    }
}

static void run_calls(worker *self)
{
    const load *all = self->load;
    int64_t end = all->start + (int64_t)all->turns * PERIOD + DRAIN;
    /* The threads' ticks are spread too. */
    int64_t first_tick = all->start + (int64_t)(self->index * TICK / all->thread_count);
    size_t next = 0, total = all->turns * self->sender_count;
    sleep_until(first_tick);
    for (int64_t now; (now = now_ns()) < end && (next < total || self->owed > 0);) {
        if (self->blocked)
            send_blocked(self);
        for (; next < total; next++) {
            sender *from = &all->senders[self->senders[next % self->sender_count]];
            int64_t due = due_at(all, from, from->due);
            if (due > now)
                break;
            size_t turn = from->due++;
            if (from->turned_away || turn < from->first_turn)
                continue;
            if (turn >= all->warm_turns)
                record(self->tally.lateness, now_ns() - due, from->call_count);
            self->owed++;
            send_due(self, from);
        }
        struct epoll_event events[EVENTS];
        int count = self->owed > 0 ? epoll_wait(self->watcher, events, EVENTS, 0) : 0;
        for (int i = 0; i < count; i++)
            take_replies(self, events[i].data.ptr);
        if (count < EVENTS)
            sleep_until(now + TICK - (now - first_tick) % TICK);
    }
}

static void *run_worker(void *argument)
{
    worker *self = argument;
    prctl(PR_SET_TIMERSLACK, 1);
    open_calls(self);
    pthread_barrier_wait(&self->load->barrier); /* every call is open */
    pthread_barrier_wait(&self->load->barrier); /* the start is set */
    run_calls(self);
    close(self->watcher);
    free(self->senders);
    free(self->expected);
    return NULL;
}

/* The upper edge of its bin. Those of `total` that are in no bin count as the latest. */
static double percentile_ms(const size_t bins[BINS], size_t total, size_t percent)
{
    size_t bin = 0;
    for (size_t sum = bins[0]; bin < BINS - 1 && sum * 100 < total * percent;)
        sum += bins[++bin];
    return (double)(bin + 1) * BIN / MILLISECOND;
}

static void add_tally(tally *sum, const tally *part)
{
    for (size_t bin = 0; bin < BINS; bin++) {
        sum->latency[bin] += part->latency[bin];
        sum->lateness[bin] += part->lateness[bin];
    }
    sum->answered += part->answered;
    sum->checked += part->checked;
}

static void run_workers(load *all)
{
    worker *workers = allocate(all->thread_count, sizeof *workers);
    pthread_barrier_init(&all->barrier, NULL, (unsigned)all->thread_count + 1);
    for (size_t i = 0; i < all->thread_count; i++) {
        workers[i].load = all;
        workers[i].index = i;
        if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) != 0)
            errx(EXIT_FAILURE, "cannot start a thread");
    }
    pthread_barrier_wait(&all->barrier);
    all->start = now_ns() + MILLISECOND;
    pthread_barrier_wait(&all->barrier);

    sleep_until(all->start + (int64_t)all->warm_turns * PERIOD);
    puts("");
    fflush(stdout);
    double began = (double)now_ns(), cpu_before = bench_nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    tally *sum = allocate(1, sizeof *sum);
    for (size_t i = 0; i < all->thread_count; i++) {
        pthread_join(workers[i].thread, NULL);
        add_tally(sum, &workers[i].tally);
    }
    double cpu = bench_nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_before;
    size_t admitted = 0;
    for (size_t i = 0; i < all->sender_count; i++)
        admitted += all->senders[i].turned_away ? 0 : all->senders[i].call_count;
    size_t total = (all->turns - all->warm_turns) * admitted;
    printf("{\"p50_ms\": %.2f, \"p99_ms\": %.2f, \"client_late_p99_ms\": %.2f, \"chunks\": %zu, "
           "\"lost\": %zu, \"checked\": %zu, \"client_cores\": %.2f, "
           "\"admitted\": %zu, \"refused\": %zu}\n",
           percentile_ms(sum->latency, total, 50), percentile_ms(sum->latency, total, 99),
           percentile_ms(sum->lateness, total, 99), total, total - sum->answered, sum->checked,
           cpu / ((double)now_ns() - began), admitted, all->call_count - admitted);
    fflush(stdout);
    pthread_barrier_destroy(&all->barrier);
    free(sum);
    free(workers);
}

static bool find_address(load *all)
{
    const char scheme[] = "tcp:";
    if (strncmp(all->target, scheme, strlen(scheme)) != 0) {
        struct sockaddr_un *local = (struct sockaddr_un *)&all->address;
        local->sun_family = AF_UNIX;
        all->address_size = sizeof *local;
        int length = snprintf(local->sun_path, sizeof local->sun_path, "%s", all->target);
        return (size_t)length < sizeof local->sun_path && !all->has_key;
    }
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%s", all->target + strlen(scheme));
    char *colon = strrchr(host, ':');
    if (!colon)
        return false;
    *colon = '\0';
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return false;
    all->address_size = found->ai_addrlen;
    memcpy(&all->address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

/* Returns whether they make sense. */
static bool read_options(int argc, char **argv, load *all)
{
    static const struct option options[] = {
        {"calls", required_argument, NULL, 's'},        {"per-push", required_argument, NULL, 'u'},
        {"connections", required_argument, NULL, 'c'},  {"threads", required_argument, NULL, 't'},
        {"milliseconds", required_argument, NULL, 'm'}, {"key", required_argument, NULL, 'k'},
        {"ramp", required_argument, NULL, 'r'},         {0},
    };
    size_t milliseconds = 3000;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) { /* clang-format off */
        case 's': all->call_count = positive(optarg); break;
        case 'u': all->per_push = positive(optarg); break;
        case 'c': all->connection_count = positive(optarg); break;
        case 't': all->thread_count = positive(optarg); break;
        case 'm': milliseconds = positive(optarg); break;
        case 'k': secure_read_key(optarg, all->key); all->has_key = true; break;
        case 'r': all->ramp_turns = positive(optarg) * MILLISECOND / PERIOD; break;
        default: return false;
        } /* clang-format on */
    }
    if (optind != argc - 1)
        return false;
    all->target = argv[optind];
    all->warm_turns = all->ramp_turns + WARM_TURNS;
    all->turns = all->warm_turns + (milliseconds * MILLISECOND + PERIOD - 1) / PERIOD;
    return all->per_push <= BARE_MOST_CHUNKS && find_address(all);
}

static void lay_out(load *all)
{
    all->sender_count = (all->call_count + all->per_push - 1) / all->per_push;
    all->connection_count = BFLY_MIN(all->connection_count, all->sender_count);
    all->thread_count = BFLY_MIN(all->thread_count, all->connection_count);
    size_t sharing = (all->sender_count + all->connection_count - 1) / all->connection_count;
    all->output_room = sharing * WINDOW * (BARE_HEAD_ROOM + all->per_push * BARE_CHUNK_ROOM);
    all->input_room = INPUT_REPLIES * (all->per_push + 2) * FRAMES_SIZE;
    if (all->has_key)
        all->input_room += SECURE_MOST_RECORD;
    all->senders = allocate(all->sender_count, sizeof *all->senders);
    all->connections = allocate(all->connection_count, sizeof *all->connections);
    all->audio = allocate(all->turns, BARE_CHUNK_SIZE);
    uint32_t noise = 1;
    for (size_t i = 0; i < all->turns * BARE_CHUNK_SIZE; i++) {
        noise = noise * 1664525 + 1013904223;
        all->audio[i] = (uint8_t)(noise >> 24);
    }
}

int main(int argc, char **argv)
{
    load all = {.call_count = 100, .per_push = 1, .connection_count = SIZE_MAX, .thread_count = 1};
    if (!read_options(argc, argv, &all)) {
        fputs(usage, stderr);
        return 2;
    }
    lay_out(&all);
    run_workers(&all);
    for (size_t i = 0; i < all.connection_count; i++) {
        close(all.connections[i].socket);
        free(all.connections[i].input);
        free(all.connections[i].output);
    }
    free(all.connections);
    free(all.senders);
    free(all.audio);
    return EXIT_SUCCESS;
}
