#include "daemon/service/footprint.h"

#include <sys/statvfs.h>

static void query_disk(errand *query)
{
    footprint *self = CONTAINER_OF(query, footprint, query);
    struct statvfs disk;
    if (statvfs(self->state_dir, &disk) != 0)
        disk = (struct statvfs){0};
    self->found = (disk_metrics){.size = (uint64_t)disk.f_blocks * disk.f_frsize,
                                 .free = (uint64_t)disk.f_bavail * disk.f_frsize};
}

static void keep_answer(errand *query)
{
    footprint *self = CONTAINER_OF(query, footprint, query);
    self->known = self->found;
}

void footprint_init(footprint *self, uv_loop_t *loop, const char *state_dir)
{
    errands_init(&self->queue, loop);
    self->query = (errand){.run = query_disk, .end = keep_answer};
    bfly_text_copy(self->state_dir, sizeof self->state_dir, state_dir);
}

void footprint_ask_disk(footprint *self)
{
    if (!self->queue.running)
        errands_add(&self->queue, &self->query);
}

void footprint_gather(footprint *self, daemon_metrics *metrics)
{
    size_t resident = 0;
    metrics->resident_memory = uv_resident_set_memory(&resident) == 0 ? resident : 0;
    metrics->state_disk = self->known;
    footprint_ask_disk(self);
}
