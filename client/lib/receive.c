/* The receiving half of pipelining, and the keepalive that goes with it. */
#include "client/lib/client.h"
#include "client/lib/stream.h"
#include "client/lib/wait.h"

static bool has_reply(bfly_inbox *inbox)
{
    for (bfly_call *call; (call = TAILQ_FIRST(&inbox->in_parts)) && bfly_call_join_parts(call);) {
        TAILQ_REMOVE(&inbox->in_parts, call, link);
        TAILQ_INSERT_TAIL(&inbox->ready, call, link);
    }
    return !TAILQ_EMPTY(&inbox->ready);
}

/* Whether the program must be told that the connection has ended. A daemon that has handed over
 * closes one that has nothing left to do, and that is no loss. */
static bool is_lost(const bfly_client *client)
{
    const bfly_connection *present = &client->connection;
    if (present->failure.status == BFLY_OK || client->inbox.owed > 0)
        return false;
    if (present->open_streams > 0 || !bfly_client_can_reconnect(client))
        return true;
    for (const bfly_connection *each = present->next; each != present; each = each->next)
        if (each->failure.status == BFLY_OK)
            return false;
    return !present->handed_over;
}

static void wait_for_reply(bfly_client *client, int timeout_ms)
{
    bfly_connection *present = &client->connection;
    int64_t deadline = timeout_ms < 0 ? BFLY_NEVER : bfly_now_ms() + timeout_ms;
    if (timeout_ms < 0 && client->inbox.owed == 0)
        deadline = 0;
    bool was_going_away = present->server.going_away;
    do {
        int64_t next_ping = bfly_connection_keep_alive(present);
        if (has_reply(&client->inbox) || is_lost(client))
            return;
        if (present->failure.status != BFLY_OK && present->next == present)
            bfly_wait_for(-1, 0, deadline);
        else
            bfly_connection_step(present, BFLY_MIN(deadline, next_ping));
    } while (!has_reply(&client->inbox) && present->server.going_away == was_going_away &&
             bfly_now_ms() < deadline);
}

bfly_status bfly_receive(bfly_client *client, int timeout_ms, bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    wait_for_reply(client, timeout_ms);
    bfly_call *call = TAILQ_FIRST(&client->inbox.ready);
    if (!call)
        return is_lost(client) ? bfly_connection_check(&client->connection, error) : BFLY_OK;
    TAILQ_REMOVE(&client->inbox.ready, call, link);
    client->inbox.owed--;
    bfly_streams_advance(call);
    bfly_client_close_former(client, false);
    *reply = &call->reply;
    return BFLY_OK;
}

/* The first unanswered submission with `tag` that was sent after `id`; 0 if there is none. */
static uint64_t next_with_tag(const bfly_connection *connection, uint64_t tag, uint64_t id)
{
    for (bfly_call *call = TAILQ_FIRST(&connection->unanswered); call;
         call = TAILQ_NEXT(call, link))
        if (call->id > id && call->reply.tag == tag &&
            (call->mode == BFLY_CALL_SUBMITTED || call->mode == BFLY_CALL_PART))
            return call->id;
    return 0;
}

static bfly_status cancel_on(bfly_connection *connection, uint64_t tag, bfly_error *error)
{
    /* Sending may read replies, which changes the list, so each search starts afresh. */
    for (uint64_t id = 0; (id = next_with_tag(connection, tag, id)) != 0;) {
        bfly_v1_Request request = {.which_body = bfly_v1_Request_cancel_tag,
                                   .body.cancel.target_id = id};
        BFLY_TRY(bfly_connection_tell(connection, &request, error));
    }
    return BFLY_OK;
}

bfly_status bfly_cancel(bfly_client *client, uint64_t tag, bfly_error *error)
{
    bfly_connection *each = &client->connection;
    do
        BFLY_TRY(cancel_on(each, tag, error));
    while ((each = each->next) != &client->connection);
    return BFLY_OK;
}

bfly_status bfly_ping(bfly_client *client, bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_ping_tag};
    return bfly_client_ask(client, &request, 0, NULL, 0, NULL, error);
}
