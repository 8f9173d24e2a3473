#include "client/lib/reconnect.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "client/lib/buffer.h"
#include "client/lib/stream.h"
#include "client/lib/uploads.h"
#include "client/lib/wait.h"

static bfly_status watch(const bfly_client *client, int socket, bfly_error *error)
{
    struct epoll_event event = {.events = EPOLLIN};
    if (client->watcher < 0 || epoll_ctl(client->watcher, EPOLL_CTL_ADD, socket, &event) != 0)
        return BFLY_FAIL_ERRNO(error, "cannot watch the connection");
    return BFLY_OK;
}

bfly_status bfly_reconnect_enable(bfly_client *client, bfly_error *error)
{
    client->watcher = epoll_create1(EPOLL_CLOEXEC);
    return watch(client, client->transport.descriptor, error);
}

bool bfly_reconnect_is_due(const bfly_client *client)
{
    return client->watcher >= 0 && (client->failure.status != BFLY_OK ||
                                    (client->server.going_away && !bfly_streams_are_open(client)));
}

bfly_status bfly_reconnect_if_due(bfly_client *client, bfly_error *error)
{
    /* A connection may have ended while it was idle, and nothing should be sent into that. */
    if (client->watcher >= 0 && client->requests_in_flight == 0)
        bfly_client_step(client, 0);
    return bfly_reconnect_is_due(client) ? bfly_reconnect(client, error) : BFLY_OK;
}

/* Gives the client the connection of `fresh`, and leaves that with the old socket to close. */
static void adopt(bfly_client *client, bfly_client *fresh)
{
    bfly_client_break(client, &(bfly_error){BFLY_UNAVAILABLE, "the client has reconnected"});
    int old_socket = client->transport.descriptor;
    uint8_t *old_payload = client->incoming.payload;
    client->transport = fresh->transport;
    client->incoming = fresh->incoming;
    fresh->transport.descriptor = old_socket;
    fresh->incoming.payload = old_payload;

    client->failure = fresh->failure;
    client->sent_at = fresh->sent_at;
    client->server.going_away = fresh->server.going_away;
    client->server.drain_ms = fresh->server.drain_ms;
    client->server.reconnections++;
    bfly_client_welcome(client, &fresh->welcome);
}

bfly_status bfly_reconnect(bfly_client *client, bfly_error *error)
{
    while (client->requests_in_flight > 0)
        bfly_client_step(client, BFLY_NEVER);
    client->timed_out = false;

    bfly_client *fresh = NULL;
    bfly_error cause;
    bfly_status status = bfly_client_duplicate(client, &fresh, &cause);
    if (status == BFLY_OK)
        status = bfly_uploads_lend(client, fresh, &cause);
    if (status == BFLY_OK)
        status = bfly_client_check(fresh, &cause);
    if (status == BFLY_OK)
        status = watch(client, fresh->transport.descriptor, &cause);
    if (status == BFLY_OK) {
        adopt(client, fresh);
        bfly_buffers_share(client);
    }
    bfly_disconnect(fresh);

    /* A daemon refuses a key by hanging up, and so does a proxy that has no daemon to offer. This
     * key has worked, so that too is worth another attempt. */
    if (status == BFLY_DENIED && client->route.has_key)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE,
                         "%s ended the handshake: no daemon is there, or it now refuses the key",
                         client->address);
    return status == BFLY_OK ? BFLY_OK : BFLY_FAIL(error, status, "%s", cause.message);
}
