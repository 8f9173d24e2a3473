#include "daemon/net/outbox.h"

#include <stdlib.h>
#include <string.h>

enum {
    PARTS_PER_WRITE = 512
};

/* One allocation: this, its parts, and the encoded head that the first part points to. */
typedef struct message {
    list link;
    void *owner;
    size_t next_part, part_count;
    struct iovec parts[];
} message;

void outbox_init(outbox *box, void (*release)(void *owner))
{
    list_init(&box->messages);
    box->release = release;
}

bool outbox_add(outbox *box, const bfly_v1_Reply *reply, const struct iovec *payload,
                size_t part_count, void *owner)
{
    uint64_t payload_size = 0;
    for (size_t i = 0; i < part_count; i++)
        payload_size += payload[i].iov_len;
    uint8_t head[BFLY_MAX_HEAD];
    size_t head_size = bfly_reply_encode(reply, payload_size, head);

    message *added = malloc(sizeof *added + (1 + part_count) * sizeof(struct iovec) + head_size);
    if (!added)
        return false;
    *added = (message){.owner = owner, .part_count = 1};
    added->parts[0] = (struct iovec){&added->parts[1 + part_count], head_size};
    memcpy(added->parts[0].iov_base, head, head_size);
    for (size_t i = 0; i < part_count; i++)
        if (payload[i].iov_len)
            added->parts[added->part_count++] = payload[i];
    list_append(&box->messages, &added->link);
    return true;
}

static void remove_first(outbox *box)
{
    message *first = CONTAINER_OF(list_pop(&box->messages), message, link);
    void *owner = first->owner;
    free(first);
    if (owner)
        box->release(owner);
}

/* The next parts to send, across messages, cut off at `budget` bytes. */
static size_t gather(outbox *box, size_t budget, struct iovec parts[PARTS_PER_WRITE])
{
    size_t count = 0;
    LIST_EACH (link, &box->messages) {
        const message *each = CONTAINER_OF(link, message, link);
        for (size_t i = each->next_part; i < each->part_count; i++) {
            if (count == PARTS_PER_WRITE || budget == 0)
                return count;
            parts[count] = each->parts[i];
            parts[count].iov_len = BFLY_MIN(parts[count].iov_len, budget);
            budget -= parts[count++].iov_len;
        }
    }
    return count;
}

static void consume(outbox *box, size_t size)
{
    while (size > 0 && !outbox_is_empty(box)) {
        message *first = CONTAINER_OF(box->messages.next, message, link);
        struct iovec *part = &first->parts[first->next_part];
        size_t taken = BFLY_MIN(size, part->iov_len);
        part->iov_base = (char *)part->iov_base + taken;
        part->iov_len -= taken;
        size -= taken;
        if (part->iov_len == 0 && ++first->next_part == first->part_count)
            remove_first(box);
    }
}

bfly_status outbox_flush(outbox *box, transport *through, size_t budget, bfly_error *error)
{
    while (through->writable && budget > 0 &&
           (!outbox_is_empty(box) || transport_has_unsent(through))) {
        struct iovec parts[PARTS_PER_WRITE];
        size_t taken = 0;
        BFLY_TRY(transport_write(through, parts, gather(box, budget, parts), &taken, error));
        consume(box, taken);
        budget -= taken;
    }
    return BFLY_OK;
}

void outbox_drop(outbox *box)
{
    while (!outbox_is_empty(box))
        remove_first(box);
}
