#include "daemon/base/tenant.h"

#include <inttypes.h>
#include <uv.h>

bfly_status tenant_refuse(tenant *self, int limit, const bfly_error *refusal)
{
    self->refusals[limit]++;
    log_limited(&self->log, uv_hrtime() / 1000000, LOG_LEVEL_WARNING, "refused %s: %s", self->name,
                refusal->message);
    return refusal->status;
}

bfly_status tenant_refuse_more(tenant *self, tenant_resource resource, uint64_t room,
                               bfly_error *error)
{
    bfly_error_set(error, BFLY_OVERLOADED, "this tenant may hold %" PRIu64 " %s, %s", room,
                   resource == TENANT_MEMORY ? "bytes of memory" : tenant_limit_words[resource],
                   self->limits[resource] ? "which is its tenant_limit"
                                          : "since the rest of the daemon's limit is for others");
    return tenant_refuse(self, resource, error);
}
