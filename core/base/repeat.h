/* Filling memory with copies of a value of any size. */
#ifndef BFLY_CORE_BASE_REPEAT_H
#define BFLY_CORE_BASE_REPEAT_H

#include <stddef.h>

/* Follows the `size` bytes at `value` with `count` copies of them. */
void bfly_repeat(void *value, size_t size, size_t count);

#endif
