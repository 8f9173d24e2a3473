/* The inside of a client: sending requests, and matching replies to them (exchange.c). */
#ifndef BFLY_CLIENT_LIB_CLIENT_H
#define BFLY_CLIENT_LIB_CLIENT_H

#include <sys/types.h>

#include "client/lib/call.h"
#include "client/lib/transport.h"
#include "core/base/limits.h"
#include "proto/address.h"

/* The message that is being read. */
typedef struct bfly_incoming {
    enum {
        BFLY_READING_PREFIX,
        BFLY_READING_HEADER,
        BFLY_READING_PAYLOAD,
    } stage;
    size_t held; /* bytes of this stage */
    bfly_prefix prefix;
    uint8_t *payload;
    uint8_t head[BFLY_MAX_HEAD];
} bfly_incoming;

/* How the daemon was reached. A key's file is not read again, since it may have been a pipe. */
typedef struct bfly_route {
    bfly_address address;
    bfly_key key;
    bool has_key;
    uint32_t timeout_ms;
} bfly_route;

/* As in bfly_options, with the defaults filled in. */
typedef struct bfly_retry_policy {
    uint32_t attempts, first_pause_ms, longest_pause_ms;
} bfly_retry_policy;

struct bfly_client {
    bfly_server server;
    bfly_v1_Welcome welcome;
    char address[BFLY_ADDRESS_TEXT_SIZE];
    pid_t private_daemon; /* or 0 */
    bfly_error failure;   /* what ended the connection; BFLY_OK while it lasts */

    bfly_route route;
    bfly_retry_policy retries;
    int watcher; /* an epoll of the living connection; -1 for a client that never reconnects */
    struct bfly_upload *uploads[BFLY_MAX_UPLOADED_MODELS]; /* the last named is last */
    size_t upload_count;

    uint32_t timeout_ms;
    bool timed_out;               /* that is what ended the connection */
    int64_t progress_at, sent_at; /* bfly_now_ms() */

    uint64_t last_id;
    struct bfly_call_list unanswered; /* in the order sent */
    struct bfly_call_list ready;      /* submitted and answered, in the order answered */
    size_t requests_in_flight, bytes_in_flight;
    size_t replies_owed; /* submitted calls that the caller has not received */

    bool draft_is_evaluation;
    uint32_t last_stream_id;
    LIST_HEAD(, bfly_stream) streams;
    uint32_t last_region;
    LIST_HEAD(, bfly_buffer) buffers;

    bfly_transport transport;
    bfly_incoming incoming;
    uint8_t outgoing_head[BFLY_MAX_HEAD];
};

/* A new client on the same route, which never retries. On failure `*fresh` is still to be
 * disconnected. */
bfly_status bfly_client_duplicate(const bfly_client *client, bfly_client **fresh,
                                  bfly_error *error);

/* Takes on the daemon's limits. */
void bfly_client_welcome(bfly_client *client, const bfly_v1_Welcome *welcome);

/* Sends `request` with up to BFLY_MAX_CHUNKS parts of payload, none of them empty. It takes `call`,
 * which is NULL if there was no memory for it. Once sending has begun this succeeds, and a failure
 * of the connection shows in the reply. */
bfly_status bfly_client_send(bfly_client *client, bfly_call *call, bfly_v1_Request *request,
                             const struct iovec *payload, size_t part_count, bfly_error *error);

/* Waits until the call is answered, if only by the loss of the connection. */
void bfly_client_await(bfly_client *client, const bfly_call *call);

/* The same, and frees the call unless the daemon's answer was BFLY_OK. */
bfly_status bfly_client_collect(bfly_client *client, bfly_call *call, bfly_error *error);

/* A blocking exchange. It gives a call, to be freed, only if the daemon's answer was BFLY_OK. */
bfly_status bfly_client_exchange(bfly_client *client, bfly_v1_Request *request, pb_size_t expected,
                                 const void *payload, size_t size, bfly_call **call,
                                 bfly_error *error);

/* The same, reconnecting and repeating as far as is safe for that kind of request (retry.c). */
bfly_status bfly_client_ask(bfly_client *client, bfly_v1_Request *request, pb_size_t expected,
                            const void *payload, size_t size, bfly_call **call, bfly_error *error);

/* Sends a request whose reply nobody wants. */
bfly_status bfly_client_tell(bfly_client *client, bfly_v1_Request *request, bfly_error *error);

/* Reads what arrives, waiting for something until `deadline` at most. */
void bfly_client_step(bfly_client *client, int64_t deadline);

/* Ends the connection, and answers every unanswered call with `cause`. */
void bfly_client_break(bfly_client *client, const bfly_error *cause);

/* BFLY_OK, or what ended the connection. */
bfly_status bfly_client_check(const bfly_client *client, bfly_error *error);

#endif
