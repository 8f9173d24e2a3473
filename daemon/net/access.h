/* Who may do what. For the loop thread. */
#ifndef BFLY_DAEMON_NET_ACCESS_H
#define BFLY_DAEMON_NET_ACCESS_H

#include "daemon/net/connection.h"

/* By an admin key, or on a Unix socket as the daemon's own user, root or the admin group. */
bool access_is_admin(const connection *peer);

/* Whether the peer came in with a key that is no longer configured. */
bool access_is_revoked(const connection *peer);

#endif
