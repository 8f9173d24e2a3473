/* The daemon's half of publishing a job's model: it answers OFFER and PUBLISH. For whoever has the
 * service's lock.
 *
 * Only the job's process has the held-out data, so it is sent the active version and applies the
 * gate. The store then refuses the verdict if another version has become active meanwhile. */
#ifndef BFLY_DAEMON_JOBS_PROMOTION_H
#define BFLY_DAEMON_JOBS_PROMOTION_H

#include "daemon/jobs/messages.h"
#include "daemon/models/change.h"

typedef struct promotion {
    /* Set by the caller. `answered` takes `payload`. */
    registry *registry;
    void (*answered)(struct promotion *self, const job_message *answer, void *payload);

    bool busy; /* from a question until its answer */
    job_result result;
    job_message answer;
    void *bytes;
    errand errand;
    model_change change;
} promotion;

/* Takes `payload`. It must not be busy; it cannot be cancelled, and `answered` comes later. */
void promotion_ask(promotion *self, const job_message *question, void *payload);

#endif
