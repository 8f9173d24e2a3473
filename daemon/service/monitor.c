#include "daemon/service/monitor.h"

#include "daemon/net/bind.h"
#include "daemon/ops/systemd.h"

/* Only the CPU's workers count for readiness and the watchdog: they can do a failed GPU's work. */
static uint64_t longest_cpu_batch_ms(service *watched)
{
    return pool_longest_batch_ms(watched->devices.pools[DEVICE_CPU]);
}

static const char *why_stalled(service *watched)
{
    if (service_longest_round_ms(watched) > BFLY_WORKER_STALL_MS)
        return "a loop is stuck";
    return longest_cpu_batch_ms(watched) > BFLY_WORKER_STALL_MS ? "a worker is stuck" : NULL;
}

static const char *why_unhealthy(void *context)
{
    service *watched = context;
    return watched->devices.trouble[0] ? watched->devices.trouble : why_stalled(watched);
}

static const char *why_not_ready(void *context)
{
    service *watched = context;
    return watched->stage != SERVICE_SERVING ? "draining" : why_stalled(watched);
}

void monitor_gather(service *watched, daemon_metrics *metrics)
{
    *metrics = watched->metrics;
    metrics->loops = watched->shard_count;
    metrics->ready = !why_not_ready(watched);
    metrics->plans = watched->plans.count;
    metrics->jobs_queued = jobs_count(&watched->jobs, JOB_QUEUED);
    metrics->jobs_running = jobs_count(&watched->jobs, JOB_RUNNING);
    metrics->swaps = watched->registry.swaps;
    metrics->models = watched->registry.active;
    metrics->model_count = watched->registry.active_count;

    metrics->queued_frames = 0;
    metrics->device_count = watched->devices.count;
    for (size_t i = 0; i < watched->devices.count; i++) {
        pool *each = watched->devices.pools[i];
        uint64_t queued_frames = 0;
        pool_report(each, &metrics->devices[i], &queued_frames);
        metrics->devices[i].healthy &= pool_longest_batch_ms(each) <= BFLY_WORKER_STALL_MS;
        metrics->queued_frames += queued_frames;
    }
    for (size_t i = 0; i < watched->shard_count; i++)
        metrics_gather(metrics, &watched->shards[i]->metrics);

    /* Last, since a request gives these back before it stops being counted. */
    metrics->streams = watched->stream_count;
    metrics->memory_used = watched->memory.used;
    metrics->memory_peak = watched->memory.peak;
    metrics->memory_limit = watched->memory.limit;
}

static bfly_status render(void *context, char **text, size_t *size, bfly_error *error)
{
    daemon_metrics metrics;
    monitor_gather(context, &metrics);
    return metrics_render(&metrics, text, size, error);
}

/* The timer shows that the service's loop turns, and the age of rounds and batches that the shards
 * and the workers do. */
static void feed_watchdog(uv_timer_t *timer)
{
    service *watched = timer->data;
    unsigned long long round_ms = service_longest_round_ms(watched);
    unsigned long long batch_ms = longest_cpu_batch_ms(watched);
    if (round_ms > uv_timer_get_repeat(timer))
        log_error("a loop has been in one round for %llu ms", round_ms);
    else if (batch_ms > uv_timer_get_repeat(timer))
        log_error("a worker has been in one batch for %llu ms", batch_ms);
    else
        systemd_watchdog_ping();
}

bfly_status monitor_start(monitor *self, service *watched, bfly_error *error)
{
    uint64_t interval_ms = systemd_watchdog_interval_ms();
    if (interval_ms) {
        uv_timer_init(&watched->loop, &self->watchdog);
        self->watchdog.data = watched;
        uv_timer_start(&self->watchdog, feed_watchdog, 0, interval_ms);
    }
    const address_list *addresses = &watched->config.metrics_listen;
    if (addresses->count == 0)
        return BFLY_OK;
    int descriptor = -1;
    BFLY_TRY(bind_for_metrics(addresses->items, &descriptor, error));
    http_callbacks callbacks = {watched, render, why_unhealthy, why_not_ready};
    return http_server_start(&watched->loop, descriptor, addresses->items, &callbacks, &self->http,
                             error);
}

void monitor_stop(monitor *self)
{
    if (self->http)
        http_server_stop(self->http);
    self->http = NULL;
    if (self->watchdog.loop)
        uv_close((uv_handle_t *)&self->watchdog, NULL);
}
