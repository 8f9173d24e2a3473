#include "core/base/repeat.h"

#include <string.h>

#include "core/base/status.h"

enum {
    BLOCK_SIZE = 8192 /* bytes; what is copied from stays in the nearest cache */
};

void bfly_repeat(void *value, size_t size, size_t count)
{
    size_t total = (count + 1) * size;
    for (size_t done = size, block = size; done < total;) {
        size_t step = BFLY_MIN(block, total - done);
        memcpy((char *)value + done, value, step);
        done += step;
        block = block < BLOCK_SIZE ? done : block;
    }
}
