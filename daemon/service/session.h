/* One client, whatever protocol it speaks: everything that it has asked for and holds. Requests
 * know only this, and reach the client through `protocol`. For its shard's thread. */
#ifndef BFLY_DAEMON_SERVICE_SESSION_H
#define BFLY_DAEMON_SERVICE_SESSION_H

#include <sys/uio.h>

#include "daemon/base/memory.h"
#include "daemon/compute/devices.h"
#include "proto/wire.h"

typedef struct session session;
struct request;

typedef struct session_protocol {
    /* Queues a reply. The payload's bytes are borrowed until `owner` is given to request_free(),
     * which always comes in the end, and may come at once. `owner` may be NULL. */
    void (*send)(session *self, const bfly_v1_Reply *reply, const struct iovec *payload,
                 size_t part_count, struct request *owner);
    /* The oldest that the client has passed, for the caller to close; -1 if there is none. */
    int (*take_descriptor)(session *self);
    bool (*is_admin)(const session *self);
    /* It came in with a key that is no longer configured. */
    bool (*is_revoked)(const session *self);
    /* It has not shown a key yet, is only leaving, or is idle in a spare place, and so may be
     * closed to make room. */
    bool (*is_stranger)(const session *self);

    /* A bounded amount of reading and writing, after session_wake(). */
    void (*take_turn)(session *self);
    /* Enforces its timeouts, and its requests' deadlines. */
    void (*check_time)(session *self);
    /* Calls session_leave() and session_drop_all(), and later session_detach().
     * It accepts one that is closed. */
    void (*close)(session *self);
    void (*free)(session *self);
} session_protocol;

struct session {
    const session_protocol *protocol;
    struct shard *shard;
    list link; /* in the shard's sessions, until it is closed */
    list stranger_link;
    list awake_link; /* in those that are due a turn */
    uint64_t number; /* for the log */
    bool closed;     /* it changes under the service's lock */
    bool detached;   /* only its unfinished requests keep it */

    /* These change under the service's lock. Requests come only once it has a tenant. */
    tenant *tenant;
    list tenant_link;
    bool is_spare;            /* as tenants.h describes */
    atomic_bool is_dismissed; /* by an admin, so its shard is to close it */
    char peer[64];            /* for an admin to know it by */
    int64_t opened;           /* seconds since 1970 */

    /* Its shard writes these with metric_add() */
    uint64_t answered_count;
    uint64_t stream_count;

    bool knows_of_handover, knows_of_stop;

    memory_account account;
    bool overloaded; /* its last request was refused for memory, so the next does not wait */
    list requests;   /* from their header until their reply has been sent */
    size_t request_count;
    size_t unreserved_replies;

    bool is_calling;   /* its last audio was a push of small chunks */
    double live_share; /* of the chunks in that push, as call_meter.h has it; it soon lapses */
    void *stream_tree;
    list streams;
    list regions;
    size_t region_count;
    flow flows[MAX_DEVICES];

    /* Under the service's lock */
    list uploads; /* loaded_models, the least recently named first */
    size_t upload_count;
    struct job_draft *draft; /* or NULL, also while a request has it */
};

#endif
