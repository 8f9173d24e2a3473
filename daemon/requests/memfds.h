/* The memfds that clients have shared, for as long as they exist. For shards' threads.
 *
 * A page is charged to the cgroup that touches it first, until the file is gone. The daemon cannot
 * know which pages are its own, since a client may punch a hole at any moment. So all that it has
 * mapped counts for the tenant until the kernel says that nobody holds the file any more. */
#ifndef BFLY_DAEMON_REQUESTS_MEMFDS_H
#define BFLY_DAEMON_REQUESTS_MEMFDS_H

#include "daemon/service/shard.h"

typedef struct memfd memfd;

/* The bytes that the session's tenant still holds for this file, from when it last shared it. */
uint64_t memfd_kept_size(session *owner, int descriptor);

/* Notes that a region has mapped the file, and is charged `size` bytes, which take the place of
 * what was kept. `*held` is NULL in a private daemon, whose cgroup is its client's. */
bfly_status memfd_hold(session *owner, int descriptor, uint64_t size, memfd **held,
                       bfly_error *error);

/* For a region that is to be unmapped. Takes over its claim, and accepts NULL. */
void memfd_let_go(memfd *held, memory_claim *memory);

/* After a region has been unmapped: releases the claims of files that are gone, now and later. */
void memfds_collect(shard *current);

#endif
