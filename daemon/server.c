#include "daemon/server.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/heap.h"
#include "daemon/drain.h"
#include "daemon/ops/service.h"
#include "daemon/reload.h"
#include "daemon/requests/stream.h"

enum {
    CLOCK_MS = 50,           /* how late a timeout can be */
    TRIM_MS = 5000,          /* rare enough that touching the pages again costs nothing */
    SPARE_DESCRIPTORS = 128, /* for listeners, the store and scrapes */
};

static connection *connection_at(list *link)
{
    return CONTAINER_OF(link, connection, link);
}

bfly_v1_Reply *server_reply(server *self, uint64_t id)
{
    /* It is too large to clear whole each time. */
    bfly_v1_Reply *reply = &self->reply;
    reply->id = id;
    reply->status = bfly_v1_STATUS_OK;
    reply->message[0] = '\0';
    reply->warnings_count = 0;
    reply->which_body = 0;
    return reply;
}

bfly_v1_Reply *server_error_reply(server *self, uint64_t id, const bfly_error *error)
{
    bfly_v1_Reply *reply = server_reply(self, id);
    reply->status = (bfly_v1_Status)error->status;
    bfly_text_copy(reply->message, sizeof reply->message, error->message);
    return reply;
}

/* ---- Turns and time ---- */

static void stay_awake(uv_idle_t *hurry)
{
    (void)hurry;
}

void server_schedule(server *self, list *awake_link)
{
    list_append(&self->awake, awake_link);
    uv_idle_start(&self->hurry, stay_awake);
}

static void give_turns(uv_check_t *turns)
{
    server *self = turns->loop->data;
    self->polled_count = 0;
    list due;
    list_init(&due);
    list_splice(&due, &self->awake);
    for (list *link; (link = list_pop(&due));)
        connection_take_turn(CONTAINER_OF(link, connection, awake_link));
    devices_flush(&self->devices);
    if (list_is_empty(&self->awake))
        uv_idle_stop(&self->hurry);
}

void server_count_event(server *self)
{
    /* After a full batch of events, libuv polls again before it ends the round, up to 48 times.
     * Sockets that had not been read meanwhile would be reported every time. */
    const size_t full_batch = 1024;
    if (++self->polled_count == full_batch)
        give_turns(&self->turns);
}

static void check_time(uv_timer_t *clock)
{
    server *self = clock->loop->data;
    listeners_resume(&self->listeners);
    devices_check_time(&self->devices);
    LIST_EACH (link, &self->connections)
        connection_check_time(connection_at(link));
    if (self->draining && list_is_empty(&self->connections) && devices_are_stuck(&self->devices)) {
        log_error("exiting without waiting for a GPU that does not answer");
        _exit(EXIT_FAILURE);
    }
    if (self->metrics.requests_in_flight == 0 &&
        uv_now(clock->loop) - self->trimmed_ms >= TRIM_MS) {
        self->trimmed_ms = uv_now(clock->loop);
        heap_trim();
    }
    if (self->unfreed_connections == 0)
        uv_timer_stop(clock);
}

void server_keep_time(server *self)
{
    if (!uv_is_active((uv_handle_t *)&self->clock))
        uv_timer_start(&self->clock, check_time, CLOCK_MS, CLOCK_MS);
}

/* ---- Events ---- */

static void on_jobs_stopped(server *self)
{
    if (self->unfreed_connections == 0)
        drain_end(self);
}

static void on_gpu_retired(void *context)
{
    server *self = context;
    if (self->config.on_gpu_failure != GPU_FAILURE_EXIT || self->draining)
        return;
    self->lost_gpu = true;
    drain_begin(self);
}

/* Its client then retries on a new connection. */
static void on_gpu_stuck(void *context, flow *flows)
{
    (void)context;
    connection_close(CONTAINER_OF(flows, connection, flows));
}

static void on_signal(uv_signal_t *handle, int number)
{
    server *self = handle->loop->data;
    if (number == SIGHUP)
        reload_on_signal(self);
    else if (self->draining) /* whoever asks twice does not want to wait */
        drain_end(self);
    else
        drain_begin(self);
}

/* ---- Connections ---- */

size_t server_connection_limit(const server *self)
{
    return BFLY_MIN(self->config.max_connections, self->descriptor_limit);
}

void server_add_connection(server *self, list *link)
{
    list_append(&self->connections, link);
    self->metrics.connections++;
    self->unfreed_connections++;
    server_keep_time(self);
}

void server_remove_connection(server *self, list *link)
{
    list_remove(link);
    self->metrics.connections--;
}

void server_forget_connection(server *self)
{
    if (--self->unfreed_connections == 0 && (self->draining || server_is_private(self)))
        drain_end(self);
}

static void on_swap(void *context, loaded_model *model)
{
    server *self = context;
    LIST_EACH (link, &self->connections)
        streams_follow_swap(connection_at(link), model);
}

