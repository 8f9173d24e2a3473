#include "daemon/net/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/net/bind.h"
#include "daemon/net/connection.h"
#include "daemon/ops/service.h"

enum {
    ACCEPTS_PER_TURN = 32
};

/* Peers that have not shown a key must not keep out those that have one. */
static bool evict_stranger(server *owner)
{
    LIST_EACH (link, &owner->connections) {
        connection *each = CONTAINER_OF(link, connection, link);
        if (!transport_is_established(&each->transport) || each->stage == CONNECTION_LINGERING) {
            connection_close(each);
            return true;
        }
    }
    return false;
}

static void refuse(const listener *self, int descriptor)
{
    server *owner = self->server;
    bfly_error error;
    bfly_error_set(&error, BFLY_OVERLOADED, "the daemon is at its limit of %zu connections",
                   server_connection_limit(owner));
    log_limited(&owner->peer_log, uv_now(&owner->loop), LOG_LEVEL_WARNING, "%s", error.message);
    owner->metrics.connections_refused++;
    if (!self->address.is_tcp || owner->config.keys.count == 0) {
        uint8_t head[BFLY_MAX_HEAD];
        size_t size = bfly_reply_encode(server_error_reply(owner, 0, &error), 0, head);
        send(descriptor, head, size, MSG_NOSIGNAL);
    }
    close(descriptor);
}

static void welcome(const listener *self, int descriptor)
{
    server *owner = self->server;
    if (owner->metrics.connections >= server_connection_limit(owner) && !evict_stranger(owner)) {
        refuse(self, descriptor);
        return;
    }
    int yes = 1;
    if (self->address.is_tcp)
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    bfly_error error;
    if (connection_open(owner, descriptor, self->address.is_tcp ? CONNECTION_TCP : CONNECTION_UNIX,
                        &error) != BFLY_OK)
        log_limited(&owner->peer_log, uv_now(&owner->loop), LOG_LEVEL_ERROR, "%s", error.message);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    listener *self = poll->data;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int descriptor = accept4(self->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor >= 0) {
            welcome(self, descriptor);
            continue;
        }
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            /* The peer stays in the backlog. Polling on would only spin. */
            server *owner = self->server;
            log_limited(&owner->peer_log, uv_now(&owner->loop), LOG_LEVEL_ERROR,
                        "cannot accept a connection: %s", uv_strerror(-errno));
            uv_poll_stop(poll);
            self->resting = true;
            server_keep_time(owner);
        }
        return;
    }
}

void listeners_resume(listener_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        listener *each = &set->items[i];
        if (each->resting)
            uv_poll_start(&each->poll, UV_READABLE, on_readable);
        each->resting = false;
    }
}

/* Takes over the descriptor, whether or not it succeeds. */
static bfly_status add(listener_set *set, server *owner, int descriptor, ino_t inode,
                       bfly_error *error)
{
    listener *added = &set->items[set->count];
    *added = (listener){.server = owner, .descriptor = descriptor, .resting = true, .inode = inode};
    int failure = uv_poll_init(&owner->loop, &added->poll, descriptor);
    if (failure) {
        close(descriptor);
        return BFLY_FAIL(error, BFLY_SYSTEM, "cannot watch a socket: %s", uv_strerror(failure));
    }
    added->poll.data = added;
    set->count++;
    return bind_describe(descriptor, &added->address, &added->is_public, error);
}

static bfly_status add_address(listener_set *set, server *owner, const bfly_address *address,
                               bfly_error *error)
{
    int descriptor = -1;
    ino_t inode = 0;
    BFLY_TRY(bind_address(address, &owner->config, &descriptor, &inode, error));
    return add(set, owner, descriptor, inode, error);
}

bfly_status listeners_open(listener_set *set, server *owner, bfly_error *error)
{
    inherited_socket inherited[BFLY_MAX_LISTENERS];
    size_t inherited_count = 0;
    BFLY_TRY(service_take_sockets(inherited, &inherited_count, error));
    for (size_t i = 0; i < inherited_count; i++)
        BFLY_TRY(add(set, owner, inherited[i].descriptor, 0, error));
    for (size_t i = 0; i < owner->config.listen.count; i++)
        BFLY_TRY(add_address(set, owner, &owner->config.listen.items[i], error));

    if (set->count == 0) {
        bfly_address user;
        if (!bfly_address_of_user(&user))
            return BFLY_FAIL(error, BFLY_INVALID,
                             "there is nowhere to listen: give --listen, or set XDG_RUNTIME_DIR");
        BFLY_TRY(add_address(set, owner, &user, error));
    }
    BFLY_TRY(listeners_check_keys(set, &owner->config, error));

    for (size_t i = 0; i < set->count; i++) {
        char text[BFLY_ADDRESS_TEXT_SIZE];
        bfly_address_format(&set->items[i].address, text);
        log_info("listening on %s", text);
    }
    listeners_resume(set);
    return BFLY_OK;
}

bfly_status listeners_check_keys(const listener_set *set, const daemon_config *config,
                                 bfly_error *error)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i].is_public && config->keys.count == 0)
            return bind_refuse_keyless(&set->items[i].address, error);
    return BFLY_OK;
}

void listeners_close(listener_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        listener *each = &set->items[i];
        /* The path may be a successor's by now. */
        struct stat file;
        if (each->inode && stat(each->address.path, &file) == 0 && file.st_ino == each->inode)
            unlink(each->address.path);
        uv_close((uv_handle_t *)&each->poll, NULL);
        close(each->descriptor);
    }
    set->count = 0;
}
