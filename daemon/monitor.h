/* How the daemon is doing, for whoever watches it: metrics, health, readiness and systemd's
 * watchdog. For the loop thread. */
#ifndef BFLY_DAEMON_MONITOR_H
#define BFLY_DAEMON_MONITOR_H

#include <uv.h>

#include "daemon/ops/http.h"

struct server;

/* A zeroed one may be stopped. */
typedef struct monitor {
    http_server *http;
    uv_timer_t watchdog;
} monitor;

bfly_status monitor_start(monitor *self, struct server *watched, bfly_error *error);
void monitor_stop(monitor *self);

/* Brings the server's metrics up to date, and renders them. The caller frees `*text`. */
bfly_status monitor_render(struct server *watched, char **text, size_t *size, bfly_error *error);

#endif
