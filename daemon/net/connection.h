/* One client: its socket, and everything that it has asked for. For the loop thread.
 *
 * Events only wake a connection. Once per round of the loop, each that is awake gets a bounded turn
 * of reading and writing, so replies go out in bulk and no client can hold the loop. A round with
 * very many events has turns in between: see server_count_event(). */
#ifndef BFLY_DAEMON_NET_CONNECTION_H
#define BFLY_DAEMON_NET_CONNECTION_H

#include "daemon/net/outbox.h"
#include "daemon/net/reader.h"
#include "daemon/server.h"

typedef enum connection_kind {
    CONNECTION_UNIX,
    CONNECTION_TCP,
    CONNECTION_PRIVATE, /* to the process that started this daemon */
} connection_kind;

typedef enum connection_stage {
    CONNECTION_OPEN,
    CONNECTION_FAILING,   /* sending its last replies and the error that ends it */
    CONNECTION_LINGERING, /* waiting for the peer to close, since a reset could destroy those */
    CONNECTION_CLOSED,    /* only its unfinished requests keep it */
} connection_stage;

typedef struct connection {
    server *server;
    list link;       /* in the server's connections, until it is closed */
    list awake_link; /* in those that are due a turn */
    uint64_t number; /* for the log */
    connection_kind kind;
    connection_stage stage;

    uv_poll_t poll;
    int polled_events;
    bool poll_closed;
    bool is_wide; /* its socket has a larger buffer */
    transport transport;
    reader reader;
    outbox outbox;

    /* On uv_now()'s clock */
    uint64_t staged_ms;  /* when it opened, or entered its present stage */
    uint64_t heard_ms;   /* when it last sent something, or was answered */
    uint64_t sending_ms; /* when it last took some of its replies, or had none waiting */

    memory_account account;
    bool overloaded; /* its last request was refused for memory, so the next does not wait */
    list requests;   /* from their header until their reply has been sent */
    size_t request_count;
    size_t unreserved_replies;

    bool is_calling; /* its last audio was a push of small chunks */
    void *stream_tree;
    list streams;
    list uploads; /* loaded_models, the least recently named first */
    size_t upload_count;
    struct job_draft *draft; /* or NULL, also while a request has it */

    list regions;
    size_t region_count;

    flow flows[MAX_DEVICES];
} connection;

/* Takes over a non-blocking descriptor, whether or not it succeeds. */
bfly_status connection_open(server *owner, int descriptor, connection_kind kind, bfly_error *error);

/* Drops its work, its streams and its unsent replies. It is freed later. */
void connection_close(connection *self);

/* Called when the last of its requests has gone, and so may free it. */
void connection_release(connection *self);

void connection_wake(connection *self);
void connection_take_turn(connection *self);

/* As outbox_add(), but `owner`, a request or NULL, is always released in the end. */
void connection_send(connection *self, const bfly_v1_Reply *reply, const struct iovec *payload,
                     size_t part_count, struct request *owner);

/* Enforces the timeouts, and its requests' deadlines. */
void connection_check_time(connection *self);

#endif
