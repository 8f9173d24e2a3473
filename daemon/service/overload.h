/* Whether the daemon has time for another live call, by the loops' call meters.
 *
 * A loop's load is the greatest of three shares that calls take: of that loop, of the workers, and
 * of all the CPUs. From `max_load` on, new streams are refused. A tenant that has less than an even
 * share of the calls may go past that by up to a quarter, so those that have most are refused
 * first. */
#ifndef BFLY_DAEMON_SERVICE_OVERLOAD_H
#define BFLY_DAEMON_SERVICE_OVERLOAD_H

#include "daemon/service/service.h"

/* ---- For a shard's thread, without the lock. `max_load` is in percent, and 0 is none. ---- */

bfly_status overload_check(service *owner, const shard_post *here, uint64_t max_load, tenant *asker,
                           bfly_error *error);

/* Adds a call that has begun to its tenant's, or with a `sign` of -1 takes it away. */
void overload_count_call(service *owner, tenant *caller, const call *counted, int sign);

/* ---- With the lock ---- */

/* The busiest loop's, where 1 is all the time there is. */
double overload_load(const service *owner);

/* Brings `is_overloaded` up to date. It holds for a while after its cause, so as not to flap. */
void overload_review(service *owner);

#endif
