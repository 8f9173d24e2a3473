/* The successor's process. Any thread may call these. */
#ifndef BFLY_DAEMON_UPGRADE_LAUNCH_H
#define BFLY_DAEMON_UPGRADE_LAUNCH_H

#include <sys/types.h>

#include "core/base/status.h"

/* Runs whatever file argv[0] names now, with `channel` as channel.h describes. It blocks while that
 * is loaded. */
bfly_status launch_successor(char *const *argv, int channel, pid_t *process, bfly_error *error);

/* For a successor that ended without saying why. */
void launch_explain_exit(const char *program, int wait_status, bfly_error *error);

#endif
