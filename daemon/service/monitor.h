/* Shows the daemon's health to whoever watches it, over HTTP and through systemd's watchdog. For
 * whoever has the service's lock. */
#ifndef BFLY_DAEMON_SERVICE_MONITOR_H
#define BFLY_DAEMON_SERVICE_MONITOR_H

#include "daemon/ops/http.h"
#include "daemon/service/service.h"

/* A zeroed one may be stopped. */
typedef struct monitor {
    http_server *http;
    int descriptor;                          /* that it listens on, */
    char configured[BFLY_ADDRESS_TEXT_SIZE]; /* for this metrics_listen; empty if there is none */
    uv_timer_t watchdog;
} monitor;

/* Before the start: takes over a predecessor's socket, which is used if it has the same address. */
void monitor_inherit(monitor *self, int descriptor, const char *configured);

bfly_status monitor_start(monitor *self, service *watched, bfly_error *error);

/* Leaves the socket and the watchdog to a successor. */
void monitor_retire(monitor *self);

void monitor_stop(monitor *self);

#endif
