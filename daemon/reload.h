/* Reading the configuration again. A bad one changes nothing. For the loop thread. */
#ifndef BFLY_DAEMON_RELOAD_H
#define BFLY_DAEMON_RELOAD_H

#include "daemon/server.h"

typedef struct reload {
    /* Set by the caller; the rest starts zeroed */
    void (*done)(struct reload *self);

    /* The outcome */
    bfly_error error;
    char needs_restart[128]; /* the changed options that could not take effect, or empty */

    server *server;
    errand errand;
    daemon_config fresh;
} reload;

/* It cannot be cancelled, and `done` always comes later. */
void reload_submit(server *owner, reload *job);

/* For SIGHUP: the outcome is only logged. */
void reload_on_signal(server *owner);

#endif
