/* The receiving half of pipelining, and the keepalive that goes with it. */
#include "client/lib/client.h"
#include "client/lib/stream.h"
#include "client/lib/wait.h"

/* Returns when the next ping is due. */
static int64_t keep_alive(bfly_connection *connection)
{
    if (connection->server.keepalive_ms == 0)
        return BFLY_NEVER;
    int64_t now = bfly_now_ms();
    if (now < connection->sent_at + connection->server.keepalive_ms)
        return connection->sent_at + connection->server.keepalive_ms;
    /* A ping that cannot be sent is left for the next time. */
    bfly_connection_tell(connection, &(bfly_v1_Request){.which_body = bfly_v1_Request_ping_tag},
                         NULL);
    return now + connection->server.keepalive_ms;
}

static void wait_for_reply(bfly_client *client, int timeout_ms)
{
    int64_t deadline = timeout_ms < 0 ? BFLY_NEVER : bfly_now_ms() + timeout_ms;
    if (timeout_ms < 0 && client->inbox.owed == 0)
        deadline = 0;
    bool was_going_away = client->connection.server.going_away;
    do {
        int64_t next_ping = keep_alive(&client->connection);
        if (TAILQ_EMPTY(&client->inbox.ready))
            bfly_connection_step(&client->connection, BFLY_MIN(deadline, next_ping));
    } while (TAILQ_EMPTY(&client->inbox.ready) && client->connection.failure.status == BFLY_OK &&
             client->connection.server.going_away == was_going_away && bfly_now_ms() < deadline);
}

bfly_status bfly_receive(bfly_client *client, int timeout_ms, bfly_reply **reply, bfly_error *error)
{
    *reply = NULL;
    wait_for_reply(client, timeout_ms);
    bfly_call *call = TAILQ_FIRST(&client->inbox.ready);
    if (!call)
        return bfly_connection_check(&client->connection, error);
    TAILQ_REMOVE(&client->inbox.ready, call, link);
    client->inbox.owed--;
    bfly_streams_advance(call);
    *reply = &call->reply;
    return BFLY_OK;
}

/* The first unanswered submission with `tag` that was sent after `id`; 0 if there is none. */
static uint64_t next_with_tag(const bfly_connection *connection, uint64_t tag, uint64_t id)
{
    for (bfly_call *call = TAILQ_FIRST(&connection->unanswered); call;
         call = TAILQ_NEXT(call, link))
        if (call->id > id && call->mode == BFLY_CALL_SUBMITTED && call->reply.tag == tag)
            return call->id;
    return 0;
}

bfly_status bfly_cancel(bfly_client *client, uint64_t tag, bfly_error *error)
{
    bfly_connection *connection = &client->connection;
    /* Sending may read replies, which changes the list, so each search starts afresh. */
    for (uint64_t id = 0; (id = next_with_tag(connection, tag, id)) != 0;) {
        bfly_v1_Request request = {.which_body = bfly_v1_Request_cancel_tag,
                                   .body.cancel.target_id = id};
        BFLY_TRY(bfly_connection_tell(connection, &request, error));
    }
    return BFLY_OK;
}

bfly_status bfly_ping(bfly_client *client, bfly_error *error)
{
    bfly_v1_Request request = {.which_body = bfly_v1_Request_ping_tag};
    return bfly_client_ask(client, &request, 0, NULL, 0, NULL, error);
}
