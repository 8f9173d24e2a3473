#include "client/lib/transport.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include <sodium.h>

#include "client/lib/wait.h"

enum {
    /* Reads are buffered this far ahead, and longer ones go straight to their target. */
    READ_AHEAD = 16384
};

static bfly_status lost(bfly_error *error)
{
    char buffer[128];
    return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the connection to the daemon was lost: %s",
                     strerror_r(errno, buffer, sizeof buffer));
}

static bfly_status receive(bfly_transport *transport, void *target, size_t capacity, size_t *size,
                           bfly_error *error)
{
    *size = 0;
    if (transport->drained)
        return BFLY_OK;
    ssize_t count = recv(transport->descriptor, target, capacity, 0);
    if (count == 0)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the daemon closed the connection");
    if (count < 0 && errno != EAGAIN)
        return lost(error);
    *size = count < 0 ? 0 : (size_t)count;
    transport->drained = *size < capacity;
    return BFLY_OK;
}

/* Leaves `*record` NULL if a whole one has not arrived. */
static bfly_status take_record(bfly_transport *transport, uint8_t **record, bfly_error *error)
{
    for (;;) {
        uint8_t *start = transport->input + transport->raw;
        size_t held = transport->raw_end - transport->raw;
        if (held >= BFLY_RECORD_LENGTH_SIZE && held >= bfly_record_size(start)) {
            transport->raw += bfly_record_size(start);
            *record = start;
            return BFLY_OK;
        }
        if (transport->raw > 0)
            memmove(transport->input, start, held);
        transport->raw = 0;
        transport->raw_end = held;
        size_t size = 0;
        BFLY_TRY(receive(transport, transport->input + held, sizeof transport->input - held, &size,
                         error));
        if (size == 0)
            return BFLY_OK;
        transport->raw_end += size;
    }
}

/* The fill functions put bytes in `target` and count them in `size`, or else buffer them. */
static bfly_status fill_secure(bfly_transport *transport, void *target, size_t capacity,
                               size_t *size, bfly_error *error)
{
    while (*size == 0 && transport->text == transport->text_end) {
        uint8_t *record = NULL;
        BFLY_TRY(take_record(transport, &record, error));
        if (!record)
            break;
        if (bfly_record_size(record) < BFLY_RECORD_OVERHEAD)
            return BFLY_FAIL(error, BFLY_PROTOCOL, "the daemon sent a record without a tag");
        size_t length = bfly_record_size(record) - BFLY_RECORD_OVERHEAD;
        uint8_t *text = length <= capacity ? target : record + BFLY_RECORD_LENGTH_SIZE;
        BFLY_TRY(bfly_record_open(&transport->channel.receiving, record, text, error));
        if (length <= capacity) {
            *size = length;
        } else {
            transport->text = (size_t)(text - transport->input);
            transport->text_end = transport->text + length;
        }
    }
    return BFLY_OK;
}

static bfly_status fill_plain(bfly_transport *transport, void *target, size_t capacity,
                              size_t *size, bfly_error *error)
{
    if (capacity >= READ_AHEAD)
        return receive(transport, target, capacity, size, error);
    transport->text = 0;
    return receive(transport, transport->input, READ_AHEAD, &transport->text_end, error);
}

bfly_status bfly_transport_read(bfly_transport *transport, void *target, size_t capacity,
                                size_t *size, bfly_error *error)
{
    *size = 0;
    if (transport->text == transport->text_end)
        BFLY_TRY(transport->secure ? fill_secure(transport, target, capacity, size, error)
                                   : fill_plain(transport, target, capacity, size, error));
    if (*size == 0) {
        *size = BFLY_MIN(capacity, transport->text_end - transport->text);
        memcpy(target, transport->input + transport->text, *size);
        transport->text += *size;
    }
    return BFLY_OK;
}

static void consume(bfly_parts *parts, size_t size)
{
    for (; parts->count > 0 && parts->next->iov_len <= size; parts->next++, parts->count--)
        size -= parts->next->iov_len;
    if (parts->count > 0) {
        parts->next->iov_base = (uint8_t *)parts->next->iov_base + size;
        parts->next->iov_len -= size;
    }
}