/* ---- Starting ---- */

void server_apply_config(server *self)
{
    const daemon_config *config = &self->config;
    log_set_level(server_is_private(self) ? LOG_LEVEL_WARNING : config->log_level);
    memory_set_limit(&self->memory, config->memory_limit);
    plan_cache_set_capacity(&self->plans, config->max_cached_plans);
    self->registry.kept_versions = config->kept_versions;
    devices_configure(&self->devices, config->max_batch_frames, config->max_batch_delay_us);
    jobs_schedule(&self->jobs);
}

/* Raises the soft limit to the hard one, and returns how many connections that leaves room for. */
static size_t raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return limit.rlim_cur - BFLY_MIN(limit.rlim_cur / 2, SPARE_DESCRIPTORS);
}

static bfly_status watch_signals(server *self, bfly_error *error)
{
    static const int numbers[BFLY_COUNT(self->signals)] = {SIGTERM, SIGINT, SIGHUP};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < BFLY_COUNT(numbers); i++) {
        /* A terminal signals the whole group, and the client decides what that means. */
        if (server_is_private(self) && numbers[i] != SIGTERM) {
            signal(numbers[i], SIG_IGN);
            continue;
        }
        if (uv_signal_init(&self->loop, &self->signals[i]) ||
            uv_signal_start(&self->signals[i], on_signal, numbers[i]))
            return BFLY_FAIL(error, BFLY_SYSTEM, "cannot watch for signals");
    }
    return BFLY_OK;
}

static void set_up(server *self)
{
    self->loop.data = self;
    self->metrics.start_time = (uint64_t)time(NULL);
    self->descriptor_limit = raise_descriptor_limit();
    list_init(&self->connections);
    list_init(&self->awake);
    uv_check_init(&self->loop, &self->turns);
    uv_check_start(&self->turns, give_turns);
    uv_idle_init(&self->loop, &self->hurry);
    uv_timer_init(&self->loop, &self->clock);
    uv_timer_init(&self->loop, &self->drain_timer);
    errands_init(&self->reloads, &self->loop);
    errands_init(&self->uploads, &self->loop);
    memory_init(&self->memory, self->config.memory_limit);
    plan_cache_init(&self->plans, &self->loop, &self->devices, &self->memory);
    jobs_init(&self->jobs, self, on_jobs_stopped);
    self->registry.swapped = on_swap;
    self->registry.context = self;
    self->devices.on_retired = on_gpu_retired;
    self->devices.on_stuck = on_gpu_stuck;
    self->devices.context = self;
    server_apply_config(self);
}

static bfly_status start(server *self, bfly_error *error)
{
    bool private = server_is_private(self);
    BFLY_TRY(watch_signals(self, error));
    if (!private)
        BFLY_TRY(listeners_open(&self->listeners, self, error));
    BFLY_TRY(registry_open(&self->registry, &self->plans, self->config.state_dir,
                           private ? STORE_SHARED : STORE_OWNER, error));
    BFLY_TRY(devices_start(&self->devices, &self->loop, self->config.workers, error));
    if (self->config.gpus == GPUS_OFF)
        devices_forgo_gpus(&self->devices);
    else if (!private)
        devices_start_gpus(&self->devices);
    if (private)
        return connection_open(self, self->command_line->private_fd, CONNECTION_PRIVATE, error);

    BFLY_TRY(monitor_start(&self->monitor, self, error));
    BFLY_TRY(jobs_recover(&self->jobs, error));
    if (self->descriptor_limit < self->config.max_connections)
        log_warning("the limit on open files leaves room for only %zu connections",
                    self->descriptor_limit);
    log_info("bflyd " BFLY_VERSION " is ready: %" PRIu64 " workers on %s, state in %s",
             self->config.workers, pool_device(self->devices.pools[DEVICE_CPU])->detail,
             self->config.state_dir);
    service_ready();
    return BFLY_OK;
}

bfly_status server_run(const command_line *line, const daemon_config *config, bfly_error *error)
{
    server *self = calloc(1, sizeof *self);
    int failure = self ? uv_loop_init(&self->loop) : UV_ENOMEM;
    if (failure) {
        free(self);
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot make an event loop: %s", uv_strerror(failure));
    }
    self->command_line = line;
    self->config = *config;
    set_up(self);

    bfly_status status = start(self, error);
    if (status != BFLY_OK)
        drain_stop_loop(self);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    if (self->lost_gpu)
        status = BFLY_FAIL(error, BFLY_UNAVAILABLE, "stopped, since %s", self->devices.trouble);

    jobs_free(&self->jobs);
    plan_cache_evict(&self->plans, NULL);
    registry_close(&self->registry);
    devices_free(&self->devices);
    uv_loop_close(&self->loop);
    free(self);
    return status;
}
