#include "core/train/state.h"

#include <string.h>

void bfly_state_field(bfly_state *state, void *field, size_t size)
{
    if (state->saved && size)
        memcpy(state->saved + state->size, field, size);
    if (state->restored && size)
        memcpy(field, state->restored + state->size, size);
    state->size += size;
}
