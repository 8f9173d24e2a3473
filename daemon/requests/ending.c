#include "daemon/requests/ending.h"

#include "daemon/jobs/draft.h"
#include "daemon/requests/regions.h"
#include "daemon/requests/stream.h"
#include "daemon/requests/uploads.h"

void session_drop_work(session *self)
{
    LIST_EACH (link, &self->requests)
        request_abort(CONTAINER_OF(link, request, link), BFLY_CANCELLED, true);
    streams_close_all(self);
}

void session_drop_all(session *self)
{
    session_drop_work(self);
    regions_drop_all(self);
    service_lock(self->shard->service);
    uploads_drop_all(self);
    draft_discard(self->draft);
    service_unlock(self->shard->service);
}
