/* Memory that the daemon can reach without a copy. It belongs to its client's thread. */
#ifndef BFLY_CLIENT_LIB_BUFFER_H
#define BFLY_CLIENT_LIB_BUFFER_H

#include "client/lib/client.h"

struct bfly_buffer {
    bfly_client *client; /* NULL once that is disconnected */
    LIST_ENTRY(bfly_buffer) link;
    int descriptor; /* the memfd */
    uint32_t region;
    bool shared; /* the daemon has accepted it */
    uint8_t *bytes;
    size_t size;
};

/* Whether the bytes lie in a shared buffer, at a multiple of `alignment`; if so, it names them. */
bool bfly_buffers_locate(const bfly_client *client, const void *bytes, size_t size,
                         size_t alignment, bfly_v1_Span *span);

/* Offers them all to a new connection. */
void bfly_buffers_share(bfly_client *client);

void bfly_buffers_orphan(bfly_client *client);

#endif
