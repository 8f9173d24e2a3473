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

/* "key:NAME", "user:UID" or "tcp", for a peer that is established. A key that has no name goes by
 * the start of its hash. */
void access_name_tenant(const transport *peer, bool is_tcp, char name[TENANT_NAME_SIZE]);

/* "pid N" or "tcp:HOST:PORT" */
void access_name_peer(const transport *peer, bool is_tcp, char *text, size_t capacity);

#endif
