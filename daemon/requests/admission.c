/* Whether a request may go on: the checks that every kind gets, and the memory that it reserves. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/net/access.h"
#include "daemon/requests/kinds.h"

enum {
    REQUEST_OVERHEAD = 2048 /* the request itself, and its reply's header */
};

static bfly_status check_payload_size(const request *self, bfly_error *error)
{
    unsigned flags = self->kind->flags;
    if (!(flags & (REQUEST_AUDIO | REQUEST_CHECKPOINT)) && self->payload_size)
        return BFLY_FAIL(error, BFLY_INVALID, "a %s request takes no payload", self->kind->name);
    if (flags & REQUEST_CHECKPOINT && self->payload_size > BFLY_MAX_CHECKPOINT)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "a checkpoint of %" PRIu64 " bytes is over the limit of %" PRId64,
                         self->payload_size, BFLY_MAX_CHECKPOINT);
    if (flags & REQUEST_AUDIO && self->payload_size > self->server->config.max_payload)
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "a payload of %" PRIu64 " bytes is over the max_payload of %" PRIu64
                         "; send long audio as a stream",
                         self->payload_size, self->server->config.max_payload);
    return BFLY_OK;
}

static bfly_status check(request *self, bfly_error *error)
{
    const request_kind *kind = self->kind;
    if (self->malformed) {
        *error = *self->malformed;
        return BFLY_PROTOCOL;
    }
    if (self->expired)
        return BFLY_FAIL(error, BFLY_DEADLINE,
                         "the deadline passed while a model, a plan or shared memory was being "
                         "made ready");
    if (kind == &unknown_kind)
        return BFLY_FAIL(error, BFLY_UNSUPPORTED,
                         "the request has no body that bflyd " BFLY_VERSION " knows");
    if (kind->flags & REQUEST_ADMIN && !access_is_admin(self->connection))
        return BFLY_FAIL(error, BFLY_DENIED,
                         "%s needs the admin role: an admin key, or on a Unix socket the daemon's "
                         "own user, root or its admin_group",
                         kind->name);
    if (kind->flags & REQUEST_NEW_WORK && self->server->draining)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the daemon is stopping; use another");
    BFLY_TRY(check_payload_size(self, error));
    return kind->admit ? kind->admit(self, self->header, error) : BFLY_OK;
}

admission request_admit(request *self)
{
    bfly_error error;
    bfly_status status = check(self, &error);
    if (status == ADMIT_LATER)
        return ADMISSION_WAITING;
    if (status == BFLY_OK)
        return ADMISSION_GRANTED;
    request_fail(self, &error);
    return ADMISSION_REFUSED;
}

static void wake_for_memory(waiter *woken)
{
    connection_wake(CONTAINER_OF(woken, request, wanted.waiter)->connection);
}

/* Back-pressure first, and then a refusal. While a connection is being refused it does not wait
 * again, so that a cancel or a close behind many requests soon gets through. */
static bfly_status wait_for_memory(request *self, bfly_error *error)
{
    if (memory_is_blocked(&self->wanted))
        return BFLY_FAIL(
            error, BFLY_OVERLOADED,
            "this connection's streams, uploaded models and shared memory hold %" PRIu64
            " bytes, which leaves no room for %" PRIu64
            " more in its half of the memory_limit; release some, or use another",
            self->wanted.account->lasting, self->wanted.size);
    uint64_t now_ns = uv_hrtime();
    if (self->deadline_ns && now_ns >= self->deadline_ns)
        return BFLY_FAIL(error, BFLY_DEADLINE, "the deadline passed while waiting for memory");
    if (!self->patience_ns)
        self->patience_ns = now_ns + (uint64_t)BFLY_MEMORY_WAIT_MS * NS_PER_MS;
    if (now_ns < self->patience_ns && !self->connection->overloaded) {
        memory_wait(&self->wanted);
        return ADMIT_LATER;
    }
    self->connection->overloaded = true;
    return BFLY_FAIL(error, BFLY_OVERLOADED,
                     "the daemon has no memory for %" PRIu64
                     " more bytes now; read pending replies, and retry after a pause",
                     self->wanted.size);
}

bfly_status request_reserve(request *self, size_t state_size, uint64_t extra, bool lasting,
                            bfly_error *error)
{
    memory_account *account = &self->connection->account;
    self->wanted = (memory_claim){
        .waiter.wake = wake_for_memory,
        .account = account,
        .size = REQUEST_OVERHEAD + self->payload_size + state_size + extra,
        .lasting = lasting,
    };
    if (self->wanted.size > memory_account_limit(account))
        return BFLY_FAIL(error, BFLY_TOO_LARGE,
                         "the request needs %" PRIu64 " bytes of memory, and a connection may hold "
                         "%" PRIu64 ", half the memory_limit; send less at a time",
                         self->wanted.size, memory_account_limit(account));
    if (self->ends_streams && account->used == account->lasting)
        memory_force(&self->wanted);
    else if (!memory_reserve(&self->wanted))
        return wait_for_memory(self, error);
    self->memory = self->wanted;
    self->connection->overloaded = false;

    self->state = calloc(1, state_size + 1);
    self->payload = malloc(self->payload_size + 1);
    return self->state && self->payload ? BFLY_OK : BFLY_FAIL_MEMORY(error);
}

void request_reserve_payload(request *self, struct iovec *payload, bfly_error *error)
{
    memory_claim more = {.account = self->memory.account, .size = payload->iov_len};
    if (error->status == BFLY_OK && memory_reserve(&more)) {
        self->memory.size += more.size;
        return;
    }
    free(payload->iov_base);
    *payload = (struct iovec){0};
    if (error->status == BFLY_OK)
        bfly_error_set(error, BFLY_OVERLOADED, "there is no memory for the reply now");
}