/* Small parts are gathered into one record; a large one is encrypted from where it lies. */
static void seal_next(bfly_transport *transport, bfly_parts *parts)
{
    uint8_t *gathered = transport->output + BFLY_RECORD_LENGTH_SIZE;
    const void *text = gathered;
    size_t size = 0;
    if (parts->next->iov_len >= BFLY_MAX_RECORD_TEXT) {
        text = parts->next->iov_base;
        size = BFLY_MAX_RECORD_TEXT;
        consume(parts, size);
    }
    while (parts->count > 0 && size < BFLY_MAX_RECORD_TEXT) {
        size_t length = BFLY_MIN(parts->next->iov_len, BFLY_MAX_RECORD_TEXT - size);
        memcpy(gathered + size, parts->next->iov_base, length);
        size += length;
        consume(parts, length);
    }
    transport->sealed =
        bfly_record_seal(&transport->channel.sending, text, size, transport->output);
    transport->sent = 0;
}

static ssize_t send_message(bfly_transport *transport, struct msghdr message)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    if (transport->passing) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        memcpy(CMSG_DATA(rights), transport->passing, sizeof(int));
    }
    ssize_t count = sendmsg(transport->descriptor, &message, MSG_NOSIGNAL);
    if (count > 0)
        transport->passing = NULL;
    return count;
}

bfly_status bfly_transport_write(bfly_transport *transport, bfly_parts *parts, bool *done,
                                 bfly_error *error)
{
    *done = false;
    while (parts->count > 0 || transport->sent < transport->sealed) {
        if (transport->secure && transport->sent == transport->sealed)
            seal_next(transport, parts);
        struct iovec record = {transport->output + transport->sent,
                               transport->sealed - transport->sent};
        struct msghdr message = {
            .msg_iov = transport->secure ? &record : parts->next,
            .msg_iovlen = transport->secure ? 1 : parts->count,
        };
        ssize_t count = send_message(transport, message);
        if (count < 0)
            return errno == EAGAIN ? BFLY_OK : lost(error);
        if (transport->secure)
            transport->sent += (size_t)count;
        else
            consume(parts, (size_t)count);
    }
    *done = true;
    return BFLY_OK;
}

static bfly_status read_answer(bfly_transport *transport, uint8_t answer[BFLY_HANDSHAKE_RECORD],
                               int64_t deadline, bfly_error *error)
{
    for (size_t held = 0, size = 0; held < BFLY_HANDSHAKE_RECORD; held += size) {
        if (!bfly_wait_for(transport->descriptor, POLLIN, deadline))
            return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the daemon did not answer the handshake");
        transport->drained = false;
        if (receive(transport, answer + held, BFLY_HANDSHAKE_RECORD - held, &size, NULL) != BFLY_OK)
            return BFLY_FAIL(error, BFLY_DENIED, "the daemon refused the key");
    }
    if (memcmp(answer, "BFLY", 4) == 0)
        return BFLY_FAIL(error, BFLY_DENIED, "the daemon has no key; connect without one");
    return BFLY_OK;
}

bfly_status bfly_transport_secure(bfly_transport *transport, const bfly_key *key, int64_t deadline,
                                  bfly_error *error)
{
    bfly_handshake handshake;
    uint8_t record[BFLY_HANDSHAKE_RECORD];
    bfly_status status = bfly_handshake_start(&handshake, key, record, error);
    /* A new socket always has room for so little. */
    if (status == BFLY_OK && send(transport->descriptor, record, sizeof record, MSG_NOSIGNAL) < 0)
        status = lost(error);
    if (status == BFLY_OK)
        status = read_answer(transport, record, deadline, error);
    if (status == BFLY_OK)
        status = bfly_handshake_finish(&handshake, record, &transport->channel, error);
    sodium_memzero(&handshake, sizeof handshake);
    transport->secure = status == BFLY_OK;
    return status;
}
