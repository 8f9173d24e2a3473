/* The daemon as a whole: how it starts, and what stops it. */
#ifndef BFLY_DAEMON_SERVER_H
#define BFLY_DAEMON_SERVER_H

#include "daemon/ops/config.h"

/* Serves until it is told to stop, or until a private daemon's client has gone. */
bfly_status server_run(const command_line *line, const daemon_config *config, bfly_error *error);

#endif
