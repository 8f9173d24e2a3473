/* Shows the daemon's health to whoever watches it, over HTTP and through systemd's watchdog. For
 * whoever has the service's lock. */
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

#endif
