/* Who may do what. Keys and the group are looked up each time, so that a reload changes what open
 * connections may do. */
#ifndef BFLY_DAEMON_NET_ACCESS_H
#define BFLY_DAEMON_NET_ACCESS_H

#include "daemon/net/transport.h"

/* Whether a Unix socket's peer is the daemon's own user, root, or in the admin group. */
bool access_has_admin_user(const transport *peer, const daemon_config *config);

bool access_has_admin_key(const transport *peer, const daemon_config *config);

/* Whether the peer came in with a key that is no longer configured. */
bool access_is_revoked(const transport *peer, const daemon_config *config);

#endif
