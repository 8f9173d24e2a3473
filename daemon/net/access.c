#include "daemon/net/access.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static const bfly_key *configured_key(const transport *peer, const daemon_config *config)
{
    const key_list *keys = &config->keys;
    for (size_t i = 0; i < keys->count; i++)
        if (sodium_memcmp(keys->items[i].secret, peer->key.secret, BFLY_KEY_SIZE) == 0)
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

bool access_has_admin_user(const transport *peer, const daemon_config *config)
{
    return is_admin_user(peer->descriptor, config->admin_group);
}

bool access_has_admin_key(const transport *peer, const daemon_config *config)
{
    const bfly_key *key = peer->stage == TRANSPORT_SECURE ? configured_key(peer, config) : NULL;
    return key && key->role == BFLY_ROLE_ADMIN;
}

bool access_is_revoked(const transport *peer, const daemon_config *config)
{
    return (peer->stage == TRANSPORT_UNPROVEN || peer->stage == TRANSPORT_SECURE) &&
           !configured_key(peer, config);
}
