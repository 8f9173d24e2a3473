#include "daemon/net/reader.h"

#include <stdlib.h>

#include "daemon/requests/admission.h"

enum {
    MESSAGE_COST = 2048, /* what handling a message counts as, against a turn's bytes */
    /* Room beyond what clients are told, so that one at its limit can still cancel. */
    SPARE_REQUESTS = 16,
    /* Refusals and pings reserve no memory, so only this many may lie unsent. */
    MAX_UNRESERVED_REPLIES = 32,
};

bool reader_is_paused(const reader *self)
{
    const session *from = self->session;
    if (self->stage == READ_ADMISSION)
        return request_is_waiting(self->request);
    return reader_is_between_messages(self) &&
           (from->request_count >= BFLY_MAX_REQUESTS_IN_FLIGHT + SPARE_REQUESTS ||
            from->unreserved_replies >= MAX_UNRESERVED_REPLIES);
}

static void enter(reader *self, reader_stage stage)
{
    self->stage = stage;
    self->received = 0;
}

static void restart_clock(reader *self)
{
    self->timed_from_ms = self->heard_ms = uv_now(&self->session->shard->loop);
    self->timed_bytes = 0;
}

static bfly_status end_prefix(reader *self, bfly_error *error)
{
    BFLY_TRY(bfly_prefix_decode(self->prefix_bytes, &self->prefix, error));
    self->header_bytes = malloc(self->prefix.header_size + 1);
    if (!self->header_bytes)
        return BFLY_FAIL_MEMORY(error);
    enter(self, READ_HEADER);
    return BFLY_OK;
}

static bfly_status end_header(reader *self, bfly_error *error)
{
    BFLY_TRY(
        request_create(self->session, self->header_bytes, &self->prefix, &self->request, error));
    free(self->header_bytes);
    self->header_bytes = NULL;
    enter(self, READ_ADMISSION);
    return BFLY_OK;
}

static void admit(reader *self)
{
    admission outcome = request_admit(self->request);
    if (outcome == ADMISSION_WAITING)
        return;
    if (outcome == ADMISSION_REFUSED)
        self->request = NULL;
    restart_clock(self);
    enter(self, outcome == ADMISSION_REFUSED ? READ_SKIP : READ_PAYLOAD);
}

static void end_payload(reader *self)
{
    request *complete = self->request;
    self->request = NULL;
    enter(self, READ_PREFIX);
    if (complete)
        request_start(complete);
}

/* Where this stage's bytes go, which is nowhere when skipping, and how many it has in all. */
static uint8_t *stage_bytes(reader *self, uint64_t *size)
{
    switch (self->stage) {
    case READ_PREFIX:
        *size = BFLY_PREFIX_SIZE;
        return self->prefix_bytes;
    case READ_HEADER:
        *size = self->prefix.header_size;
        return self->header_bytes;
    case READ_ADMISSION:
        *size = 0;
        return NULL;
    default:
        *size = self->prefix.payload_size;
        return self->stage == READ_PAYLOAD ? self->request->payload : NULL;
    }
}

static bfly_status end_stage(reader *self, bfly_error *error)
{
    if (self->stage == READ_PREFIX)
        return end_prefix(self, error);
    if (self->stage == READ_HEADER)
        return end_header(self, error);
    if (self->stage == READ_ADMISSION)
        admit(self);
    else
        end_payload(self);
    return BFLY_OK;
}

bfly_status reader_run(reader *self, size_t budget, bool *unfinished, bfly_error *error)
{
    for (size_t used = 0; !self->stopped && !reader_is_paused(self);) {
        uint64_t size = 0;
        uint8_t *bytes = stage_bytes(self, &size);
        if (self->received == size) {
            used += self->stage == READ_HEADER ? MESSAGE_COST : 0;
            BFLY_TRY(end_stage(self, error));
            continue;
        }
        if (used >= budget) {
            *unfinished = true;
            break;
        }

        size_t count = 0;
        BFLY_TRY(transport_read(self->transport, bytes ? bytes + self->received : NULL,
                                BFLY_MIN(size - self->received, budget - used), &count, error));
        if (count == 0)
            break;
        if (reader_is_between_messages(self))
            restart_clock(self);
        self->heard_ms = uv_now(&self->session->shard->loop);
        self->received += count;
        self->timed_bytes += count;
        used += count;
    }
    return BFLY_OK;
}

void reader_abandon(reader *self)
{
    free(self->header_bytes);
    if (self->request)
        request_free(self->request);
    *self = (reader){.session = self->session, .transport = self->transport, .stopped = true};
}
