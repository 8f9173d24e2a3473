/* Waiting on a descriptor until a deadline, through any signals. Any thread may call these. */
#ifndef BFLY_CLIENT_LIB_WAIT_H
#define BFLY_CLIENT_LIB_WAIT_H

#include <stdint.h>

#define BFLY_NEVER INT64_MAX

/* Milliseconds on the monotonic clock, in which deadlines are given. */
int64_t bfly_now_ms(void);

/* The poll() events that occurred; 0 if the deadline passed first. */
int bfly_wait_for(int descriptor, int events, int64_t deadline);

/* The same, until `other` is readable if that comes first. A negative descriptor is left out. */
int bfly_wait_for_either(int descriptor, int events, int other, int64_t deadline);

#endif
