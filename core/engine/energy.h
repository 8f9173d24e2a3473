/* The setting `energy`. It is taken from the samples on the host, so that no backend has to know of
 * it. Pure: any thread may call it. */
#ifndef BFLY_CORE_ENGINE_ENERGY_H
#define BFLY_CORE_ENGINE_ENERGY_H

#include "core/backend.h"

/* Moves apart the frames that a backend has written, and puts each one's log energy before it. The
 * task's frames must have room for that. BFLY_INVALID if one overflows. */
bfly_status bfly_energy_insert(const bfly_plan *plan, const bfly_task *task);

#endif
