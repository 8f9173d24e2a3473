#include "daemon/reload.h"

#include <sodium.h>
#include <stdlib.h>

#include "daemon/net/access.h"
#include "daemon/ops/service.h"

static bool is_serving(const server *owner)
{
    return !owner->draining && !server_is_private(owner);
}

static void begin(errand *job)
{
    if (is_serving(CONTAINER_OF(job, reload, errand)->server))
        service_reloading();
}

static void run(errand *job)
{
    reload *self = CONTAINER_OF(job, reload, errand);
    config_load(self->server->command_line, &self->fresh, &self->error);
}

static bfly_status apply(reload *self, server *owner, bfly_error *error)
{
    if (owner->draining)
        return BFLY_FAIL(error, BFLY_UNAVAILABLE, "the daemon is stopping");
    BFLY_TRY(listeners_check_keys(&owner->listeners, &self->fresh, error));
    if (config_merge(&owner->config, &self->fresh, self->needs_restart, sizeof self->needs_restart))
        log_warning("changes to these take a restart: %s", self->needs_restart);
    server_apply_config(owner);
    LIST_EACH (link, &owner->connections) {
        connection *each = CONTAINER_OF(link, connection, link);
        if (access_is_revoked(each))
            connection_close(each);
    }
    return BFLY_OK;
}

static void end(errand *job)
{
    reload *self = CONTAINER_OF(job, reload, errand);
    server *owner = self->server;
    if (self->error.status == BFLY_OK && apply(self, owner, &self->error) == BFLY_OK) {
        owner->metrics.reloads++;
        log_info("reloaded the configuration");
    } else {
        owner->metrics.reload_failures++;
        log_error("the configuration was not reloaded: %s", self->error.message);
    }
    sodium_memzero(&self->fresh.keys, sizeof self->fresh.keys);
    if (is_serving(owner))
        service_ready();
    self->done(self);
}

void reload_submit(server *owner, reload *job)
{
    job->server = owner;
    job->errand = (errand){.begin = begin, .run = run, .end = end};
    errands_add(&owner->reloads, &job->errand);
}

static void discard(reload *job)
{
    free(job);
}

void reload_on_signal(server *owner)
{
    reload *job = calloc(1, sizeof *job);
    if (!job) {
        log_error("the configuration was not reloaded: out of memory");
        return;
    }
    job->done = discard;
    reload_submit(owner, job);
}
