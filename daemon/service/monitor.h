/* How the daemon is doing, for whoever watches it: metrics, health, readiness and systemd's
 * watchdog. For whoever has the service's lock. */
#ifndef BFLY_DAEMON_SERVICE_MONITOR_H
#define BFLY_DAEMON_SERVICE_MONITOR_H

#include "daemon/ops/http.h"
#include "daemon/service/service.h"

/* A zeroed one may be stopped. */
typedef struct monitor {
    http_server *http;
    uv_timer_t watchdog;
} monitor;

bfly_status monitor_start(monitor *self, service *watched, bfly_error *error);
void monitor_stop(monitor *self);

/* The whole daemon's. They borrow from the service, so use them before the lock is given up. */
void monitor_gather(service *watched, daemon_metrics *metrics);

#endif
