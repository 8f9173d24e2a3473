#include "daemon/net/access.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Looked up each time, so that a reload changes what open connections may do. */
static const bfly_key *configured_key(const connection *peer)
{
    const key_list *keys = &peer->server->config.keys;
    for (size_t i = 0; i < keys->count; i++)
        if (sodium_memcmp(keys->items[i].secret, peer->transport.key.secret, BFLY_KEY_SIZE) == 0)
            return &keys->items[i];
    return NULL;
}

static bool has_supplementary_group(int descriptor, gid_t group)
{
    socklen_t size = 0;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;
    gid_t *groups = malloc(size);
    bool found = false;
    if (groups && getsockopt(descriptor, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0)
        for (size_t i = 0; i < size / sizeof *groups; i++)
            found |= groups[i] == group;
    free(groups);
    return found;
}

static bool is_admin_user(int descriptor, gid_t admin_group)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    if (peer.uid == 0 || peer.uid == geteuid())
        return true;
    return admin_group != CONFIG_NO_GROUP &&
           (peer.gid == admin_group || has_supplementary_group(descriptor, admin_group));
}

bool access_is_admin(const connection *peer)
{
    if (peer->kind == CONNECTION_PRIVATE)
        return true;
    if (peer->kind == CONNECTION_UNIX)
        return is_admin_user(peer->transport.descriptor, peer->server->config.admin_group);
    const bfly_key *key = peer->transport.stage == TRANSPORT_SECURE ? configured_key(peer) : NULL;
    return key && key->role == BFLY_ROLE_ADMIN;
}

bool access_is_revoked(const connection *peer)
{
    transport_stage stage = peer->transport.stage;
    return (stage == TRANSPORT_UNPROVEN || stage == TRANSPORT_SECURE) && !configured_key(peer);
}
