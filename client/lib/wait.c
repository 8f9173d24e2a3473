#include "client/lib/wait.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <time.h>

#include "core/base/status.h"

int64_t bfly_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int bfly_wait_for(int descriptor, int events, int64_t deadline)
{
    return bfly_wait_for_either(descriptor, events, -1, deadline);
}

int bfly_wait_for_either(int descriptor, int events, int other, int64_t deadline)
{
    struct pollfd watched[] = {{.fd = descriptor, .events = (short)events},
                               {.fd = other, .events = POLLIN}};
    for (;;) {
        int64_t left = deadline - bfly_now_ms();
        int timeout = deadline == BFLY_NEVER ? -1 : (int)BFLY_MAX(0, BFLY_MIN(left, INT_MAX));
        int count = poll(watched, other < 0 ? 1 : 2, timeout);
        if (count > 0)
            return watched[0].revents;
        if (count < 0 && errno != EINTR)
            return POLLERR;
        if (left <= 0)
            return 0;
    }
}
