/* What a protocol calls when its client fails or goes. For the session's shard. */
#ifndef BFLY_DAEMON_REQUESTS_ENDING_H
#define BFLY_DAEMON_REQUESTS_ENDING_H

#include "daemon/service/session.h"

/* Aborts its requests, and closes its streams. */
void session_drop_work(session *self);

/* Of one that has left its shard: that, and its uploads, its shared memory and its draft. */
void session_drop_all(session *self);

#endif
